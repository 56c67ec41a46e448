"""Which classes of a training set look alike to a backbone.

Training sets are fine-grained: a group is one species. People's groups are often just "birds".
"""

import numpy as np
import torch
import torch.nn.functional as F
from rich.progress import Progress

from cosodkit.resize import resize_pixels
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.loader import ViewSource, stack_views
from cosodkit_models.data.masks import read_mask
from cosodkit_models.data.reading import read_picture, to_tensor
from cosodkit_models.data.scenes import BACKGROUND, View
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.progress import progress_bar

_PICTURES_A_CLASS = 8
_MOST_KIN = 8
_CLASSES_FOR_EACH_KIN = 20  # in a small set, even the nearest class is not alike


@torch.no_grad()
def nearest_classes(
    backbone: Backbone,
    dataset: GroupDataset,
    bar: Progress | None = None,
    views: ViewSource | None = None,
) -> list[list[int]]:
    """List each class's nearest others, by the cosine of its objects' mean ``c5`` feature.

    Cached ``views`` spare running the backbone.
    """
    was_training, device = backbone.training, backbone.mean.device
    backbone.eval()
    prototypes = []
    labels = range(len(dataset.groups))
    for label in (bar or progress_bar(False)).track(labels, description="relate classes"):
        view = _examples(dataset, label, backbone.training_size, views)
        levels = view.levels or {}
        if "c5" not in levels:
            levels = backbone(backbone.prepare(view.picture.to(device) / 255, True), ["c5"])
        level = levels["c5"].to(device).float()
        weights = resize_pixels((view.owners == label).to(level), level.shape[2:])
        prototypes.append(F.normalize((level * weights).sum((2, 3)), dim=1).mean(0))
    backbone.train(was_training)
    unit = F.normalize(torch.stack(prototypes), dim=1)
    count = min(_MOST_KIN, len(unit) // _CLASSES_FOR_EACH_KIN)
    return (unit @ unit.T).fill_diagonal_(-torch.inf).topk(count).indices.tolist()


def _examples(
    dataset: GroupDataset, label: int, size: tuple[int, int], views: ViewSource | None
) -> View:
    pairs = dataset.groups[label][:_PICTURES_A_CLASS]
    if views is not None:
        random = np.random.default_rng(label)
        return stack_views([views(label, index, random) for index in range(len(pairs))])
    pictures = [to_tensor(read_picture(path), size) for path, _ in pairs]
    masks = [resize_pixels(read_mask(path)[None, None].float(), size) for _, path in pairs]
    return View(torch.stack(pictures), torch.where(torch.cat(masks) > 0.5, label, BACKGROUND))
