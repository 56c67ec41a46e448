"""Masks, cut-outs, a contact sheet and a table for a folder of pictures."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import cast

import torch

from cosodkit_models.data.decoding import PictureSource, UnreadableError
from cosodkit_models.data.examples import ExampleFiles, example_folders, find_examples
from cosodkit_models.data.folders import find_groups
from cosodkit_models.data.reading import read_picture
from cosodkit_models.model.network import Network
from cosodkit_models.outputs.writer import Summary, Writer
from cosodkit_models.prediction.finishing import Estimate, finish
from cosodkit_models.prediction.predictor import Predictor
from cosodkit_models.prediction.resuming import model_digest, stamp_pictures
from cosodkit_models.prediction.subgroups import Skip
from cosodkit_models.prediction.team import join_team
from cosodkit_models.progress import progress_bar, say
from cosodkit_models.threads import finishing_threads, map_ahead

_DEMO_PICTURES = Path(__file__).parents[1] / "demo_pictures"
_PICTURES_A_SHARE = 64


def predict(
    images: str | Path,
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
        images: one group, or a folder of groups.
        out: the folder for the masks.
        model: as for ``Predictor``, as are ``device``, ``backbone_weights`` and ``max_group``.
        reference: a folder of examples of the object, against which alone each picture is judged.
        cutouts: a folder for the pictures with all but the object made transparent.
        sheet: a PNG file for a contact sheet of overlays.
        table: a CSV file for how sure it is that each picture holds the object.
        alone: make each picture a group of its own.
        overwrite: also replace files that cosodkit did not write.
    """
    groups = {name: list(files.values()) for name, files in find_groups(images).items()}
    pictures = [path for group in groups.values() for path in group]
    examples = {} if reference is None else find_examples(reference, groups)
    optional = (Path(each) if each else None for each in (cutouts, sheet, table))
    writer = Writer(Path(images), pictures, Path(out), *optional)
    writer.check(
        overwrite,
        () if reference is None else example_folders(reference),
        [path for files in examples.values() for pair in files for path in pair if path],
    )
    shares = list(groups.values())
    if alone or examples:
        shares = [
            group[start : start + _PICTURES_A_SHARE]
            for group in shares
            for start in range(0, len(group), _PICTURES_A_SHARE)
        ]
    skipped: list[str] = []

    def skip(picture: PictureSource, error: UnreadableError) -> None:
        writer.discard(cast(Path, picture))
        skipped.append(str(error))

    with join_team(device) as team, progress_bar(progress and team.leads) as bar:
        predictor = Predictor(model, team.device, backbone_weights, max_group)
        settings = model_digest(predictor.network) + repr([alone, predictor.max_group]).encode()
        mine = team.share(shares)
        jobs = (
            job
            for judge, part in _judges(predictor, mine, examples)
            for job in _jobs(judge, part, alone, settings, writer, skip, partial(say, bar))
        )
        written = map_ahead(lambda job: job(), jobs, finishing_threads())
        done = list(bar.track(written, sum(map(len, mine)), description="predict"))
        done, skipped = team.gather(done), team.gather(skipped)
    if team.leads:
        writer.summarize(done)
        if skipped:
            summary = f"Wrote {len(done)} masks to {out}, and skipped {len(skipped)}:"
            raise ValueError("\n".join([summary, *sorted(skipped)]))
    return [writer.mask_path(path) for path in pictures]


def _judges(
    predictor: Predictor, groups: Sequence[list[Path]], examples: dict[str, ExampleFiles]
) -> Iterator[tuple[Predictor, list[list[Path]]]]:
    """Yield a predictor for each run of groups that have the same references, or none."""
    for files, run in groupby(groups, lambda g: examples.get(g[0].parent.name, examples.get(""))):
        yield predictor.with_reference(files), list(run)


def _jobs(
    predictor: Predictor,
    groups: list[list[Path]],
    alone: bool,
    settings: bytes,
    writer: Writer,
    skip: Skip,
    tell: Callable[[str], None],
) -> Iterator[Callable[[], Summary]]:
    """Yield the writing of each picture's files, running the network where the mask is missing."""
    references = predictor.references
    settings += references.digest if references else b""
    stamps: dict[Path, str] = {}
    for group in groups:
        stamps |= stamp_pictures(group, settings, together=not (alone or references))
    kept = {path for path, stamp in stamps.items() if writer.has_mask(path, stamp)}
    if kept:
        tell(f"Keeping {len(kept)} masks that an earlier run made.")
    for path in sorted(kept):
        yield partial(_write, writer, path, stamps[path], None)
    for estimate in predictor.estimates(groups, alone, skip, lambda path: path not in kept):
        path = cast(Path, estimate.source)
        yield partial(_write, writer, path, stamps[path], estimate)


def _write(writer: Writer, path: Path, stamp: str, estimate: Estimate | None) -> Summary:
    picture = read_picture(path) if writer.needs_pixels(path, stamp) else None
    return writer.write(path, stamp, finish(estimate, picture) if estimate else None, picture)


def demo(
    out: str | Path = "cosodkit-demo",
    *,
    backbone_weights: str | Path | None = None,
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
        progress=progress,
    )
    return sheet
