"""Starting a recipe's network from a checkpoint's weights."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from cosodkit_models.model.builder import build_network
from cosodkit_models.model.checkpoint import load_checkpoint
from cosodkit_models.model.hub import Pin
from cosodkit_models.model.input_sizes import check_prediction_size
from cosodkit_models.model.network import Network
from cosodkit_models.model.timm_options import tagged_name
from cosodkit_models.recipe.loading import load_recipe
from cosodkit_models.recipe.schema import Recipe


def start_from(
    checkpoint: str | Path, recipe: Recipe, class_names: Sequence[str]
) -> tuple[Network, list[str]]:
    """Return the recipe's network with the checkpoint's weights, and the parts that start fresh.

    Those are the steps and losses that the checkpoint lacks, and any that predict other classes.
    """
    source = load_checkpoint(checkpoint, recipe.backbone.weights)
    # A backbone that the checkpoint holds is not downloaded.
    same = tagged_name(recipe.backbone.name) == source.backbone.name
    fetched = same and source.backbone.is_as_published() and recipe.backbone.pretrained
    recipe = load_recipe(recipe, {"backbone.pretrained": fetched})
    network = build_network(recipe, class_names, Pin(source.backbone.revision))
    check_prediction_size(network)
    ours, theirs = (
        f"{each.backbone.name} at levels {each.backbone.levels}" for each in (network, source)
    )
    if ours != theirs:
        raise ValueError(
            f"{checkpoint} has the backbone {theirs}, and the recipe has {ours}. "
            "Start from it with the recipe that it was trained with."
        )
    network.backbone.load_state_dict(source.backbone.state_dict())
    saved, fresh = _parts(source), []
    nodes = {f"steps.{node.owner}": node for node in network.graph.training_steps}
    nodes |= {f"losses.{node.name}": node for node in network.graph.losses}
    for name, part in _parts(network).items():
        by_class = "num_classes" in nodes[name].signature.options
        if name not in saved or (by_class and source.class_names != network.class_names):
            fresh.append(name)
            continue
        try:
            part.load_state_dict(saved[name].state_dict())
        except RuntimeError as error:
            raise ValueError(
                f"{name} in {checkpoint} does not fit the recipe's. Rename it in the recipe to "
                f"train it afresh. {error}"
            ) from None
    return network, fresh


def _parts(network: Network) -> dict[str, nn.Module]:
    return {
        f"{section}.{name}": part
        for section, parts in (("steps", network.steps), ("losses", network.losses))
        for name, part in parts.items()
        if part.state_dict()
    }
