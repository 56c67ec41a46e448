"""Masks, cut-outs, a contact sheet and a table for a folder of pictures."""

from pathlib import Path
from typing import NamedTuple, cast

import torch
from PIL import Image

from cosodkit_models.data.decoding import UnreadableError
from cosodkit_models.data.folders import find_groups
from cosodkit_models.data.reading import read_picture
from cosodkit_models.files import printable
from cosodkit_models.network import Network
from cosodkit_models.outputs.guard import check_outputs
from cosodkit_models.outputs.pictures import cut_out, to_grey, write_png
from cosodkit_models.outputs.sheet import contact_sheet, overlay_tile, tile_side
from cosodkit_models.outputs.table import Row, presence, write_table
from cosodkit_models.predictor import Estimate, Predictor, finishing_threads
from cosodkit_models.progress import progress_bar
from cosodkit_models.team import join_team
from cosodkit_models.threads import map_ahead

_DEMO_PICTURES = Path(__file__).with_name("demo_pictures")


class _Summary(NamedTuple):
    path: Path
    row: Row | None
    tile: Image.Image | None


def predict(
    images: str | Path,
    out: str | Path,
    model: str | Path | Network = "default",
    *,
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

    Returns the masks' paths. Pictures that cannot be read are skipped, and listed in a
    ``ValueError`` once the rest are written. Under ``torchrun`` the processes share the groups.

    Args:
        images: one group, or a folder of groups.
        model: as for ``Predictor``, as are ``device``, ``backbone_weights`` and ``max_group``.
        cutouts: a folder for the pictures with all but the object made transparent.
        sheet: a PNG file for a contact sheet of overlays.
        table: a CSV file for how sure it is that each picture holds the object.
        alone: make each picture a group of its own.
        overwrite: also replace files that ``predict`` did not write.
    """
    groups = [list(files.values()) for files in find_groups(images).values()]
    pictures = [path for group in groups for path in group]

    def mirrored(folder: str | Path, picture: Path) -> Path:
        return Path(folder, picture.relative_to(images).with_suffix(".png"))

    if sheet and Path(sheet).suffix.lower() != ".png":
        raise ValueError(f"The sheet {sheet} would be a PNG file. Give a name that ends in .png.")
    pngs = [mirrored(folder, path) for folder in (out, cutouts) if folder for path in pictures]
    pngs += [Path(sheet)] if sheet else []
    check_outputs(Path(images), pictures, pngs, Path(table) if table else None, overwrite)

    def write(estimate: Estimate) -> _Summary:
        path = cast(Path, estimate.source)
        picture = read_picture(path) if cutouts or sheet else None
        mask = predictor.finish(estimate, picture)
        grey, row, tile = to_grey(mask), None, None
        write_png(grey, mirrored(out, path))
        if cutouts and picture:
            write_png(cut_out(picture, grey), mirrored(cutouts, path))
        if sheet or table:
            name = path.relative_to(images).as_posix()
            row = Row(name, presence(mask), float((mask > 0.5).mean()))
        if sheet and picture and row:
            caption = f"{row.presence:.0%}  {printable(row.picture)}"
            tile = overlay_tile(picture, grey, caption, tile_side(len(pictures)))
        return _Summary(path, row, tile)

    with join_team(device) as team, progress_bar(progress and team.leads) as bar:
        predictor = Predictor(model, team.device, backbone_weights, max_group)
        mine, skipped = team.share(groups), list[UnreadableError]()
        written = map_ahead(
            write, predictor.estimates(mine, alone, skipped.append), finishing_threads()
        )
        done = list(bar.track(written, sum(map(len, mine)), description="predict"))
        done, skipped = sorted(team.gather(done), key=lambda each: each.path), team.gather(skipped)
    if sheet and done and team.leads:
        write_png(contact_sheet([each.tile for each in done if each.tile]), Path(sheet))
    if table and team.leads:
        write_table([each.row for each in done if each.row], Path(table))
    if skipped and team.leads:
        summary = f"Wrote {len(done)} masks to {out}, and skipped {len(skipped)}:"
        raise ValueError("\n".join([summary, *sorted(map(str, skipped))]))
    return [mirrored(out, path) for path in pictures]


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
