"""The properties that every registered block has."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import cosodkit
from cosodkit.registry import module_class
from cosodkit_models.recipe.signature import BlockSignature
from tests.blocks.cases import BLOCKS, CASES, build, convert, flatten, map_tensors, run

group_sizes = st.lists(st.integers(1, 4), min_size=1, max_size=3)
map_sizes = st.tuples(st.integers(1, 4), st.integers(1, 4))
GROUP_BLOCKS = [name for name in CASES if BlockSignature(module_class(name)).takes_groups]
EXACT = {"rtol": 1e-9, "atol": 1e-9}


def select(nested, images, groups):
    """Pick rows: maps have one for each image, and vectors one for each group."""
    return map_tensors(lambda tensor: tensor[images if tensor.ndim == 4 else groups], nested)


def test_every_block_is_exported_and_has_a_case():
    own = [n for n in cosodkit.list_modules() if module_class(n).__module__.startswith("cosodkit.")]
    assert own == sorted(CASES)
    assert all(module_class(name).__name__ in cosodkit.__all__ for name in own)


@pytest.mark.parametrize("name", BLOCKS)
@given(group_sizes, map_sizes, st.randoms(use_true_random=False))
def test_reordering_a_group_reorders_the_output(name, sizes, size, random):
    block, inputs = build(name, sizes, size)
    members = [group.tolist() for group in torch.arange(sum(sizes)).split(sizes)]
    order = [image for group in members for image in random.sample(group, len(group))]
    expected = select(run(block, inputs, sizes), order, slice(None))
    assert_close(run(block, select(inputs, order, slice(None)), sizes), expected, **EXACT)


@pytest.mark.parametrize("name", BLOCKS)
@given(group_sizes, map_sizes)
def test_other_groups_change_nothing(name, sizes, size):
    block, inputs = build(name, sizes, size)
    together = run(block, inputs, sizes)
    for group, images in enumerate(torch.arange(sum(sizes)).split(sizes)):
        alone = run(block, select(inputs, images, [group]), None)
        assert_close(alone, select(together, images, [group]), **EXACT)


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name):
    block, inputs = build(name, [3, 1], (1, 2))
    inputs = convert(inputs, torch.float64)
    # gradcheck perturbs the tensors in place, so the block and the inputs see each change.
    leaves = [each for each in (*flatten(inputs), *block.parameters()) if each.requires_grad]
    assert torch.autograd.gradcheck(
        lambda *_: tuple(run(block, inputs, [3, 1])), leaves, fast_mode=True
    )


@pytest.mark.parametrize("name", CASES)
def test_every_weight_gets_a_gradient_and_inputs_are_kept(name):
    block, inputs = build(name, [2, 3])
    inputs = convert(inputs, torch.float64)
    copies = map_tensors(torch.clone, inputs)
    sum(
        (out * torch.randn_like(out)).sum() for out in run(block.train(), inputs, [2, 3])
    ).backward()
    assert all(weight.grad.abs().max() > 1e-12 for weight in block.parameters())
    assert_close(inputs, copies, rtol=0, atol=0)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_follows_float64(name, dtype, autocast):
    block, inputs = build(name, [2, 3])
    expected = run(block, inputs, [2, 3])
    stored = torch.float32 if autocast else dtype
    inputs = convert(inputs, stored)
    with torch.autocast("cpu", dtype, enabled=autocast):
        outputs = run(block.to(stored), inputs, [2, 3])
    for actual, wanted in zip(outputs, expected, strict=True):
        assert (actual - wanted).norm() <= 5 * torch.finfo(dtype).eps * wanted.norm()
        assert autocast or actual.dtype == (dtype if name in BLOCKS else torch.float32)
    sum(output.float().mean() for output in outputs).backward()
    assert flatten(inputs)[0].grad.isfinite().all()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("scale", [0, 1e3])
def test_finite_on_zeros_and_large_values(name, scale):
    block, (first, *rest) = build(name, [2, 1])
    inputs = convert([map_tensors(lambda tensor: tensor * scale, first), *rest], torch.float32)
    outputs = run(block.float(), inputs, [2, 1])
    sum(output.sum() for output in outputs).backward()
    grads = [each.grad for each in (*flatten(inputs[0]), *block.parameters())]
    assert all(tensor.isfinite().all() for tensor in (*outputs, *grads))


@pytest.mark.parametrize("name", GROUP_BLOCKS)
@pytest.mark.parametrize("sizes", [[2, 2], [5, 0], [6, -1], [], [2.5, 2.5], 5])
def test_wrong_group_sizes_are_named_with_the_fix(name, sizes):
    block, inputs = build(name, [2, 3])
    with pytest.raises(ValueError, match=r"does not split 5 images.*sum to 5") as caught:
        run(block, inputs, sizes)
    assert f"group_sizes={sizes}" in str(caught.value)


@pytest.mark.parametrize("name", CASES)
def test_wrong_shapes_and_dtypes_are_named_with_the_fix(name):
    block, (first, *rest) = build(name, [2, 3])
    with pytest.raises(ValueError, match=r"has shape \(.*Pass"):
        run(block, [map_tensors(lambda tensor: tensor[0], first), *rest], [2, 3])
    with pytest.raises(TypeError, match=r"torch.int64. Pass floats"):
        run(block, [map_tensors(torch.Tensor.long, first), *rest], [2, 3])


@pytest.mark.parametrize("name", [name for name in CASES if "channels" in CASES[name].options])
def test_a_wrong_width_is_named(name):
    block, (first, *rest) = build(name, [2, 3])
    with pytest.raises(ValueError, match=r"with 2 channels where \d are expected"):
        run(block, [map_tensors(lambda tensor: tensor[:, :2], first), *rest], [2, 3])
