import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from cosodkit.metrics import PROTOCOLS, mean_curves, score_mask, score_masks, summarize
from tests.pictures import draw
from tests.reference.metrics import eval_co_sod, pysodmetrics


def tensors(prediction, truth):
    return torch.tensor(prediction, dtype=torch.uint8), torch.tensor(truth).bool()


def score(prediction, truth, protocol="pysodmetrics"):
    return score_mask(*tensors(prediction, truth), protocol)


def assert_holds(ours, expected):
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-6)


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


@pytest.mark.parametrize("chosen", [*(slice(at, at + 1) for at in range(9)), slice(None)])
def test_equal_to_pysodmetrics(chosen):
    pairs = list(noisy_pairs())[chosen]
    expected, curves = pysodmetrics(pairs)
    scores = [score(prediction, mask > 128) for prediction, mask in pairs]
    assert_holds(summarize(scores), expected)
    for name, curve in mean_curves(scores).items():
        np.testing.assert_allclose(curve, curves[name], rtol=0, atol=1e-6)


def test_constant_quadrants_are_rounded_as_in_pysodmetrics():
    random = np.random.default_rng(0)
    for level in range(0, 256, 3):
        mask = np.zeros(random.integers(8, 130, 2), np.uint8)
        mask[3, :4] = mask[:4, 3] = 255
        prediction = np.full_like(mask, level)
        if level % 2:
            prediction[0, :2] = 0, 255
        expected, _ = pysodmetrics([(prediction, mask)])
        assert_holds(summarize([score(prediction, mask)]), expected)


def test_equal_to_pysodmetrics_on_small_random_maps():
    random = np.random.default_rng(0)
    for _ in range(150):
        shape = random.integers(1, 12, 2)
        levels = random.integers(0, 256, random.choice([1, 2, 5, 200]), dtype=np.uint8)
        prediction, mask = random.choice(levels, shape), random.random(shape) < random.random()
        if mask.any() and mask.size > 1:
            expected, _ = pysodmetrics([(prediction, mask * np.uint8(255))])
            finite = {key: value for key, value in expected.items() if np.isfinite(value)}
            assert_holds(summarize([score(prediction, mask)]), finite)


@pytest.mark.parametrize("kind", ["binary", "soft", "empty"])
def test_eval_co_sod_follows_its_formulas(kind):
    for prediction, mask in noisy_pairs():
        blurred = np.asarray(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(2)))
        truth = {"binary": mask // 128 * 255, "soft": blurred, "empty": mask * 0}[kind]
        given = torch.tensor(truth if kind == "soft" else truth > 127)
        ours = summarize([score_mask(torch.tensor(prediction), given, "eval-co-sod")])
        assert_holds(ours, eval_co_sod(prediction, truth))


def test_eval_co_sod_keeps_its_known_quirks():
    full = score(np.full((10, 10), 255), np.ones((10, 10)), "eval-co-sod")
    assert (full.s_measure, full.mae, len(full.f_curve)) == (0, 0, 255)
    np.testing.assert_allclose(full.e_curve, 0.25 * 100 / 99)
    dim = [[51, 0]], [[1, 0]]
    assert (score(*dim).mae, score(*dim, "eval-co-sod").mae) == pytest.approx((0, 0.4))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_many_at_once_score_exactly_as_each_alone(protocol):
    pairs = [tensors(*pair) for pair in noisy_pairs()] * 4
    together = score_masks(iter(pairs), protocol)
    for pair, scores in zip(pairs, together, strict=True):
        assert summarize([scores]) == summarize([score_mask(*pair, protocol)])


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (4, 5)])
def test_every_figure_is_finite(protocol, shape):
    places = np.arange(np.prod(shape)).reshape(shape)
    truths = [places < 0, places >= 0, places == 0, places == places.max(), places < shape[1]]
    predictions = [places * 0, places * 0 + 77, places * 0 + 255, places * 13]
    pairs = [tensors(prediction, truth) for prediction in predictions for truth in truths]
    scores = score_masks(pairs, protocol)
    assert np.isfinite(list(summarize(scores).values())).all()
    assert all(curve.isfinite().all() for curve in mean_curves(scores).values())


def test_a_very_long_map_has_the_right_centroid():
    mask = np.zeros((4, 40_000), np.uint8)
    mask[0], mask[2, :20_000] = 255, 255
    prediction = np.random.default_rng(0).integers(0, 100, mask.shape, np.uint8) + mask // 2
    assert_holds(summarize([score(prediction, mask)]), pysodmetrics([(prediction, mask)])[0])


def test_jaccard_thresholds_the_unstretched_map_at_a_half():
    scores = score([[128, 127, 200, 0]], [[1, 1, 0, 0]])
    assert (scores.jaccard, scores.pixel_accuracy) == (1 / 3, 1 / 2)
    assert score([[100, 0]], [[1, 0]]).jaccard == 0


def test_a_correct_nothing_here_scores_well():
    summary = summarize([score(np.arange(300).reshape(15, 20) % 3, np.zeros((15, 20)))])
    assert summary["mae"] == pytest.approx(1 / 255)
    assert summary["s_measure"] == pytest.approx(254 / 255)
    assert (summary["jaccard"], summary["empty_masks"]) == (1, 1)
    assert summary["adaptive_e"] == pytest.approx(300 / 299)
    assert score(np.full((15, 20), 230), np.zeros((15, 20))).adaptive_e == 0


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
    with pytest.raises(ValueError, match="Did you mean 'eval-co-sod'"):
        score([[0]], [[0]], "evalcosod")
    with pytest.raises(ValueError, match="only 0 and 1"):
        score_mask(torch.eye(2).byte(), torch.eye(2).byte(), "eval-co-sod")
    with pytest.raises(ValueError, match="mix the protocols"):
        summarize(score([[0]], [[0]], protocol) for protocol in PROTOCOLS)
