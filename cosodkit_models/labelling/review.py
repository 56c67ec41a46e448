"""A table and pages of overlays, the most doubtful mask first."""

import math
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cosodkit_models.data.decoding import UnreadableError
from cosodkit_models.data.folders import ImagesSource
from cosodkit_models.data.reading import read_thumbnail
from cosodkit_models.labelling.collection import Collection, Label
from cosodkit_models.labelling.corrections import IfUnclear
from cosodkit_models.outputs.confidence import area, doubt, presence
from cosodkit_models.outputs.guard import Outputs, check_apart
from cosodkit_models.outputs.sheet import contact_sheet, overlay_tile, tile_side
from cosodkit_models.outputs.table import table_bytes
from cosodkit_models.problems import raise_skipped
from cosodkit_models.progress import progress_bar
from cosodkit_models.threads import map_ahead, reading_threads

_TILES_A_PAGE = 24


class Reviewed(NamedTuple):
    """A row of the review's table."""

    picture: str
    doubt: float
    presence: float
    area: float
    page: int


def review(
    images: ImagesSource,
    masks: str | Path,
    out: str | Path,
    *,
    corrections: str | Path | None = None,
    if_unclear: IfUnclear = "skip",
    overwrite: bool = False,
    progress: bool = False,
) -> list[Reviewed]:
    """Write ``review.csv`` and ``page-0001.png`` onward to ``out``, and return the table's rows.

    Pictures are skipped and listed as by ``export``.

    Args:
        images: as for ``predict``.
        masks: what ``predict`` wrote for them.
        out: the folder for the table and the pages.
        corrections: true masks for any of the pictures, which then have no doubt.
        if_unclear: as for ``export``.
        overwrite: also replace files that ``review`` did not write, or that were edited since.
    """
    collection = Collection(images, masks, corrections, if_unclear)
    outputs, table = Outputs("review", overwrite), Path(out, "review.csv")
    count, threads = len(collection.labels), reading_threads()
    pages = [Path(out, f"page-{at + 1:04}.png") for at in range(math.ceil(count / _TILES_A_PAGE))]
    check_apart(pages, [table], collection.given, collection.files)
    outputs.check([*pages, table])
    rows: list[Reviewed] = []
    with progress_bar(progress) as bar:
        judged = map_ahead(partial(_judge, collection), collection.labels, threads)
        found = filter(None, bar.track(judged, count, description="rank"))
        ranked = sorted(found, key=lambda pair: -pair[1].doubt)
        drawn = map_ahead(lambda pair: _draw(collection, *pair), ranked, threads)
        shown = filter(None, bar.track(drawn, len(ranked), description="pages"))
        for number, page in enumerate(pages, 1):
            if on_page := list(islice(shown, _TILES_A_PAGE)):
                outputs.write_png(page, contact_sheet([tile for _, tile in on_page]))
                rows += [row._replace(page=number) for row, _ in on_page]
        next(shown, None)  # lets the bar and the threads end
    if rows:
        outputs.write(table, table_bytes(Reviewed._fields, rows))
        earlier = set(Path(out).glob("page-[0-9][0-9][0-9][0-9].png"))
        outputs.remove(earlier.difference(pages[: rows[-1].page]))  # of a review of more pictures
    raise_skipped(f"Reviewed {len(rows)} pictures in {out}", collection.problems())
    return rows


def _judge(collection: Collection, label: Label) -> tuple[Label, Reviewed] | None:
    if (levels := collection.levels(label)) is None:
        return None
    unsure = 0.0 if label.corrected else doubt(levels)
    return label, Reviewed(label.name, unsure, presence(levels), area(levels), 0)


def _draw(
    collection: Collection, label: Label, row: Reviewed
) -> tuple[Reviewed, Image.Image] | None:
    side = tile_side(_TILES_A_PAGE)
    if (levels := collection.levels(label)) is None:
        return None
    try:
        picture = read_thumbnail(label.picture, side)
    except UnreadableError as error:
        collection.skipped[label.picture] = str(error)
        return None
    caption = f"{row.doubt:.2f}  {row.picture}"
    return row, overlay_tile(picture, Image.fromarray(levels), caption, side)
