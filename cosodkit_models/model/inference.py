"""Running a recipe without gradients, holding as little as will do."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from cosodkit.groups import repeat_for_images
from cosodkit.precision import widen
from cosodkit_models.devices import autocast
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.model.chunks import in_chunks
from cosodkit_models.recipe.graph import Graph, call, fetch
from cosodkit_models.recipe.schema import LEVEL_NAMES
from cosodkit_models.recipe.stages import Stage, read_by, split_inference

Results: TypeAlias = dict[str, Any]
Amend: TypeAlias = Callable[[str, Any], Any]
"""Gives what a named result is replaced by."""

_GPU_PICTURES_AT_ONCE, _MOST_CPU_PICTURES_AT_ONCE = 64, 4
_CPU_BYTES_AT_ONCE = 24e6
_MOST_IDLE_BYTES = 500e6


class Inference:
    """A network's three stages. ``precision`` is the backbone's, by autocast."""

    def __init__(
        self, backbone: Backbone, blocks: nn.ModuleDict, graph: Graph, precision: str = "float32"
    ) -> None:
        self.backbone, self.blocks, self.precision = backbone, blocks, precision
        self.output, self.stages = graph.output, split_inference(graph)
        self._picture_bytes = sum(backbone.level_bytes[name] for name in graph.levels)

    def __call__(self, images: Tensor, group_sizes: Sequence[int]) -> Tensor:
        """RGB images (N, 3, H, W) in [0, 1] -> the recipe's output, at its own size."""
        return self.after(self.together(self.before(images), group_sizes))

    def before(self, images: Tensor, recompute: bool = True) -> Results:
        """Return all that can be known of each picture without its group, and is needed later.

        With ``recompute``, that leaves out what :meth:`after` had better compute again.
        """
        stage, idle = self.stages.before, self._idle_levels(images) if recompute else set()
        stage = stage._replace(kept={"image", *stage.kept} - idle)
        return in_chunks(
            lambda part: self._run(stage, {"image": self.backbone.prepare(part)}),
            images,
            len(images),
            self._at_once(images),
        )

    def together(
        self, results: Results, group_sizes: Sequence[int], amend: Amend | None = None
    ) -> Results:
        """Run the steps that look across groups. ``results`` is used up.

        Where a later step reads a vector for each group, each picture gets a copy of its group's.
        """
        stage = self.stages.together
        kept = (stage.kept - set(LEVEL_NAMES)) | (stage.kept & results.keys()) | {"image"}
        shared = self._run(stage._replace(kept=kept), results, group_sizes, amend)

        def for_each_picture(value: Tensor) -> Tensor:
            by_group = value.ndim == 2 and len(value) == len(group_sizes)
            return repeat_for_images(value, group_sizes).flatten(1) if by_group else value

        readers = [step for step in self.stages.after.steps if step.signature.takes_groups]
        for name in read_by(readers) & shared.keys():
            shared[name] = tree_map_only(Tensor, for_each_picture, shared[name])
        return shared

    def after(self, results: Results) -> Tensor:
        """Return the output. These steps hold the largest maps."""
        images = results["image"]
        return in_chunks(self._decode, results, len(images), self._at_once(images))

    def _decode(self, results: Results) -> Tensor:
        singles = [1] * len(results["image"])
        return fetch(self.output, self._run(self.stages.after, dict(results), singles))

    def _at_once(self, images: Tensor) -> int:
        if not images.is_cpu:
            return _GPU_PICTURES_AT_ONCE
        fitting = int(_CPU_BYTES_AT_ONCE / max(self._picture_bytes, 1))
        return min(max(fitting, 1), _MOST_CPU_PICTURES_AT_ONCE)

    def _idle_levels(self, images: Tensor) -> set[str]:
        """Return the fine levels that a large group would only hold, and so computes again."""
        early = read_by([*self.stages.before.steps, *self.stages.together.steps])
        idle = self.stages.before.kept.intersection(LEVEL_NAMES[:2]) - early
        size = len(images) * sum(self.backbone.level_bytes[name] for name in idle)
        return idle if images.is_cpu and size > _MOST_IDLE_BYTES else set()

    def _run(
        self,
        stage: Stage,
        results: Results,
        group_sizes: Sequence[int] | None = None,
        amend: Amend | None = None,
    ) -> Results:
        """Add the stage's results, and drop each as soon as nothing needs it."""
        if levels := sorted(read_by(*stage).intersection(LEVEL_NAMES) - results.keys()):
            results |= self._levels(results["image"], levels)
        for done, step in enumerate(stage.steps, 1):
            results[step.name] = call(self.blocks[step.owner], step, results, group_sizes)
            if amend:
                results[step.name] = amend(step.name, results[step.name])
            for name in results.keys() - read_by(stage.steps[done:], stage.kept):
                del results[name]
        return {name: results[name] for name in sorted(stage.kept)}

    def _levels(self, prepared: Tensor, wanted: Sequence[str]) -> Results:
        if self.precision == "float32":  # which leaves a caller's own autocast in force
            return self.backbone(prepared, wanted)
        with autocast(prepared.device, self.precision):
            return {name: widen(level) for name, level in self.backbone(prepared, wanted).items()}
