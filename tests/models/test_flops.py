import pytest
import torch
from torch import Tensor, nn

from cosodkit import register_module, registry
from cosodkit_models import create_model, describe
from cosodkit_models.model.flops import count_flops
from tests.pictures import TINY

VGG = {"image_size": 32, "backbone.pretrained": False}
ONLY_A_HEAD = VGG | {"steps.mask.inputs": ["matched"], "steps.matched": "c5"}


def test_vgg_and_a_head_cost_what_their_layers_do():
    stages = [(32, [3, 64, 64]), (16, [64, 128, 128]), (8, [128, 256, 256, 256])]
    stages += [(4, [256, 512, 512, 512]), (2, [512] * 4)]
    layers = [
        side**2 * 9 * widths[at] * widths[at + 1]
        for side, widths in stages
        for at in range(len(widths) - 1)
    ]
    model = create_model("deepacg", overrides=ONLY_A_HEAD)
    assert count_flops(model, 3) == (2 * sum(layers), 2 * 4 * 512)


def test_attention_is_counted_for_the_group():
    model = create_model("deepacg_nla", overrides=TINY | {"steps.mask.inputs": ["matched"]})
    tokens, channels, width = 4, 96, 48
    for size in (2, 5):
        attention = 2 * tokens * size * tokens * width  # its own image is scored, then barred
        projections = 4 * tokens * channels * width
        assert count_flops(model, size)[1] == 2 * (attention + projections + tokens * channels)


def test_products_with_vectors_and_in_place_are_counted(monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))

    @register_module("products")
    class Products(nn.Module):
        def forward(self, features: Tensor) -> Tensor:
            torch.ones(3, 5) @ torch.ones(5)
            torch.zeros(2, 3, 7).baddbmm_(torch.ones(2, 3, 5), torch.ones(2, 5, 7))
            return features

    step = {"steps.matched": {"block": "products", "inputs": ["c5"]}}
    model = create_model("deepacg", overrides=TINY | step | {"steps.mask.inputs": ["matched"]})
    assert count_flops(model, 1)[1] == 2 * (3 * 5 + 2 * 3 * 5 * 7 + 4 * 96)


def test_show_leaves_out_what_only_training_needs():
    model = create_model("topicnet", overrides=TINY)
    unused = ("losses.", "steps.side")
    weights = sum(w.numel() for key, w in model.named_parameters() if not key.startswith(unused))
    words = describe("topicnet", TINY).splitlines()[-1].split()
    assert words[:2] == ["inference:", f"{weights:,}"]
    assert float(words[3]) == pytest.approx(sum(count_flops(model, 5)) / 1e9, rel=1e-3)


def test_show_reports_a_lack_of_memory(monkeypatch):
    def count(*_):
        raise RuntimeError("can't allocate memory")

    monkeypatch.setattr("cosodkit_models.model.description.count_flops", count)
    with pytest.raises(ValueError, match="at image_size 48: can't allocate memory"):
        describe("topicnet", TINY)
