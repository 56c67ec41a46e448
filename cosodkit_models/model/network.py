"""The one network class: a backbone, and the steps of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.resize import resize_pixels
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.model.inference import Inference
from cosodkit_models.recipe.graph import Graph, Node, call, fetch
from cosodkit_models.recipe.schema import Recipe


class Network(nn.Module):
    """Runs a recipe's graph. Make one with ``create_model`` or ``load_checkpoint``."""

    def __init__(self, recipe: Recipe, backbone: Backbone, class_names: Sequence[str]) -> None:
        super().__init__()
        self.recipe, self.graph, self.class_names = recipe, Graph(recipe), list(class_names)
        self.backbone = backbone
        self.steps = nn.ModuleDict()
        self.losses = nn.ModuleDict()

    def forward(self, images: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """RGB images (N, 3, H, W) in [0, 1], of any size -> mask logits (N, 1, H, W)."""
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
            results = self.run(self.graph.inference_steps, images, group_sizes, {})
            logits = fetch(self.graph.output, results)
        else:
            logits = self.inference()(images, _checked_sizes(images, group_sizes))
        return resize_pixels(logits, images.shape[2:])

    def inference(self, precision: str = "float32") -> Inference:
        """Return the network as stages, for use in eval mode and without gradients."""
        return Inference(self.backbone, self.steps, self.graph, precision)

    def compute_losses(
        self,
        images: Tensor,
        targets: Tensor,
        labels: Tensor,
        group_sizes: GroupSizes = None,
        objects: Tensor | None = None,
        levels: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Return each loss times its weight. The arguments are the fields of a ``Batch``."""
        truth = {"target": targets, "objects": targets if objects is None else objects}
        given = {**truth, "label": labels, **(levels or {})}
        results = self.run(self.graph.training_steps, images, group_sizes, given)
        return {
            loss.name: loss.weight * call(self.losses[loss.name], loss, results, group_sizes)
            for loss in self.graph.losses
        }

    def run(
        self,
        steps: Sequence[Node],
        images: Tensor,
        group_sizes: GroupSizes,
        given: Mapping[str, Tensor],
    ) -> dict[str, Any]:
        """Return, by name, the results of ``steps`` and of the backbone, unless it is ``given``."""
        sizes = _checked_sizes(images, group_sizes)
        results = {"image": self.backbone.prepare(images, "target" in given), **given}
        if any(level not in given for level in self.graph.levels):
            results |= self.backbone(results["image"], self.graph.levels)
        for step in steps:
            results[step.name] = call(self.steps[step.owner], step, results, sizes)
        return results


def _checked_sizes(images: Tensor, group_sizes: GroupSizes) -> list[int]:
    if isinstance(images, Tensor) and not images.is_floating_point():
        raise TypeError(f"images has dtype {images.dtype}. Pass RGB in [0, 1]: images / 255.")
    check_maps(images, 3, "images")
    return resolve_group_sizes(group_sizes, len(images))
