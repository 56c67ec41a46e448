"""Every block under ``torch.compile``, and the default model under ``torch.export``."""

import shutil

import pytest
import torch
from torch.testing import assert_close

from cosodkit import GAM
from cosodkit.testing.trial import call, differentiable, gradients
from cosodkit_models import create_model
from tests.blocks.cases import SUBJECTS, build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Past its limit of recompilations, torch would quietly run the block as it is."""
    torch.compiler.reset()


def results_and_gradients(block, inputs, sizes):
    outputs = call(block, inputs, sizes)
    return outputs, gradients(outputs, list(differentiable(block, inputs).values()))


@pytest.mark.parametrize("name", SUBJECTS)
def test_compiling_changes_no_result_or_gradient(name):
    block, inputs = build(name, [2, 2])
    expected = results_and_gradients(block, inputs, [2, 2])
    block.compile(backend="aot_eager")
    assert_close(results_and_gradients(block, inputs, [2, 2]), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_takes_products_large_enough_for_onednn():
    block, features = GAM(128), torch.randn(3, 128, 14, 14)
    with torch.no_grad():
        assert_close(
            torch.compile(block, fullgraph=True)(features, [2, 1]), block(features, [2, 1])
        )


def test_the_default_model_exports():
    model = create_model("default", pretrained_backbone=False, overrides={"image_size": 56}).eval()
    example, images = torch.rand(2, 5, 3, 70, 45)
    exported = torch.export.export(model, (example, [3, 2])).module()
    with torch.no_grad():
        assert_close(exported(images, [3, 2]), model(images, [3, 2]))
