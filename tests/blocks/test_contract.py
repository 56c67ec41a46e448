"""The properties that every registered block has."""

import inspect

import pytest
import torch

import cosodkit
from cosodkit.registry import module_class, registration
from cosodkit.testing import parametrize_with_checks
from cosodkit.testing.nested import convert, map_tensors
from cosodkit.testing.trial import run, takes_groups
from tests.blocks.cases import SUBJECTS, build

GROUP_BLOCKS = [name for name, subject in SUBJECTS.items() if takes_groups(subject.instance)]
WITH_WIDTH = [n for n in SUBJECTS if "channels" in inspect.signature(module_class(n)).parameters]
LOSSES = [name for name in SUBJECTS if registration(name).kind == "loss"]
EXEMPTIONS = [(name, each) for name, subject in SUBJECTS.items() for each in subject.exemptions]


def test_every_block_is_exported_and_has_a_kind():
    for block, kind, _ in map(registration, SUBJECTS):
        assert block.__name__ in cosodkit.__all__
        assert kind != "other"
        assert (kind == "loss") == block.__module__.startswith("cosodkit.losses.")


@parametrize_with_checks(SUBJECTS)
def test_property(check):
    check()


@pytest.mark.parametrize(("name", "exemption"), EXEMPTIONS)
def test_every_exemption_is_needed(name, exemption):
    with pytest.raises(AssertionError, match=f"breaks {exemption}"):
        SUBJECTS[name].check(exemption)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_losses_widen_half_precision(name, dtype):
    block, inputs = build(name, [2, 3])
    assert run(block.to(dtype), convert(inputs, dtype), [2, 3])[0].dtype == torch.float32


@pytest.mark.parametrize("name", GROUP_BLOCKS)
@pytest.mark.parametrize("sizes", [[2, 2], [5, 0], [6, -1], [], [2.5, 2.5], 5])
def test_wrong_group_sizes_are_named_with_the_fix(name, sizes):
    block, inputs = build(name, [2, 3])
    with pytest.raises(ValueError, match=r"does not split 5 images.*sum to 5") as caught:
        run(block, inputs, sizes)
    assert f"group_sizes={sizes}" in str(caught.value)


@pytest.mark.parametrize("name", SUBJECTS)
def test_wrong_shapes_and_dtypes_are_named_with_the_fix(name):
    block, (first, *rest) = build(name, [2, 3])
    with pytest.raises(ValueError, match=r"has shape \(.*Pass"):
        run(block, [map_tensors(lambda tensor: tensor[0], first), *rest], [2, 3])
    with pytest.raises(TypeError, match=r"torch.int64. Pass floats"):
        run(block, [map_tensors(torch.Tensor.long, first), *rest], [2, 3])


@pytest.mark.parametrize("name", WITH_WIDTH)
def test_a_wrong_width_is_named(name):
    block, (first, *rest) = build(name, [2, 3])
    with pytest.raises(ValueError, match=r"with 2 channels where \d are expected"):
        run(block, [map_tensors(lambda tensor: tensor[:, :2], first), *rest], [2, 3])
