"""Every block, loss, solver, metric and recipe on a GPU, against its result on the CPU."""

import copy

import pytest
import torch
from torch.testing import assert_close

from cosodkit.metrics import PROTOCOLS, score_masks, summarize
from cosodkit.ot import fused_sinkhorn
from cosodkit.testing.nested import convert
from cosodkit.testing.trial import differentiable, gradients, run
from cosodkit_models import create_model, list_recipes, load_checkpoint, predict, train
from tests.blocks.cases import SUBJECTS, build
from tests.ot.test_properties import SOLVERS, unit_batch
from tests.pictures import TINY

SIZES = [3, 2]
pytestmark = pytest.mark.cuda
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def autocast(dtype):
    return torch.autocast("cuda", dtype, enabled=dtype != torch.float32)


def assert_near(actual, expected, dtype, roundings=5):
    """Compare in norm: to 1e-4 in float32, and to a few roundings in half precision."""
    assert actual.is_cuda
    bound = max(1e-4, roundings * torch.finfo(dtype).eps)
    assert actual.shape == expected.shape
    assert (actual.cpu() - expected).norm() <= bound * expected.norm()


def joined(tensors):
    """One vector, since a gradient that is zero but for rounding has no relative error."""
    return torch.cat([each.flatten() for each in tensors])


@pytest.mark.parametrize("name", SUBJECTS)
@each_precision
def test_blocks(name, dtype):
    block, inputs = build(name, SIZES, (3, 4))
    # Under autocast a block gets the half-precision results of the block before it.
    on_gpu, gpu_block = convert(inputs, dtype, "cuda"), copy.deepcopy(block).float().cuda()
    on_cpu = convert(on_gpu, torch.float64)
    expected = run(block, on_cpu, SIZES)
    with autocast(dtype):
        actual = run(gpu_block, on_gpu, SIZES)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, dtype)
    grads = joined(gradients(actual, list(differentiable(gpu_block, on_gpu).values())))
    assert grads.isfinite().all()
    if dtype == torch.float32:
        exact = gradients(expected, list(differentiable(block, on_cpu).values()))
        assert_near(grads, joined(exact), dtype)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("epsilon", [1e-3, 0.05])
@pytest.mark.parametrize("tolerance", [0, 1e-3])
def test_solvers(name, epsilon, tolerance):
    inputs, results = unit_batch(3), []
    for device in ("cpu", "cuda"):
        leaves = convert(inputs, torch.float64, device)
        result = SOLVERS[name](*leaves, epsilon=epsilon, tolerance=tolerance)
        results.append([*result, *torch.autograd.grad(result.value.sum(), leaves[2])])
    assert_close(*results, check_device=False, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("fused", [False, True])
@each_precision
def test_solvers_keep_float32_under_autocast(name, fused, dtype):
    # Eighths, so that the structures are exact in every precision.
    inputs = [(each * 8).round() / 8 for each in unit_batch(3)]
    with autocast(dtype), fused_sinkhorn(fused):
        plan = SOLVERS[name](*convert(inputs, dtype, "cuda")).plan
    assert_near(plan, SOLVERS[name](*inputs).plan, torch.float32)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@each_precision
def test_metrics(protocol, dtype):
    prediction, noise = torch.randint(256, (2, 30, 40), dtype=torch.uint8)
    truths = [noise > 180, noise < 0, noise >= 0] + [noise] * (protocol == "eval-co-sod")
    with autocast(dtype):
        on_gpu = score_masks([(prediction.cuda(), truth.cuda()) for truth in truths], protocol)
    on_cpu = score_masks([(prediction, truth) for truth in truths], protocol)
    assert summarize(on_gpu) == summarize(on_cpu)


@pytest.mark.parametrize(
    ("recipe", "fused"),
    [(name, False) for name in list_recipes()]
    + [(name, True) for name in ("deepacg", "deepacg_emd", "hybrid")],
)
@each_precision
def test_recipes(recipe, fused, dtype):
    def predict_and_score(model, *batch):
        with torch.no_grad():  # inference takes a path of its own
            return model(batch[0], SIZES), sum(model.compute_losses(*batch, SIZES).values())

    model, images = create_model(recipe, overrides=TINY).eval(), torch.rand(5, 3, 40, 60)
    masks, labels = images[:, :1].round(), torch.arange(2)
    exact = copy.deepcopy(model).double()
    expected = predict_and_score(exact, images.double(), masks.double(), labels)
    batch = images.cuda(), masks.cuda(), labels.cuda()
    with autocast(dtype), fused_sinkhorn(fused):
        actual = predict_and_score(model.cuda(), *batch)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, dtype, roundings=20)
    # A context of its own, as autocast would keep the weights that it cast without gradients.
    with autocast(dtype), fused_sinkhorn(fused):
        losses = model.train().compute_losses(*batch, SIZES)
    sum(losses.values()).backward()
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.requires_grad)


def test_a_model_trained_on_the_gpu_runs_on_both(data_folder, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    model = train("hybrid", data_folder, tmp_path / "run", TINY, workers=1)
    assert torch.cuda.max_memory_allocated() > before
    assert not any(weight.is_cuda for weight in load_checkpoint(model).parameters())
    for device in ("cpu", "cuda"):
        assert len(predict(data_folder / "images", tmp_path / device, model, device=device)) == 12
