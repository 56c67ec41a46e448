import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch.testing import assert_close

from cosodkit.resize import resize_pixels
from cosodkit_models.data.reading import to_tensor
from cosodkit_models.prediction.enlarging import enlarge
from cosodkit_models.prediction.snapping import snap_to_edges


@pytest.mark.parametrize("size", [(700, 450), (20, 31), (1, 1), (5, 900)])
def test_with_no_colour_to_go_by_it_only_resizes(size):
    logits, grey = torch.randn(48, 48) * 5, torch.tensor(90, dtype=torch.uint8)
    snapped = snap_to_edges(logits, grey.expand(3, 48, 48), Image.new("RGB", size[::-1], (90,) * 3))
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
    snapped = snap_to_edges(logits, to_tensor(picture, (64, 64)), picture)
    assert ((snapped > 0) != truth).sum() < 0.02 * ((plain > 0) != truth).sum()
    assert (snapped - plain).abs().max() < 4.001


@pytest.mark.parametrize("size", [(700, 450), (48, 40), (20, 31), (1, 1), (5, 900), (3000, 7)])
def test_enlarging_is_pillows_bilinear_resizing(size):
    values = torch.randn(48, 40)
    expected = Image.fromarray(values.numpy()).resize(size[::-1], Image.Resampling.BILINEAR)
    assert_close(enlarge(values, size), torch.from_numpy(np.array(expected)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("corner", [(0, 0), (345, 0), (103, 164), (345, 331)])
def test_a_small_object_is_fitted_wherever_it_lies(corner):
    left, top = corner
    mask = Image.new("L", (9 * 55, 7 * 63))
    mask.paste(255, (left, top, left + 150, top + 110))
    picture = Image.new("RGB", mask.size, (60, 140, 70))
    picture.paste((200, 60, 50), mask=mask)
    coarse = np.asarray(mask.resize((55, 63)).filter(ImageFilter.GaussianBlur(1.5)))
    logits = torch.from_numpy(coarse / 255 * 16 - 8).float()
    truth = torch.from_numpy(np.array(mask)) > 0
    plain = enlarge(logits, truth.shape)
    snapped = snap_to_edges(logits, to_tensor(picture, (63, 55)), picture)
    assert ((snapped > 0) != truth).sum() < 0.5 * ((plain > 0) != truth).sum()


def test_a_blank_estimate_stays_blank():
    picture = Image.effect_noise((300, 200), 80).convert("RGB")
    snapped = snap_to_edges(torch.full((32, 32), -4.5), to_tensor(picture, (32, 32)), picture)
    assert_close(snapped, torch.full((200, 300), -4.5))


def test_the_programs_default_dtype_changes_nothing():
    picture = Image.effect_noise((300, 200), 80).convert("RGB")
    given = torch.randn(32, 32) * 5, to_tensor(picture, (32, 32)), picture
    expected = snap_to_edges(*given)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(snap_to_edges(*given), expected)
    finally:
        torch.set_default_dtype(torch.float32)
