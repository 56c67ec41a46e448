"""Starting a recipe's network from a checkpoint's weights."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from cosodkit_models.model.builder import create_model
from cosodkit_models.model.checkpoint import load_checkpoint
from cosodkit_models.model.network import Network
from cosodkit_models.recipe.schema import Recipe


def start_from(
    checkpoint: str | Path, recipe: Recipe, class_names: Sequence[str]
) -> tuple[Network, list[str]]:
    """Return the recipe's network with the checkpoint's weights, and the parts that start fresh.

    Those are the steps and losses that the checkpoint lacks, and any that predict other classes.
    """
    source = load_checkpoint(checkpoint, recipe.backbone.weights)
    # A backbone that the checkpoint holds is not downloaded.
    fetched = source.backbone.is_as_published() and recipe.backbone.pretrained
    network = create_model(recipe, pretrained_backbone=fetched, class_names=class_names)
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
