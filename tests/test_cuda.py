"""Every block, loss, solver, metric and recipe on a GPU, against its result on the CPU."""

import copy

import pytest
import torch
from torch.testing import assert_close

from cosodkit.metrics import score_mask, summarize
from cosodkit.testing.nested import convert, flatten
from cosodkit.testing.trial import run
from cosodkit_models import create_model, list_recipes, load_checkpoint, predict, train
from tests.blocks.cases import SUBJECTS, build
from tests.ot.test_properties import SOLVERS, unit_batch
from tests.pictures import TINY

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
    assert (actual.cpu() - expected).norm() <= bound * expected.norm()


@pytest.mark.parametrize("name", SUBJECTS)
@each_precision
def test_blocks(name, dtype):
    block, inputs = build(name, [3, 2], (3, 4))
    on_cpu, on_gpu = convert(inputs, torch.float64), convert(inputs, torch.float32, "cuda")
    expected = run(block, on_cpu, [3, 2])
    with autocast(dtype):
        actual = run(copy.deepcopy(block).float().cuda(), on_gpu, [3, 2])
    probes = [torch.randn_like(output) for output in expected]
    for outputs in (expected, actual):
        torch.autograd.backward(outputs, [p.to(o) for p, o in zip(probes, outputs, strict=True)])
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, dtype)
    assert flatten(on_gpu)[0].grad.isfinite().all()
    if dtype == torch.float32:
        assert_near(flatten(on_gpu)[0].grad, flatten(on_cpu)[0].grad, dtype)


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


def test_metrics():
    prediction, truth = torch.randint(256, (30, 40), dtype=torch.uint8), torch.rand(30, 40) > 0.7
    on_gpu = summarize([score_mask(prediction.cuda(), truth.cuda())])
    assert on_gpu == summarize([score_mask(prediction, truth)])


@pytest.mark.parametrize("recipe", list_recipes())
@each_precision
def test_recipes(recipe, dtype):
    model, images = create_model(recipe, overrides=TINY).eval(), torch.rand(5, 3, 40, 60)
    expected, images = model(images, [3, 2]), images.cuda()
    with autocast(dtype):
        assert_near(model.cuda()(images, [3, 2]), expected, dtype, roundings=20)
        labels = torch.arange(2, device="cuda")
        losses = model.train().compute_losses(images, images[:, :1].round(), labels, [3, 2])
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
