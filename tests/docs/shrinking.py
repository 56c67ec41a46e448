"""Makes every recipe and shipped model tiny from outside, so that examples run as written."""

import timm

from cosodkit_models import create_model, save_checkpoint
from cosodkit_models.model import pretrained
from cosodkit_models.recipe import loading
from cosodkit_models.recipe.editing import merge
from cosodkit_models.recipe.schema import parse_recipe

SIDE = 32
TOY_BACKBONES = {"vit": "test_vit", "convnext": "test_convnext", "": "test_resnet"}


def shrink_recipes(monkeypatch):
    monkeypatch.setattr(loading, "parse_recipe", _parse_shrunk)


def _parse_shrunk(table):
    written = parse_recipe(table)
    name = written.backbone.name
    assert timm.is_model(name), f"timm has no {name}"
    if not name.startswith("test_"):
        name = next(toy for family, toy in TOY_BACKBONES.items() if name.startswith(family))
    train = {"steps": 2, "image_size": SIDE, "cached_views": min(written.train.cached_views, 1)}
    changes = {"image_size": SIDE, "backbone": {"name": name, "pretrained": False}, "train": train}
    return parse_recipe(merge(table, changes))


def shrink_shipped_models(monkeypatch, folder):
    """Put an untrained network of its shrunk recipe in each one's place: nothing is downloaded."""
    for name in pretrained.list_models():
        save_checkpoint(create_model(name), folder / f"{name}.safetensors")
    monkeypatch.setattr(pretrained, "_WEIGHTS", folder)
