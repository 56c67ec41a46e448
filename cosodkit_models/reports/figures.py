"""Precision-recall and F-measure curves, and the pictures of a method's wins and losses."""

import io
from collections.abc import Mapping
from itertools import cycle, product
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from cosodkit_models.data.masks import Predictions, read_mask
from cosodkit_models.data.reading import read_picture
from cosodkit_models.reports.comparison import Comparison, Run

_EXAMPLES = 4
_THUMBNAIL = 320
# Names are drawn as typed, dollar signs included. Publishers refuse the default Type 3 fonts.
_style = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42})


@_style
def curves_figure(comparison: Comparison) -> Figure:
    """Draw each data set's PR curve above its F-measure curve, averaged over images and seeds."""
    figure = Figure((3.6 * len(comparison.runs) + 1.6, 6.4), layout="constrained")
    columns = figure.subplots(2, len(comparison.runs), squeeze=False).T
    for (above, below), (data, methods) in zip(columns, comparison.runs.items(), strict=True):
        looks = cycle(product(["-", "--", ":", "-."], [f"C{index}" for index in range(10)]))
        for runs, (dashes, color) in zip(methods.values(), looks, strict=False):
            precision, recall, f = (
                np.mean([run.curves[name].numpy() for run in runs], 0)
                for name in ("precision", "recall", "f")
            )
            # Where nothing is marked, precision is 0 by convention only.
            above.plot(recall[recall > 0], precision[recall > 0], linestyle=dashes, color=color)
            below.plot(np.linspace(0, 255, len(f)), f, linestyle=dashes, color=color)
        above.set(title=data, xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
        below.set(xlabel="Threshold", ylabel="F-measure", xlim=(0, 255), ylim=(0, 1.01))
        for axes in (above, below):
            axes.grid(alpha=0.3)
    figure.legend(columns[0][0].lines, comparison.methods, loc="outside right upper")
    figure.supxlabel(f"Protocol: {comparison.protocol}", fontsize="small")
    return figure


@_style
def examples_figure(comparison: Comparison, data: str, pictures: Mapping[Path, Path]) -> Figure:
    """Draw picture, truth and methods where the first method most leads and trails in S-measure.

    Each method's first seed is shown. ``pictures`` gives the picture of each true mask.
    """
    runs = {method: seeds[0] for method, seeds in comparison.runs[data].items()}
    first, *others = runs.values()
    readers = [Predictions(pair.prediction for pair in run.pairs) for run in runs.values()]
    chosen = _largest_margins(first, others)
    figure = Figure((1.8 * (len(runs) + 2), 1.7 * len(chosen) + 0.9), layout="constrained")
    rows = figure.subplots(len(chosen), len(runs) + 2, squeeze=False)
    for row, (index, margin) in zip(rows, chosen, strict=True):
        pair = first.pairs[index]
        truth = Image.fromarray(read_mask(pair.mask).numpy()).convert("L")
        size = truth.height, truth.width
        truth.thumbnail((_THUMBNAIL, _THUMBNAIL))
        tiles = [
            (read_picture(pictures[pair.mask]).resize(truth.size), _shortened(pair.name)),
            (truth, f"margin {margin:+.3f}" if others else ""),
            *(
                (
                    _thumbnail(reader.read(run.pairs[index].prediction, size)[0], truth.size),
                    f"S {run.images[index]['s_measure']:.3f}",
                )
                for run, reader in zip(runs.values(), readers, strict=True)
            ),
        ]
        for axes, (tile, caption) in zip(row, tiles, strict=True):
            axes.imshow(tile, cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(caption, fontsize="x-small")
    for axes, title in zip(rows[0], ["Picture", "Truth", *runs], strict=True):
        axes.set_title(title, fontsize="medium")
    subject = "largest wins and losses" if others else "best and worst images"
    figure.suptitle(f"{comparison.methods[0]} on {data}:\n{subject}")
    figure.supxlabel(f"Protocol: {comparison.protocol}", fontsize="small")
    return figure


@_style
def render(figure: Figure, kind: str) -> bytes:
    """Return a figure as the bytes of a ``kind`` of file, such as pdf."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=150)
    return file.getvalue()


def _thumbnail(levels: Tensor, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(levels.numpy()).resize(size, Image.Resampling.BILINEAR)


def _largest_margins(first: Run, others: list[Run]) -> list[tuple[int, float]]:
    """Return images' indices with the first run's lead over the best other, largest first."""
    margins = [
        scores["s_measure"] - max((run.images[index]["s_measure"] for run in others), default=0)
        for index, scores in enumerate(first.images)
    ]
    ranked = sorted(enumerate(margins), key=lambda entry: -entry[1])
    return ranked[:_EXAMPLES] + ranked[_EXAMPLES:][-_EXAMPLES:]


def _shortened(name: str) -> str:
    printable = name.encode(errors="replace").decode()
    return printable if len(printable) <= 32 else f"{printable[:15]}…{printable[-16:]}"
