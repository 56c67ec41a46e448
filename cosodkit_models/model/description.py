"""What a recipe builds, in words."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cosodkit_models.model.builder import blaming, create_model, probe
from cosodkit_models.model.checkpoint import naming_file, read_checkpoint
from cosodkit_models.model.flops import count_flops
from cosodkit_models.model.integrity import check_weights
from cosodkit_models.model.network import Network
from cosodkit_models.model.pretrained import find_checkpoint
from cosodkit_models.recipe.graph import Input, Node
from cosodkit_models.recipe.loading import Overrides, RecipeSource, load_recipe
from cosodkit_models.recipe.schema import parse_recipe

# Fixed, so that recipes compare: a block that looks across a group costs more in a larger one.
_GROUP_SIZE = 5


def describe(recipe: RecipeSource, overrides: Overrides = (), remove: Iterable[str] = ()) -> str:
    """List a recipe's steps with their shapes and weights, its losses, settings and FLOPs.

    A ``.safetensors`` checkpoint stands for the recipe that it holds. Nothing is downloaded.
    """
    if not (isinstance(recipe, str | Path) and Path(recipe).suffix == ".safetensors"):
        return _describe(create_model(recipe, None, False, overrides=overrides, remove=remove))
    header, tensors = read_checkpoint(path := find_checkpoint(recipe))
    with naming_file(path):
        loaded = load_recipe(parse_recipe(header["recipe"]), overrides, remove)
        network = create_model(loaded, pretrained_backbone=False, class_names=header["class_names"])
    check_weights(path, header, tensors, network)
    return _describe(network)


def _describe(network: Network) -> str:
    graph, backbone = network.graph, network.backbone
    results = probe(network, graph.training_steps)
    trained = sum(weight.numel() for weight in backbone.parameters() if weight.requires_grad)
    lines = [
        f"backbone: {backbone.name}, input {_shape(results['image'])}, "
        f"{_count(backbone):,} weights, {trained:,} trained",
        *(f"  {name}: {_shape(results[name])}" for name in graph.levels),
        "steps:",
    ]
    for step in graph.training_steps:
        shared = step.owner != step.name
        notes = [f"shares {step.owner}"] if shared else _weights(network.steps[step.name])
        notes += [] if step in graph.inference_steps else ["training only"]
        lines.append(", ".join([f"  {_call(step)} -> {_shape(results[step.name])}", *notes]))
    lines += [f"output: {graph.output}", "losses:"]
    for loss in graph.losses:
        notes = [f"weight {loss.weight:g}", *_weights(network.losses[loss.name])]
        lines.append(", ".join([f"  {_call(loss)}", *notes]))
    lines.append("train:")
    settings = network.recipe.train.model_dump(exclude_none=True)
    lines += [f"  {key}: {json.dumps(value)}" for key, value in settings.items()]
    return "\n".join([*lines, f"total: {_count(network):,} weights", _inference(network)])


def _inference(network: Network) -> str:
    owners = {step.owner for step in network.graph.inference_steps}
    weights = _count(network.backbone) + sum(_count(network.steps[owner]) for owner in owners)
    with blaming(f"Predicting a group of {_GROUP_SIZE} at image_size {network.recipe.image_size}"):
        backbone, steps = (flops / 1e9 for flops in count_flops(network, _GROUP_SIZE))
    return (
        f"inference: {weights:,} weights, {backbone + steps:.4g} GFLOPs an image in a group of "
        f"{_GROUP_SIZE} (backbone {backbone:.4g}, steps {steps:.4g}; a multiply-add is 2 FLOPs)"
    )


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _weights(module: nn.Module) -> list[str]:
    return [f"{count:,} weights"] if (count := _count(module)) else []


def _call(node: Node) -> str:
    options = [f"{key}={value!r}" for key, value in node.arguments.items()]
    return f"{node.name} = {node.block}({', '.join([*map(_source, node.inputs), *options])})"


def _source(source: Input) -> str:
    return f"[{', '.join(map(_source, source))}]" if isinstance(source, list) else str(source)


def _shape(result: Any) -> str:
    """Give shapes without their first axis, which counts images or groups."""
    if isinstance(result, Tensor):
        return "x".join(map(str, result.shape[1:]))
    if hasattr(result, "_asdict"):
        return f"({', '.join(f'{key} {_shape(part)}' for key, part in result._asdict().items())})"
    if isinstance(result, Sequence):
        return f"[{', '.join(map(_shape, result))}]"
    return type(result).__name__
