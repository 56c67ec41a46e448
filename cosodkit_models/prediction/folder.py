"""Masks, cut-outs, a contact sheet and a table for a folder of pictures."""

import logging
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import cast

import torch
from rich.progress import Progress

from cosodkit_models.data.decoding import UnreadableError
from cosodkit_models.data.examples import ExampleFiles, example_folders, find_examples
from cosodkit_models.data.folders import ImagesSource, find_groups, given_paths, relative_names
from cosodkit_models.data.reading import fingerprint, read_picture
from cosodkit_models.files import printable
from cosodkit_models.model.network import Network
from cosodkit_models.outputs.guard import Outputs
from cosodkit_models.outputs.writer import Summary, Writer
from cosodkit_models.prediction.finishing import Estimate, finish
from cosodkit_models.prediction.predictor import Predictor
from cosodkit_models.prediction.resuming import (
    file_digests,
    hash_inputs,
    identify_model,
)
from cosodkit_models.prediction.team import join_team
from cosodkit_models.problems import raise_skipped
from cosodkit_models.progress import progress_bar, say
from cosodkit_models.stamps import Stamp
from cosodkit_models.threads import finishing_threads, map_ahead

_DEMO_PICTURES = Path(__file__).parents[1] / "demo_pictures"
_PICTURES_A_SHARE = 64


def predict(
    images: ImagesSource,
    out: str | Path,
    model: str | Path | Network = "default",
    *,
    reference: str | Path | None = None,
    cutouts: str | Path | None = None,
    sheet: str | Path | None = None,
    table: str | Path | None = None,
    alone: bool = False,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    backbone_weights: str | Path | None = None,
    max_group: int | None = None,
    progress: bool = False,
) -> list[Path]:
    """Write an 8-bit PNG mask for each picture, in a tree that mirrors ``images``.

    Returns the masks' paths. A mask that is there already is kept, if the same model, settings
    and pictures made it. Pictures that cannot be read are skipped, and listed in a ``ValueError``
    once the rest are written. Under ``torchrun`` the processes share the work.

    Args:
        images: a folder that is one group, a folder of groups, or a list of either's entries.
        out: the folder for the masks.
        model: as for ``Predictor``, as are ``device``, ``backbone_weights`` and ``max_group``.
        reference: a folder of examples of the object, against which alone each picture is judged.
            A group that has none there is predicted as a group.
        cutouts: a folder for the pictures with all but the object made transparent.
        sheet: a PNG file for a contact sheet of overlays.
        table: a CSV file for how sure it is that each picture holds the object.
        alone: make each picture a group of its own.
        overwrite: also replace files that ``predict`` did not write, or that were edited since.
    """
    given = given_paths(images)
    groups = find_groups(given)
    examples = {} if reference is None else find_examples(reference, groups)
    if alone and examples:
        raise ValueError("A picture cannot be judged both alone and against references.")
    optional = (Path(each) if each else None for each in (cutouts, sheet, table))
    writer = Writer(relative_names(groups), Outputs("predict", overwrite), Path(out), *optional)
    writer.check(
        [*given, *(() if reference is None else example_folders(reference))],
        [path for files in examples.values() for pair in files for path in pair if path],
    )
    shares: list[list[Path]] = []
    examples_of: dict[Path, ExampleFiles | None] = {}
    for name, files in groups.items():
        group, own = list(files.values()), examples.get(name, examples.get(""))
        if examples and not own:
            logging.getLogger("cosodkit").warning(
                "%s has no references, so its masks show what its pictures share.", printable(name)
            )
        size = _PICTURES_A_SHARE if alone or own else len(group)
        shares += [group[start : start + size] for start in range(0, len(group), size)]
        examples_of |= dict.fromkeys(group, own)

    skipped: list[str] = []
    with join_team(device) as team, progress_bar(progress and team.leads) as bar:
        predictor = Predictor(model, team.device, backbone_weights, max_group)
        named, digest = identify_model(model, predictor.network)
        settings = digest + repr([alone, predictor.max_group]).encode()
        mine = team.share(shares)
        jobs = (
            job
            for own, part in groupby(mine, lambda group: examples_of[group[0]])
            for job in _jobs(
                predictor.with_reference(own),
                list(part),
                alone,
                settings,
                named,
                writer,
                skipped,
                bar,
            )
        )
        written = map_ahead(lambda job: _write(writer, skipped, *job), jobs, finishing_threads())
        done = list(filter(None, bar.track(written, sum(map(len, mine)), description="predict")))
        done, skipped = team.gather(done), team.gather(skipped)
    if team.leads:
        writer.summarize(done)
        raise_skipped(f"Wrote {len(done)} masks to {out}", sorted(skipped))
    return [writer.mask_path(path) for path in writer.names]


def _jobs(
    predictor: Predictor,
    groups: list[list[Path]],
    alone: bool,
    settings: bytes,
    model: str,
    writer: Writer,
    skipped: list[str],
    bar: Progress,
) -> Iterator[tuple[Path, Stamp, Estimate | None]]:
    """Yield each picture with its stamp, and with the network's answer if its mask is missing."""
    references, size = predictor.references, predictor.network.backbone.input_size
    settings += references.digest if references else b""
    digests: dict[Path, bytes] = {}
    inputs: dict[Path, str] = {}
    for group in groups:
        digests |= (own := file_digests(group))
        inputs |= hash_inputs(own, settings, together=not (alone or references))
    kept = {path for path in inputs if writer.has_mask(path, inputs[path])}
    if kept:
        say(bar, f"Keeping {len(kept)} masks that an earlier run made.")
    for path in sorted(kept):
        yield path, Stamp(inputs=inputs[path]), None
    for estimate in predictor.estimates(groups, alone, skipped, lambda path: path not in kept):
        path = cast(Path, estimate.source)
        source = fingerprint(digests[path], estimate.digest, size)
        yield path, Stamp(inputs=inputs[path], source=source, model=model), estimate


def _write(
    writer: Writer, skipped: list[str], path: Path, stamp: Stamp, estimate: Estimate | None
) -> Summary | None:
    try:
        picture = read_picture(path) if writer.needs_pixels(path, stamp.inputs) else None
        return writer.write(path, stamp, finish(estimate, picture) if estimate else None, picture)
    except UnreadableError as error:  # it went away after the network saw it
        skipped.append(str(error))
        return None


def demo(
    out: str | Path = "cosodkit-demo",
    *,
    backbone_weights: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Run the default model on a bundled group, write every output, and return the sheet's path."""
    sheet = Path(out, "sheet.png")
    predict(
        _DEMO_PICTURES,
        Path(out, "masks"),
        cutouts=Path(out, "cutouts"),
        sheet=sheet,
        table=Path(out, "presence.csv"),
        backbone_weights=backbone_weights,
        overwrite=overwrite,
        progress=progress,
    )
    return sheet
