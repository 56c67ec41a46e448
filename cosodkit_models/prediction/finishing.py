"""From the network's answer to a mask at the picture's own size."""

import math
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from cosodkit_models.data.decoding import PictureSource
from cosodkit_models.data.reading import read_picture
from cosodkit_models.outputs.pictures import Mask
from cosodkit_models.prediction.enlarging import enlarge
from cosodkit_models.prediction.snapping import snap_to_edges

_LEAST_ENLARGEMENT_TO_SNAP = 4  # in area. Below it, the network's own edges are the better


class Estimate(NamedTuple):
    """The network's answer for one picture, on the CPU."""

    place: int
    """The picture's index in its group."""
    source: PictureSource
    size: tuple[int, int]
    logits: Tensor
    seen: Tensor | None
    """The picture as the network saw it, if the edges are to be fitted."""
    digest: bytes = b""
    """The digest of those pixels."""


@torch.inference_mode()
def finish(estimate: Estimate, picture: Image.Image | None = None) -> Mask:
    """Return the full-size mask. Giving the ``picture``, if it is read, spares decoding it."""
    logits = estimate.logits
    enlarged = math.prod(estimate.size) >= _LEAST_ENLARGEMENT_TO_SNAP * logits.numel()
    if estimate.seen is not None and enlarged:
        logits = snap_to_edges(logits, estimate.seen, picture or read_picture(estimate.source))
    else:
        logits = enlarge(logits, estimate.size)
    return logits.sigmoid_().numpy()
