"""Nothing waits for a GPU or mixes devices, forward or backward, but where the docs say so."""

import pytest
import torch

from cosodkit import EMDMatching, GWMatching
from cosodkit.ot import fused_sinkhorn, gromov_wasserstein, gromov_wasserstein_features, sinkhorn
from cosodkit.testing.nested import convert, flatten
from cosodkit.testing.trial import run
from cosodkit_models import create_model
from tests.blocks.cases import SUBJECTS, build
from tests.meta import Stalls, intercept_launches
from tests.pictures import TINY

SIZES = [3, 2]
OVERFLOW_CHECK, TOLERANCE_CHECK = "scaling._extend", "stopping.EarlyStop.finished"
BLOCK_STALLS = {"gw_matching": {OVERFLOW_CHECK}, "emd_matching": {OVERFLOW_CHECK, TOLERANCE_CHECK}}
SHORT_MATCHING = {"steps.matched.steps": 2, "steps.matched.sinkhorn_steps": 2}
RECIPES = ["default", "topicnet", "deepacg", "hybrid", "gconet", "dcfm"]


def stalls(function, inputs, module=None):
    """Return where ``function(*inputs)`` and its backward pass would stall."""
    inputs = convert(inputs, torch.float32, "meta")
    state = [] if module is None else [*module.parameters(), *module.buffers()]
    with Stalls(inputs, state) as watch:
        outputs = flatten(function(*inputs))
        if tracked := [each.sum() for each in outputs if each.requires_grad]:
            sum(tracked).backward()
    assert all(each.is_meta for each in outputs)
    return watch.found


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.any() else -x,
        lambda x: x.cpu().to(x.device),
        lambda x: x * torch.tensor([1.0, 2.0], device=x.device),
        lambda x: x * torch.ones(2).to(x.device),
        lambda x: x[[1, 0]],
        lambda x: x[torch.arange(2)],
        lambda x: x.detach().index_put((x > 0,), x.detach().sum()),
        lambda x: torch.linalg.eigh(x).eigenvalues,
    ],
)
def test_each_kind_of_stall_is_seen(function):
    assert stalls(function, [torch.rand(2, 2)]) == {"outside the library"}


def test_a_stray_tensor_is_seen_in_the_backward_pass():
    def stray(x):
        x.register_hook(lambda grad: grad * torch.ones(2))
        return x

    with pytest.raises(AssertionError, match="stay on the CPU"):
        stalls(stray, [torch.rand(2)])


@pytest.mark.parametrize("name", SUBJECTS)
def test_blocks(name):
    block, inputs = build(name, SIZES)
    block.to("meta", torch.float32).train()
    found = stalls(lambda *inputs: run(block, inputs, SIZES), inputs, block)
    assert found == BLOCK_STALLS.get(name, set())


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes_in_training_and_inference(recipe):
    matches = recipe in ("deepacg", "hybrid")
    model = create_model(recipe, overrides=TINY | (SHORT_MATCHING if matches else {})).to("meta")

    def train_and_predict(images, masks, labels):
        losses = model.train().compute_losses(images.detach(), masks.detach(), labels, SIZES)
        with torch.no_grad():
            return losses, model.eval()(images, SIZES)

    batch = torch.rand(5, 3, 48, 48), torch.rand(5, 1, 48, 48), torch.arange(2)
    assert stalls(train_and_predict, batch, model) == ({OVERFLOW_CHECK} if matches else set())
    assert all(each.grad.is_meta for each in model.parameters() if each.requires_grad)


@pytest.fixture
def launches(monkeypatch):
    """Switch the fused path on, and list its kernels in place of running them."""
    kernels = []

    def launch(run, kernel, *args, **options):
        assert all(each.is_meta and each.is_contiguous() for each in flatten(args))
        kernels.append(kernel.__name__)

    intercept_launches(monkeypatch, launch)
    with fused_sinkhorn():
        yield kernels


def on_maps(layer):
    return lambda x: layer(x.view(5, 2, 2, 2), SIZES)


FUSED = {
    "sinkhorn": (lambda x: sinkhorn(x), set()),
    "features": (lambda x: gromov_wasserstein_features(x, x, steps=2), set()),
    "gw_matching": (on_maps(GWMatching(alpha=0.5, steps=2)), set()),
    "emd_matching": (on_maps(EMDMatching(tolerance=0)), set()),
    "tolerance": (on_maps(EMDMatching(steps=40)), {TOLERANCE_CHECK}),
    "rank": (on_maps(GWMatching(steps=1, rank=1)), {"subspace.principal_coordinates"}),
    "matrices": (
        lambda x: gromov_wasserstein(x @ x.T, x.T @ x, steps=1),
        {"geometry._is_rounding"},
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_the_fused_path_checks_no_overflow(name, launches):
    function, expected = FUSED[name]
    assert stalls(function, [torch.rand(5, 8)]) == expected
    assert {"take_steps", "undo_steps"} <= set(launches)


@pytest.mark.parametrize("sizes", [[5] * 6, [20], [5, 4, 5, 3, 1, 5]])
def test_all_groups_share_one_launch_a_step(sizes, launches):
    features = torch.empty(sum(sizes), 512, 14, 14, device="meta", requires_grad=True)
    GWMatching(steps=1, sinkhorn_steps=20)(features, sizes).sum().backward()
    forward, backward = ["take_steps"] * 20, ["undo_steps"] * 20
    assert launches == [*forward, "write_plan", "undo_plan", *backward, "write_gradients"]


def test_a_small_problem_takes_all_its_steps_in_one_launch(launches):
    sinkhorn(torch.empty(8, 8, device="meta"), steps=100)
    assert launches == ["take_steps", "write_plan"]
