"""Feature maps to run benchmarks on."""

import torch

from cosodkit_models.data.folders import find_groups
from cosodkit_models.data.reading import read_picture, to_tensor
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.recipe.schema import BackboneSettings

VGG = "vgg16.tv_in1k"
DINOV2 = "vit_small_patch14_reg4_dinov2.lvd142m"


def clustered(images, side=14, channels=512):
    """Return sparse features of a few kinds. On plain noise every plan would be nearly uniform."""
    torch.manual_seed(0)
    kinds = torch.randn(12, channels)
    mixture = (3 * torch.randn(images, side, side, 12) + torch.linspace(2, -2, 12)).softmax(3)
    tokens = (mixture @ kinds + 0.3 * torch.randn(images, side, side, channels) - 0.3).relu()
    return tokens.permute(0, 3, 1, 2).contiguous()


def load_backbone(name):
    return Backbone(BackboneSettings(name=name), 224).eval()


@torch.no_grad()
def from_photos(backbone, paths):
    """Return a backbone's last level for those pictures."""
    pictures = [to_tensor(read_picture(path), backbone.input_size) for path in paths]
    return backbone(backbone.prepare(torch.stack(pictures) / 255))["c5"].contiguous()


def photo_groups(folder):
    return [list(files.values()) for files in find_groups(folder).values()]
