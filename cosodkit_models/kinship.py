"""Which classes of a training set look alike to a backbone.

Training sets are fine-grained: a group is one species. People's groups are often just "birds".
"""

import torch
import torch.nn.functional as F
from rich.progress import Progress

from cosodkit.resize import resize_pixels
from cosodkit_models.backbone import Backbone
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.reading import read_mask, read_picture, to_tensor
from cosodkit_models.progress import progress_bar

_PICTURES_A_CLASS = 4
_MOST_KIN = 8
_CLASSES_FOR_EACH_KIN = 20  # in a small set, even the nearest class is not alike


@torch.no_grad()
def nearest_classes(
    backbone: Backbone, dataset: GroupDataset, bar: Progress | None = None
) -> list[list[int]]:
    """List each class's nearest others, by the cosine of its objects' mean ``c5`` feature."""
    was_training, device = backbone.training, backbone.mean.device
    backbone.eval()
    prototypes = []
    for group in (bar or progress_bar(False)).track(dataset.groups, description="relate classes"):
        pairs = group[:_PICTURES_A_CLASS]
        images = torch.stack(
            [to_tensor(read_picture(path), backbone.input_size) for path, _ in pairs]
        )
        level = backbone(backbone.prepare(images.to(device) / 255), ["c5"])["c5"]
        masks = [read_mask(path)[None, None].to(device).float() for _, path in pairs]
        weights = torch.cat([resize_pixels(mask, level.shape[2:]) for mask in masks])
        prototypes.append(F.normalize((level * weights).sum((2, 3)), dim=1).mean(0))
    backbone.train(was_training)
    unit = F.normalize(torch.stack(prototypes), dim=1)
    count = min(_MOST_KIN, len(unit) // _CLASSES_FOR_EACH_KIN)
    return (unit @ unit.T).fill_diagonal_(-torch.inf).topk(count).indices.tolist()
