"""The one network class: a backbone, and the steps of a recipe."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_all, tree_map

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.resize import resize_pixels
from cosodkit_models.backbone import Backbone
from cosodkit_models.recipe.graph import Graph, Node, fetch
from cosodkit_models.recipe.schema import Recipe

_CPU_IMAGES_AT_ONCE, _GPU_IMAGES_AT_ONCE = 2, 64


class Network(nn.Module):
    """Runs a recipe's graph. Make one with ``create_model`` or ``load_checkpoint``."""

    def __init__(self, recipe: Recipe, backbone: Backbone, class_names: Sequence[str]) -> None:
        super().__init__()
        self.recipe, self.graph, self.class_names = recipe, Graph(recipe), list(class_names)
        self.backbone = backbone
        self.steps = nn.ModuleDict()
        self.losses = nn.ModuleDict()
        self._together, self._apart, self._carried = self.graph.split_inference()

    def forward(self, images: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """RGB images (N, 3, H, W) in [0, 1], of any size -> mask logits (N, 1, H, W)."""
        return resize_pixels(self.infer(images, group_sizes, {}), images.shape[2:])

    def infer(self, images: Tensor, group_sizes: GroupSizes, given: Mapping[str, Tensor]) -> Tensor:
        """Return the recipe's output at its own size, as :meth:`run` would give it.

        At inference, the steps that come after all that looks across a group take a few pictures
        at a time. They hold the largest maps.
        """
        steps, output = self.graph.inference_steps, self.graph.output
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return fetch(output, self.run(steps, images, group_sizes, given))
        results = self.run(self._together, images, group_sizes, given)
        count = _CPU_IMAGES_AT_ONCE if images.is_cpu else _GPU_IMAGES_AT_ONCE
        needed = {name: results[name] for name in self._carried}
        del results
        if not tree_all(
            lambda each: isinstance(each, Tensor) and each.shape[:1] == images.shape[:1], needed
        ):
            count = 0
        parts = []
        for start in range(0, len(images), count or len(images)):
            part = tree_map(itemgetter(slice(start, start + count)), needed) if count else needed
            for step in self._apart:
                part[step.name] = call(self.steps[step.owner], step, part, None)
            parts.append(fetch(output, part))
        return torch.cat(parts)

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
        if isinstance(images, Tensor) and not images.is_floating_point():
            raise TypeError(f"images has dtype {images.dtype}. Pass RGB in [0, 1]: images / 255.")
        check_maps(images, 3, "images")
        sizes = resolve_group_sizes(group_sizes, len(images))
        results = {"image": self.backbone.prepare(images, "target" in given), **given}
        if any(level not in given for level in self.graph.levels):
            results |= self.backbone(results["image"], self.graph.levels)
        for step in steps:
            results[step.name] = call(self.steps[step.owner], step, results, sizes)
        return results


def call(block: nn.Module, node: Node, results: dict[str, Any], group_sizes: GroupSizes) -> Any:
    """Call a node's block on its inputs, with the group sizes if it takes them."""
    groups = {"group_sizes": group_sizes} if node.signature.takes_groups else {}
    return block(*fetch(node.inputs, results), **groups)
