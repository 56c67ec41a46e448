"""From a recipe to a network, with each block's widths taken from its inputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cosodkit_models.model.backbone import Backbone
from cosodkit_models.model.freezing import open_frozen_gates, select_trainable
from cosodkit_models.model.hub import Pin
from cosodkit_models.model.input_sizes import check_prediction_size, explaining_sizes
from cosodkit_models.model.network import Network
from cosodkit_models.recipe.graph import Node, call, fetch
from cosodkit_models.recipe.limits import asks_for_more, check_parameters
from cosodkit_models.recipe.loading import Overrides, RecipeSource, load_recipe
from cosodkit_models.recipe.schema import Recipe, RecipeError
from cosodkit_models.recipe.signature import width_of

_COCO_SEG_CLASSES = 78
# Two groups of one: the least that every block and loss accepts.
PROBE_GROUPS = (1, 1)


def create_model(
    recipe: RecipeSource,
    backbone: str | None = None,
    pretrained_backbone: bool | None = None,
    *,
    overrides: Overrides = (),
    remove: Iterable[str] = (),
    class_names: Sequence[str] = (),
) -> Network:
    """Build a recipe's network, untrained but for its backbone.

    Args:
        recipe: a shipped recipe's name, a path, or the result of ``load_recipe``.
        backbone: a timm name, in place of the recipe's ``backbone.name``.
        pretrained_backbone: in place of the recipe's ``backbone.pretrained``.
        overrides: as for ``load_recipe``.
        remove: as for ``load_recipe``.
        class_names: sets every omitted ``num_classes``, which is 78 without them.
    """
    shortcuts = {"backbone.name": backbone, "backbone.pretrained": pretrained_backbone}
    given = {key: value for key, value in shortcuts.items() if value is not None}
    network = build_network(load_recipe(load_recipe(recipe, overrides, remove), given), class_names)
    check_prediction_size(network)
    return network


def build_network(recipe: Recipe, class_names: Sequence[str], pin: Pin | None = None) -> Network:
    """Build a loaded recipe's network, on the published backbone weights that ``pin`` names."""
    with torch.inference_mode(False):
        backbone = Backbone(recipe.backbone, recipe.image_size, recipe.train.image_size, pin)
        network = Network(recipe, backbone, class_names)
        with explaining_sizes(network):
            select_trainable(backbone, recipe.backbone.train, network.graph.levels)
        if not (recipe.backbone.pretrained or recipe.backbone.weights):
            open_frozen_gates(backbone)
        _add_blocks(network)
        network.recipe = _resolved_recipe(network)
        return network.to(memory_format=torch.channels_last).train()


@torch.no_grad()
def probe(network: Network, steps: Sequence[Node]) -> dict[str, Any]:
    """Run ``steps`` on blank pictures, in eval mode so that no running statistic moves."""
    images = torch.zeros(sum(PROBE_GROUPS), 3, *network.backbone.input_size)
    labels = torch.zeros(len(PROBE_GROUPS), dtype=torch.long)
    truth = {"target": images[:, :1], "objects": images[:, :1], "label": labels}
    return network.eval().run(steps, images, PROBE_GROUPS, truth)


@torch.no_grad()
def _add_blocks(network: Network) -> None:
    with explaining_sizes(network):
        results = probe(network, [])
    for step in network.graph.training_steps:
        with blaming(f"steps.{step.name}"):
            if step.owner not in network.steps:
                network.steps[step.owner] = _create_block(step, results, network)
            results[step.name] = call(network.steps[step.owner], step, results, PROBE_GROUPS)
    for loss in network.graph.losses:
        with blaming(f"losses.{loss.name}"):
            network.losses[loss.name] = _create_block(loss, results, network)
            value = call(network.losses[loss.name], loss, results, PROBE_GROUPS)
            if not (isinstance(value, Tensor) and value.ndim == 0):
                raise ValueError(f"{loss.block} is not a loss: its result is no scalar.")
    output = fetch(network.graph.output, results)
    if not (isinstance(output, Tensor) and output.ndim == 4 and output.shape[1] == 1):
        raise RecipeError(
            f"output = {network.recipe.output!r} is not a map of logits (N, 1, H, W). "
            "End the steps with a head, such as mask_head."
        )


def _create_block(node: Node, results: dict[str, Any], network: Network) -> nn.Module:
    inputs = fetch(node.inputs, results)
    widths = node.signature.width_options(len(inputs))
    inferred = {option: width_of(inputs[at]) for option, at in widths.items()}
    if "num_classes" in node.signature.options:
        inferred["num_classes"] = len(network.class_names) or _COCO_SEG_CLASSES
    create = partial(node.signature.block, **inferred | node.arguments)
    if asks_for_more(node.signature, node.arguments):
        built = [*network.steps.parameters(), *network.losses.parameters()]
        check_parameters(create, sum(each.numel() for each in built))
    return create().eval()


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Report a failure as a ``RecipeError`` about ``where``."""
    try:
        yield
    except RecipeError:
        raise
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise RecipeError(f"{where}: {error}") from error


def _resolved_recipe(network: Network) -> Recipe:
    """Spell out every default, so that a checkpoint keeps its meaning if a default changes."""
    table = network.recipe.model_dump()
    table["backbone"] |= {"name": network.backbone.name, "levels": network.backbone.levels}
    for section, nodes in (
        ("steps", network.graph.training_steps),
        ("losses", network.graph.losses),
    ):
        for node in nodes:
            entry = table[section][node.owner]
            table[section][node.owner] = entry | {
                key: value
                for key, value in node.signature.plain_defaults().items()
                if key not in entry
            }
    return Recipe.model_validate(table)
