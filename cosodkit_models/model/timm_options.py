"""What to ask timm for, given a recipe's backbone: its name, stages, input size and weights."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from cosodkit.names import unknown_name
from cosodkit_models.recipe.schema import LEVEL_NAMES, BackboneSettings, RecipeError

_HUB_PREFIX = re.compile(r"^(hf[-_]hub:|https://huggingface\.co/)")


def tagged_name(name: str) -> str:
    """Return timm's own name with its tag, since a later timm might change the default tag.

    >>> tagged_name("hf_hub:timm/resnet18.a1_in1k")
    'resnet18.a1_in1k'
    """
    name = _HUB_PREFIX.sub("", name).removeprefix("timm/")
    if set(name) & set("/:@"):
        name = _name_of_repository(name)
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        raise RecipeError(f"backbone.name: {unknown_name('timm model', name, timm.list_models())}")
    tagged = timm.list_models(f"{architecture}.*", include_tags=True)
    if tag and name not in tagged:
        raise RecipeError(f"backbone.name: {unknown_name('timm tag', name, tagged)}")
    config = get_pretrained_cfg(name)
    return f"{architecture}.{config.tag}" if config and config.tag else name


def hub_repository(name: str) -> str | None:
    """Return the Hugging Face repository that timm downloads a network's weights from, if any."""
    return getattr(get_pretrained_cfg(name), "hf_hub_id", None) or None


def _name_of_repository(repository: str) -> str:
    """timm takes a few networks' weights from their makers' repositories."""
    names = [name for name in timm.list_pretrained() if hub_repository(name) == repository]
    if len(names) != 1:
        raise RecipeError(
            f"backbone.name: {repository!r} does not name one of timm's networks. Give a name such "
            f"as {' or '.join(names) or 'resnet18.a1_in1k or timm/resnet18.a1_in1k'}, and any "
            "other weights as backbone.weights."
        )
    return names[0]


def choose_levels(given: Sequence[int] | None, outline: Any, strides: list[int]) -> list[int]:
    """Return the stages that give ``c1`` to ``c5``: those ``given``, or the usual ones."""
    count, wanted = len(strides), len(LEVEL_NAMES)
    if given is not None:
        levels = [level + count if level < 0 else level for level in given]
        if levels != sorted(levels) or levels[0] < 0 or levels[-1] >= count:
            raise RecipeError(
                f"backbone.levels = {given} is not valid. Give five indices from 0 to {count - 1}, "
                f"fine to coarse; the stages have the strides {strides}."
            )
        return levels
    if len(set(strides)) == 1:
        return [max(round(count * (level + 1) / wanted) - 1, 0) for level in range(wanted)]
    levels = list({stride: stage for stage, stride in enumerate(strides)}.values())
    last_layer = dict(outline.named_modules()).get(outline.feature_info[-1]["module"])
    if isinstance(last_layer, nn.MaxPool2d):  # VGG's sixth stage only pools its fifth
        levels.pop()
    # A stage that is the output of no layer, as TResNet's first, cannot be extracted.
    levels = [level for level in levels if outline.feature_info[level]["module"]] or levels
    return ([levels[0]] * wanted + levels)[-wanted:]


def input_options(outline: nn.Module, wanted: int, patch: int) -> tuple[int, dict[str, Any]]:
    """Return the side nearest to ``wanted`` that the network accepts, and the options it takes."""
    side = max(round(wanted / patch), 1) * patch
    config: Any = outline.pretrained_cfg
    accepted = inspect.signature(type(outline)).parameters
    if not config.get("fixed_input_size"):
        return side, {}
    # These two leave the weights' shapes alone.
    if "strict_img_size" in accepted:
        return side, {"strict_img_size": False}
    if "dynamic_img_size" in accepted:
        return side, {"dynamic_img_size": True}
    return config["input_size"][-1], {}


def weight_options(name: str, settings: BackboneSettings) -> dict[str, Any]:
    """Return the options that load the weights, once a local file is known to fit."""
    if settings.weights is None:
        return {"pretrained": settings.pretrained}
    path = Path(settings.weights).expanduser()
    if not path.is_file():
        raise RecipeError(f"backbone.weights: there is no file {path}.")
    options: dict[str, Any] = {"pretrained": True, "pretrained_cfg_overlay": {"file": str(path)}}
    try:
        # timm loads the whole network strictly, but its feature extractor from whatever fits.
        timm.create_model(name, **options)
    except Exception as error:
        raise RecipeError(
            f"backbone.weights: {path} does not hold timm's weights for {name}. {str(error)[:300]}"
        ) from None
    return options
