"""Masks for a group of pictures."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from cosodkit.resize import resize_pixels
from cosodkit_models.data.decoding import PictureSource, check_several
from cosodkit_models.data.examples import ReferenceSource, read_examples
from cosodkit_models.devices import choose_device, native_precision
from cosodkit_models.model.checkpoint import load_checkpoint
from cosodkit_models.model.network import Network
from cosodkit_models.outputs.pictures import Mask
from cosodkit_models.prediction.finishing import Estimate, finish
from cosodkit_models.prediction.references import References
from cosodkit_models.prediction.subgroups import subgroups
from cosodkit_models.threads import finishing_threads, map_ahead, one_ahead

_SUREST_LOGIT = 1e4


class Predictor:
    """Masks the object that a group of pictures shares.

    Args:
        model: a shipped model's name, a checkpoint's path, or a network, which is then moved to
            ``device`` and put in eval mode.
        device: CUDA by default if there is a card, else the CPU.
        backbone_weights: a local copy of the file that timm would download for a frozen backbone.
        max_group: a larger group goes through in parts. The default is the recipe's
            ``predict.max_group``, and 0 keeps every group whole.
        reference: examples of the object, against which alone each picture is then judged. A
            folder, or a list in which each is a picture or a pair of picture and mask.
    """

    def __init__(
        self,
        model: str | Path | Network = "default",
        device: str | torch.device | None = None,
        backbone_weights: str | Path | None = None,
        max_group: int | None = None,
        reference: ReferenceSource | None = None,
    ) -> None:
        if max_group is not None and (max_group < 0 or max_group in (1, 2)):
            raise ValueError(f"max_group={max_group} is not valid. Pass 3 or more, or 0 for none.")
        self.device = choose_device(device)
        network = model if isinstance(model, Network) else load_checkpoint(model, backbone_weights)
        self.network = network.to(self.device).eval()
        self.max_group = network.recipe.predict.max_group if max_group is None else max_group
        precision = native_precision(self.device, network.recipe.predict.precision)
        self.inference = self.network.inference(precision)
        self.references = self._read_references(reference)

    def with_reference(self, reference: ReferenceSource | None) -> Self:
        """Return a predictor of the same network that has other references, or none."""
        other = copy.copy(self)
        other.references = self._read_references(reference)
        return other

    def __call__(self, pictures: Iterable[PictureSource], alone: bool = False) -> list[Mask]:
        """Return a mask in [0, 1] for each picture, at that picture's own size.

        A picture is a path, a PIL image, an array (H, W, C) or a tensor (C, H, W).
        With ``alone``, each is a group of its own.
        """
        masks = dict(self.stream(pictures, alone))
        return [masks[place] for place in range(len(masks))]

    def stream(
        self, pictures: Iterable[PictureSource], alone: bool = False
    ) -> Iterator[tuple[int, Mask]]:
        """Yield each picture's index and mask as soon as it is ready, in no fixed order."""
        check_several(pictures, "pictures")
        return map_ahead(
            lambda estimate: (estimate.place, finish(estimate)),
            self.estimates([list(pictures)], alone),
            finishing_threads(),
        )

    def estimates(
        self,
        groups: Iterable[Sequence[PictureSource]],
        alone: bool = False,
        skipped: list[str] | None = None,
        wanted: Callable[[PictureSource], bool] = lambda _: True,
    ) -> Iterator[Estimate]:
        """Run the network for the ``wanted`` pictures of each group.

        A picture that cannot be read is an error, unless there is a ``skipped`` list to note it in.
        """
        if alone and self.references:
            raise ValueError("A picture cannot be judged both alone and against references.")
        size, apart = self.network.backbone.input_size, alone or bool(self.references)
        parts = (
            (group, members)
            for group in groups
            for members in subgroups(group, size, self.max_group, apart, skipped, wanted)
            if any(wanted(group[place]) for member in members for place in member.places)
        )
        snaps = self.network.recipe.predict.snap_edges
        # A CPU's network keeps every core busy, and all its threads wait for one that is disturbed.
        for group, members in parts if self.device.type == "cpu" else one_ahead(parts):
            all_logits = self._logits([member.seen for member in members], alone)
            for member, logits in zip(members, all_logits, strict=True):
                seen = member.seen if snaps else None
                for place, full_size in zip(member.places, member.sizes, strict=True):
                    if wanted(group[place]):
                        yield Estimate(place, group[place], full_size, logits, seen, member.digest)

    @torch.inference_mode()
    def _logits(self, seen: Sequence[Tensor], alone: bool) -> Tensor:
        # Channels last, as they are stored, which is also what the network wants.
        pixels = torch.stack([each.permute(1, 2, 0) for each in seen]).to(self.device)
        images = pixels.permute(0, 3, 1, 2) / 255
        if self.references:
            logits = self.references.logits(images)
        else:
            logits = self.inference(images, [1] * len(seen) if alone else [len(seen)])
        if logits.isnan().any():
            raise FloatingPointError("The network gave NaN. Its weights are probably damaged.")
        # Interpolating between infinities would give NaN.
        logits = logits.float().clamp(-_SUREST_LOGIT, _SUREST_LOGIT)
        return resize_pixels(logits, images.shape[2:])[:, 0].cpu()

    def _read_references(self, source: ReferenceSource | None) -> References | None:
        if source is None:
            return None
        size, most = self.network.backbone.input_size, max(self.max_group - 1, 0)
        return References(read_examples(source, size, most), self.inference, self.device)
