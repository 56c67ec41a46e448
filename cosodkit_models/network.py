"""The one network class: a backbone, and the steps of a recipe."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.resize import resize_pixels
from cosodkit_models.backbone import Backbone
from cosodkit_models.recipe.graph import Graph, Node, fetch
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
        results = self.run(self.graph.inference_steps, images, group_sizes)
        return resize_pixels(fetch(self.graph.output, results), images.shape[2:])

    def compute_losses(
        self, images: Tensor, targets: Tensor, labels: Tensor, group_sizes: GroupSizes = None
    ) -> dict[str, Tensor]:
        """Return each loss times its weight, for masks (N, 1, H, W) and class indices (G)."""
        steps = self.graph.training_steps
        results = self.run(steps, images, group_sizes, target=targets, label=labels)
        return {
            loss.name: loss.weight * call(self.losses[loss.name], loss, results, group_sizes)
            for loss in self.graph.losses
        }

    def run(
        self, steps: Sequence[Node], images: Tensor, group_sizes: GroupSizes, **truth: Tensor
    ) -> dict[str, Any]:
        """Return, by name, the results of the backbone and of ``steps``."""
        check_maps(images, 3, "images")
        sizes = resolve_group_sizes(group_sizes, len(images))
        prepared = self.backbone.prepare(images)
        results = {"image": prepared, **truth, **self.backbone(prepared)}
        for step in steps:
            results[step.name] = call(self.steps[step.owner], step, results, sizes)
        return results


def call(block: nn.Module, node: Node, results: dict[str, Any], group_sizes: GroupSizes) -> Any:
    """Call a node's block on its inputs, with the group sizes if it takes them."""
    groups = {"group_sizes": group_sizes} if node.signature.takes_groups else {}
    return block(*fetch(node.inputs, results), **groups)
