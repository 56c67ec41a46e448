"""Score folders of predictions against folders of true masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from cosodkit.metrics import summarize
from cosodkit.names import unknown_name
from cosodkit_models.data.folders import find_groups, pair_files
from cosodkit_models.outputs.guard import Outputs
from cosodkit_models.problems import raise_problems
from cosodkit_models.progress import progress_bar
from cosodkit_models.reports.comparison import HEADINGS, USUAL_MEASURES, Comparison, Run
from cosodkit_models.reports.reading import Pair, Scored, find_pairs, models_of, score_pairs

Folder: TypeAlias = str | Path


def evaluate(
    predictions: Folder,
    masks: Folder,
    *,
    protocol: str = "pysodmetrics",
    out: Folder | None = None,
    pictures: Folder | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Return the measures of :func:`cosodkit.metrics.summarize`, the ``protocol`` and ``model``.

    Files are matched by group and stem, and every true mask is scored at its own size. A mask with
    no prediction is an error. ``model`` is what the predictions record of the model that made
    them. ``out`` and ``pictures`` give a report, as for :func:`compare`.
    """
    if out is None and pictures is None:
        pairs = find_pairs(find_groups(masks), predictions)
        scored = _score(pairs, protocol, "evaluate", progress)
        scores, model = summarize(each.scores for each in scored), models_of(scored)
    else:
        method, data = (Path(folder).resolve().name for folder in (predictions, masks))
        shown = {} if pictures is None else {data: pictures}
        folders = {data: {method: [Path(predictions)]}}
        outputs = Outputs("evaluate", overwrite)
        comparison = _compare(
            folders, {data: masks}, out, shown, tuple(HEADINGS), protocol, outputs, progress
        )
        (run,) = comparison.runs[data][method]
        scores, model = run.scores, run.model
    return {**scores, "protocol": protocol, "model": model}


def compare(
    methods: Mapping[str, Folder | Sequence[Folder]],
    masks: Mapping[str, Folder],
    out: Folder | None = None,
    *,
    pictures: Mapping[str, Folder] | None = None,
    measures: Sequence[str] = USUAL_MEASURES,
    protocol: str = "pysodmetrics",
    overwrite: bool = False,
    progress: bool = False,
) -> Comparison:
    """Score every method on every data set, as :func:`evaluate` would.

    Args:
        methods: for each method's name, a folder for each seed. Such a folder holds a folder of
            predictions for each data set, under that set's name. With one data set, it may hold
            the predictions themselves.
        masks: for each data set's name, its true masks.
        out: a folder for the tables, the scores of each group and image, and the curves.
        pictures: for some data sets, their pictures. The report then shows the first method's
            largest wins and losses there.
        measures: the columns of the tables for people to read. JSON and CSV have them all.
        protocol: one of :data:`cosodkit.metrics.PROTOCOLS`.
        overwrite: also replace files that ``compare`` did not write, or that were edited since.
        progress: show a progress bar.
    """
    seeds = {
        method: [Path(folders)] if isinstance(folders, str | Path) else [*map(Path, folders)]
        for method, folders in methods.items()
    }
    _check_names(seeds, masks, pictures or {}, measures)
    folders = {
        data: {
            method: [_predictions_of(data, seed, alone=len(masks) == 1) for seed in seeds[method]]
            for method in seeds
        }
        for data in masks
    }
    outputs = Outputs("compare", overwrite)
    return _compare(folders, masks, out, pictures or {}, measures, protocol, outputs, progress)


def _predictions_of(data: str, seed: Path, alone: bool) -> Path:
    if (seed / data).is_dir():
        return seed / data
    if alone:
        return seed
    raise FileNotFoundError(
        f"There is no folder {seed / data}. With several data sets, a method's folder holds a "
        "folder of predictions for each, under that set's name."
    )


def _compare(
    folders: Mapping[str, Mapping[str, Sequence[Path]]],
    masks: Mapping[str, Folder],
    out: Folder | None,
    pictures: Mapping[str, Folder],
    measures: Sequence[str],
    protocol: str,
    outputs: Outputs,
    progress: bool,
) -> Comparison:
    from cosodkit_models.reports import writing  # a plain evaluate need not wait for matplotlib

    if out is not None:
        writing.check_report(Path(out), pictures, outputs)
    elif pictures:
        raise ValueError("The pictures are for a figure in the report. Give --out as well.")
    # Every file is found before any is scored, so that a missing one is reported at once.
    truths = {data: find_groups(folder) for data, folder in masks.items()}
    picture_of = {
        data: {
            mask: picture
            for group in pair_files(truths[data], folder, "picture").values()
            for mask, picture in group
        }
        for data, folder in pictures.items()
    }
    jobs = [
        (data, method, folder, find_pairs(truths[data], folder))
        for data, methods in folders.items()
        for method, seeds in methods.items()
        for folder in seeds
    ]
    runs: dict[str, dict[str, list[Run]]] = {data: {} for data in folders}
    for data, method, folder, pairs in jobs:
        scores = _score(pairs, protocol, f"{method}, {data}", progress)
        runs[data].setdefault(method, []).append(Run.of(str(folder), pairs, scores))
    comparison = Comparison(protocol, runs, measures)
    if out is not None:
        writing.write_report(comparison, Path(out), picture_of, outputs)
    return comparison


def _score(pairs: Sequence[Pair], protocol: str, title: str, progress: bool) -> list[Scored]:
    with progress_bar(progress) as bar:
        return list(bar.track(score_pairs(pairs, protocol), len(pairs), description=title))


def _check_names(
    seeds: Mapping[str, Sequence[Path]],
    masks: Mapping[str, Folder],
    pictures: Mapping[str, Folder],
    measures: Sequence[str],
) -> None:
    if not (seeds and masks and measures):
        raise ValueError("There is nothing to compare. Give a method, a data set and a measure.")
    problems = [unknown_name("measure", key, HEADINGS) for key in measures if key not in HEADINGS]
    problems += [unknown_name("data set", data, masks) for data in pictures if data not in masks]
    problems += [
        f"The name {name!r} cannot head a row or column. Give one line of printable text."
        for name in (*seeds, *masks)
        if not (name.strip() and name.isprintable())
    ]
    problems += [
        f"The data set {data!r} must be named as its folder is within each method's folder."
        for data in masks
        if Path(data).name != data
    ]
    for method, folders in seeds.items():
        if not folders:
            problems.append(f"The method {method!r} has no folder. Give one for each seed.")
        elif len({folder.resolve() for folder in folders}) < len(folders):
            problems.append(f"The method {method!r} lists a folder twice, as if it were two seeds.")
    raise_problems(problems)
