"""The measures of the two protocols, pixel by pixel: PySODMetrics itself, and plain formulas."""

import warnings

import numpy as np
import py_sod_metrics as sod
import torch


def pysodmetrics(pairs):
    """Return the scores of 8-bit (prediction, mask) arrays, and their mean curves, low to high."""
    with warnings.catch_warnings(action="ignore"):
        metrics = [sod.Smeasure(), sod.MAE(), sod.Fmeasure(), sod.Emeasure()]
        for prediction, mask in pairs:
            for metric in metrics:
                metric.step(prediction, mask)
    results = {key: value for metric in metrics for key, value in metric.get_results().items()}
    scores = {"s_measure": results["sm"], "mae": results["mae"]}
    curves = {"precision": results["pr"]["p"][::-1], "recall": results["pr"]["r"][::-1]}
    for name in "fe":
        curves[name] = curve = results[f"{name}m"]["curve"][::-1]
        scores |= {f"max_{name}": curve.max(), f"mean_{name}": curve.mean()}
        scores[f"adaptive_{name}"] = results[f"{name}m"]["adp"]
    return scores, curves


def eval_co_sod(prediction, mask):
    """Return the scores of one 8-bit pair, by that tool's conventions."""
    raw, truth = torch.tensor(prediction) / 255, mask / 255
    stretched = (raw - raw.min()) / (raw.max() - raw.min() + 1e-20)
    f, e = [], []
    for threshold in torch.linspace(0, 1, 255):
        marked = (stretched >= threshold).double().numpy()
        found = (marked * truth).sum()
        precision, recall = (found / marked.sum(), found / truth.sum()) if found else (0, 0)
        f.append(1.3 * precision * recall / (0.3 * precision + recall) if found else 0)
        a, b = marked - marked.mean(), truth - truth.mean()
        e.append(((2 * a * b / (a * a + b * b + 1e-20) + 1) ** 2).sum() / 4 / (truth.size - 1))
    return {
        "s_measure": _structure(stretched.double().numpy(), truth >= 0.5),
        "mae": np.abs(prediction / 255 - truth).mean(),
        **{"max_f": max(f), "mean_f": np.mean(f), "max_e": max(e), "mean_e": np.mean(e)},
    }


def _structure(values, truth):
    if truth.all() or not truth.any():
        return 1 - np.abs(values - truth).mean()
    measure = sod.Smeasure()
    row, column = np.argwhere(truth).mean(0).round().astype(int)
    regions = [
        measure.ssim(values[rows, columns], truth[rows, columns]) * truth[rows, columns].size
        for rows in (slice(row), slice(row, None))
        for columns in (slice(column), slice(column, None))
    ]
    return max(0, (measure.object(values, truth) + sum(regions) / truth.size) / 2)
