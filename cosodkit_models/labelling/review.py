"""A table and pages of overlays, the most doubtful mask first."""

import math
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cosodkit_models.data.reading import read_thumbnail
from cosodkit_models.labelling.collection import Collection, Label
from cosodkit_models.outputs.confidence import area, doubt, presence
from cosodkit_models.outputs.guard import check_outputs
from cosodkit_models.outputs.pictures import read_stamp, write_png
from cosodkit_models.outputs.sheet import contact_sheet, overlay_tile, tile_side
from cosodkit_models.outputs.table import table_document, write_table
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
    images: str | Path,
    masks: str | Path,
    out: str | Path,
    *,
    corrections: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> list[Reviewed]:
    """Write ``review.csv`` and ``page-0001.png`` onward to ``out``, and return the table's rows.

    Args:
        images: one group, or a folder of groups.
        masks: what ``predict`` wrote for them.
        out: the folder for the table and the pages.
        corrections: true masks for any of the pictures, which then have no doubt.
        overwrite: also replace files that cosodkit did not write.
    """
    collection, table = Collection(images, masks, corrections), Path(out, "review.csv")
    count, threads = len(collection.labels), reading_threads()
    pages = [Path(out, f"page-{at + 1:04}.png") for at in range(math.ceil(count / _TILES_A_PAGE))]
    documents = [table_document(table, Reviewed._fields)]
    check_outputs(collection.folders, collection.files, pages, documents, overwrite)
    with progress_bar(progress) as bar:
        judged = bar.track(map_ahead(_judge, collection.labels, threads), count, description="rank")
        ranked = sorted(judged, key=lambda pair: -pair[1].doubt)
        tiles = map_ahead(lambda pair: _tile(*pair), ranked, threads)
        for page in bar.track(pages, description="pages"):
            write_png(contact_sheet(list(islice(tiles, _TILES_A_PAGE))), page)
    rows = [row._replace(page=at // _TILES_A_PAGE + 1) for at, (_, row) in enumerate(ranked)]
    write_table(Reviewed._fields, rows, table)
    for page in set(Path(out).glob("page-[0-9][0-9][0-9][0-9].png")).difference(pages):
        if read_stamp(page) is not None:  # left by a review of more pictures
            page.unlink()
    return rows


def _judge(label: Label) -> tuple[Label, Reviewed]:
    levels = label.levels()
    unsure = 0.0 if label.corrected else doubt(levels)
    return label, Reviewed(label.name, unsure, presence(levels), area(levels), 0)


def _tile(label: Label, row: Reviewed) -> Image.Image:
    side = tile_side(_TILES_A_PAGE)
    picture, grey = read_thumbnail(label.picture, side), Image.fromarray(label.levels())
    return overlay_tile(picture, grey, f"{row.doubt:.2f}  {row.picture}", side)
