import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch.testing import assert_close

from cosodkit.resize import resize_pixels
from cosodkit_models.data.reading import to_tensor
from cosodkit_models.prediction.snapping import snap_to_edges


@pytest.mark.parametrize("size", [(700, 450), (20, 31), (1, 1), (5, 900)])
def test_with_no_colour_to_go_by_it_only_resizes(size):
    logits, grey = torch.randn(48, 48) * 5, torch.tensor(90, dtype=torch.uint8)
    snapped = snap_to_edges(logits, grey.expand(3, 48, 48), grey.expand(3, *size))
    assert_close(snapped, resize_pixels(logits[None, None], size)[0, 0], atol=0.02, rtol=0)


def test_a_blurred_estimate_takes_the_pictures_own_outline():
    angles = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    radii = 200 + 8 * (-1) ** np.arange(80)  # teeth that the network's pixels are too large for
    mask = Image.new("L", (640, 640))
    corners = zip(320 + radii * np.cos(angles), 320 + radii * np.sin(angles), strict=True)
    ImageDraw.Draw(mask).polygon(list(corners), fill=255)
    picture = Image.new("RGB", mask.size, (60, 140, 70))
    picture.paste((200, 60, 50), mask=mask)
    coarse = np.asarray(mask.resize((64, 64)).filter(ImageFilter.GaussianBlur(1.5)))
    logits = torch.from_numpy(coarse / 255 * 16 - 8).float()
    truth = torch.from_numpy(np.array(mask)) > 0
    plain = resize_pixels(logits[None, None], mask.size)[0, 0]
    snapped = snap_to_edges(logits, to_tensor(picture, (64, 64)), to_tensor(picture, mask.size))
    assert ((snapped > 0) != truth).sum() < 0.02 * ((plain > 0) != truth).sum()
    assert (snapped - plain).abs().max() < 4.001
