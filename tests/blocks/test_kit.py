"""``cosodkit.testing`` blames broken blocks for the right property, and passes sound ones."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from cosodkit import GPP, IGP, SCAM, EMDMatching, GWMatching, register_module, registry
from cosodkit.testing import (
    PROPERTIES,
    check_module,
    feature_batches,
    registered_subjects,
)

C = 3


class Formula(nn.Module):
    """Applies ``formula(self, group)`` to each group."""

    def __init__(self, formula):
        super().__init__()
        self.formula, self.gain = formula, nn.Parameter(torch.rand(C, 1, 1) + 0.5)

    def forward(self, features, group_sizes=None):
        groups = features.split(group_sizes or len(features))
        return torch.cat([self.formula(self, group) for group in groups])


class Leaky(nn.Module):
    def forward(self, features, group_sizes=None):
        return features + 1e-3 * features.mean(0)


class OneVector(nn.Module):
    def forward(self, features, group_sizes=None):
        return features.mean((0, 2, 3))[None]


class PopsSizes(nn.Module):
    def forward(self, features, group_sizes=None):
        if group_sizes:
            group_sizes.pop()
        return features.tanh()


class Forgetful(nn.Module):
    """Keeps a running count outside its state dict."""

    steps = 0

    def forward(self, features):
        self.steps += self.training
        return features * (1 + self.steps)


class UnsavedBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.rand(C, 1, 1), persistent=False)

    def forward(self, features):
        return features * self.gain


def square_only(m, x):
    return (x * m.gain).flatten(2).unflatten(2, (x.shape[2], x.shape[2]))


def mean_of_others(m, x):
    return m.gain * (x.sum(0) - x) / (len(x) - 1)


BROKEN = [
    ("runs", Formula(lambda m, x: x.log() * m.gain)),
    ("dtype", Formula(lambda m, x: (x * m.gain).float())),
    ("non_square_maps", Formula(square_only)),
    ("non_square_maps", Formula(lambda m, x: x.mT * m.gain)),
    ("groups_of_one", Formula(mean_of_others)),
    ("groups_of_one", Formula(lambda m, x: mean_of_others(m, x) if m.training else x)),
    ("groups_of_one", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(C))),
    ("inputs_kept", nn.ReLU(inplace=True)),
    ("inputs_kept", PopsSizes()),
    ("order_equivariance", Formula(lambda m, x: x * m.gain + x[0])),
    ("order_equivariance", Formula(lambda m, x: x * m.gain + x.roll(1, 0))),
    ("group_isolation", Leaky()),
    ("group_isolation", OneVector()),
    ("group_isolation_in_training", nn.Sequential(nn.Dropout(), nn.BatchNorm2d(C))),
    ("weight_gradients", Formula(lambda m, x: x.tanh())),
    ("weight_gradients", Formula(lambda m, x: (x + m.gain).softmax(3))),
    ("gradcheck", Formula(lambda m, x: x * m.gain + 0.01 * x.detach())),
    ("gradcheck", Formula(lambda m, x: x * m.gain * m.gain.detach())),
    ("finite", Formula(lambda m, x: m.gain * x / x.norm(dim=1, keepdim=True))),
    ("finite", Formula(lambda m, x: m.gain * x.square().sum(1, keepdim=True).sqrt())),
    ("finite", Formula(lambda m, x: m.gain * x.exp())),
    ("finite", Formula(lambda m, x: m.gain * x / (x.norm() if m.training else 1))),
    ("device", Formula(lambda m, x: x * m.gain @ torch.eye(x.shape[3], dtype=x.dtype))),
    ("device", Formula(lambda m, x: (x * m.gain).cpu())),
    ("half_precision", Formula(lambda m, x: (x + 1000) * m.gain - 1000 * m.gain)),
    ("half_precision", Formula(lambda m, x: x * m.gain * torch.ones(1, device=x.device))),
    ("autocast", Formula(lambda m, x: x * m.gain * (1 + 1e5 * torch.is_autocast_enabled("cpu")))),
    ("state_dict", Forgetful()),
    ("state_dict", UnsavedBuffer),
]


def test_every_property_has_a_broken_block():
    assert {name for name, _ in BROKEN} == set(PROPERTIES)


@pytest.mark.parametrize(("name", "block"), BROKEN)
def test_a_broken_block_is_blamed_for_what_it_breaks(name, block):
    with pytest.raises(AssertionError, match=rf"(?s)breaks {name}\..*Smallest example: Layout"):
        check_module(block, channels=C, examples=6)


def test_the_example_is_shrunk():
    with pytest.raises(AssertionError, match=r"group_sizes=\[3\], height=2, width=2, seed=0"):
        check_module(Formula(lambda m, x: x + x.roll(1, 0)), C, only=["order_equivariance"])


def zero_gain():
    block = nn.Sequential(nn.Conv2d(C, 4, 1), nn.ReLU(), nn.Dropout(), nn.Conv2d(4, C, 1))
    nn.init.zeros_(block[-1].weight)
    return block


class NeedsSizes(nn.Module):
    def forward(self, features, group_sizes):
        return torch.stack([group.mean((0, 2, 3)) for group in features.split(group_sizes)])


class KeepsAttention(nn.Conv2d):
    def forward(self, features):
        self.attention = super().forward(features).sigmoid()
        return features * self.attention


def used():
    """``deepcopy`` refuses a module that holds a result with its graph."""
    block = KeepsAttention(C, 1, 1)
    block(torch.rand(1, C, 2, 2))
    return block


SOUND = {
    "used": used,
    "needs_sizes": NeedsSizes,
    "gate": lambda: Formula(lambda m, x: x * (m.gain * x.mean(0)).sigmoid()),
    "zero_gain": zero_gain,
    "weightless": nn.Identity,
    "igp": lambda: IGP(C),
    "gpp": lambda: GPP(C),
    "scam": lambda: SCAM(C, 5),
    "gw_matching": GWMatching,
    "emd_matching": lambda: EMDMatching(steps=20),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_block_passes_and_is_left_as_it_was(name):
    block = SOUND[name]()
    weights, random = copy.deepcopy(block.state_dict()), torch.get_rng_state()
    check_module(block, channels=C, examples=4)
    assert_close(block.state_dict(), weights, rtol=0, atol=0)
    assert block.training and torch.get_rng_state().equal(random)
    assert all(weight.grad is None for weight in block.parameters())


@pytest.mark.parametrize(
    ("name", "formula"), [("non_square_maps", square_only), ("groups_of_one", mean_of_others)]
)
def test_an_exempt_block_is_spared_such_batches_in_every_check(name, formula):
    block = Formula(formula)
    block.exempt_from = {name: "by design"}
    check_module(block, C, examples=4)
    block.formula = lambda m, x: formula(m, x) + x[0]
    with pytest.raises(AssertionError, match="breaks order_equivariance"):
        check_module(block, C, examples=4)


def test_a_compiled_block_is_given_its_group_sizes():
    with torch.compiler.set_stance("force_eager"):
        check_module(torch.compile(NeedsSizes(), backend="eager"), C, only=["group_isolation"])


def test_every_batch_has_the_fewest_groups_asked_for():
    class Gated(nn.Sequential):
        def forward(self, features, group_sizes):
            assert len(group_sizes) >= 5
            return super().forward(features)

    check_module(Gated(*zero_gain()), C, min_groups=5, only=["weight_gradients"], examples=2)


def test_a_lazy_module_must_have_run():
    with pytest.raises(ValueError, match="weights that are not made yet"):
        check_module(nn.LazyConv2d(C, 1), C)


def test_other_signatures_supply_a_strategy():
    class Scaled(nn.Module):
        def forward(self, features, masks, power):
            return {"result": (features * masks).abs() ** (1 / power)}

    def inputs(layout):
        return st.tuples(st.just(layout.maps(C)), st.just(layout.masks()), st.sampled_from([1, 2]))

    check_module(Scaled(), inputs=inputs, only=["order_equivariance", "group_isolation"])
    with pytest.raises(AssertionError, match="gradient of input 0 is not finite"):
        check_module(Scaled(), inputs=inputs, only=["finite"], examples=30)


def test_registering_a_block_enrols_it(monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))
    register_module("mine_leaky")(Leaky)
    (subject,) = registered_subjects("mine_*").values()
    with pytest.raises(AssertionError, match="Leaky breaks group_isolation"):
        subject.check("group_isolation")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": None}, "Pass either channels=C, or inputs="),
        ({"only": ["gradchek"]}, "Did you mean 'gradcheck'"),
        ({"exempt": {"ordre_equivariance": "why"}}, "Did you mean 'order_equivariance'"),
        ({"exempt": {"finite": ""}}, "has no reason"),
        ({"exempt": ["finite"]}, "gives no reasons"),
        ({"sides": (3, 2)}, "least, greatest"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_module(nn.Identity(), **{"channels": C} | options)


@given(feature_batches(C, sides=(1, 3), min_groups=2))
def test_the_strategy_keeps_to_its_bounds(batch):
    features, sizes = batch
    assert features.shape[:2] == (sum(sizes), C)
    assert len(sizes) >= 2 and min(sizes) >= 1 and max(features.shape[2:]) <= 3
