import numpy as np
import py_sod_metrics as sod
import pytest
import torch
from PIL import Image, ImageFilter

from cosodkit.metrics import score_mask, summarize
from tests.pictures import draw


def score(prediction, truth):
    return score_mask(torch.tensor(prediction, dtype=torch.uint8), torch.tensor(truth).bool())


def noisy_pairs():
    random = np.random.default_rng(0)
    for gain, noise in [(1, 0), (1, 30), (0.3, 5), (0.02, 1), (0, 0), (-1, 20), (0.7, 90)]:
        mask = draw((0, 0, 0), random)[1]
        blurred = np.asarray(
            mask.transform(mask.size, Image.AFFINE, (1, 0, 3, 0, 1, -2)).filter(
                ImageFilter.GaussianBlur(2 if noise else 0)
            )
        )
        levels = (
            gain * blurred.astype(float) + 255 * (gain < 0) + random.normal(0, noise, blurred.shape)
        )
        yield levels.clip(0, 255).astype(np.uint8), np.asarray(mask)
    yield np.full((9, 7), 77, np.uint8), np.asarray(draw((0, 0, 0), random)[1].resize((7, 9)))
    yield random.integers(0, 256, (9, 7), dtype=np.uint8), np.full((9, 7), 255, np.uint8)


@pytest.mark.filterwarnings("ignore:This class will be removed")
@pytest.mark.parametrize("chosen", [*(slice(at, at + 1) for at in range(9)), slice(None)])
def test_equal_to_pysodmetrics(chosen):
    pairs = list(noisy_pairs())[chosen]
    theirs = {}
    for metric in (sod.Smeasure(), sod.MAE(), sod.Fmeasure(), sod.Emeasure()):
        for prediction, mask in pairs:
            metric.step(prediction, mask)
        theirs |= metric.get_results()
    expected = {"s_measure": theirs["sm"], "mae": theirs["mae"]}
    for letter in "fe":
        curve = theirs[f"{letter}m"]["curve"]
        expected |= {f"max_{letter}": curve.max(), f"mean_{letter}": curve.mean()}
    ours = summarize(score(prediction, mask > 128) for prediction, mask in pairs)
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_jaccard_thresholds_the_unstretched_map_at_a_half():
    scores = score([[128, 127, 200, 0]], [[1, 1, 0, 0]])
    assert (scores.jaccard, scores.pixel_accuracy) == (1 / 3, 1 / 2)
    assert score([[100, 0]], [[1, 0]]).jaccard == 0


def test_a_correct_nothing_here_scores_well():
    summary = summarize([score(np.arange(300).reshape(15, 20) % 3, np.zeros((15, 20)))])
    assert summary["mae"] == pytest.approx(1 / 255)
    assert summary["s_measure"] == pytest.approx(254 / 255)
    assert (summary["jaccard"], summary["empty_masks"]) == (1, 1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 5)])
@pytest.mark.parametrize("pixel", [0, -1])
def test_one_pixel_masks_at_the_edge_are_scored(shape, pixel):
    truth = np.zeros(shape)
    truth[pixel, pixel] = 1
    summary = summarize([score(truth * 255, truth)])
    assert np.isfinite(list(summary.values())).all()
    assert summary["s_measure"] == pytest.approx(1)


def test_wrong_input_is_named():
    with pytest.raises(TypeError, match=r"torch.float32.*Pass uint8"):
        score_mask(torch.rand(2, 2), torch.ones(2, 2).bool())
    with pytest.raises(ValueError, match=r"\(1, 2\) and truth \(2, 1\)"):
        score([[0, 0]], [[0], [0]])
