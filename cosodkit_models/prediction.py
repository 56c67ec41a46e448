"""Masks, cut-outs, a contact sheet and a table for a folder of pictures."""

from pathlib import Path

import torch

from cosodkit_models.data.folders import find_groups
from cosodkit_models.data.reading import read_picture
from cosodkit_models.network import Network
from cosodkit_models.outputs.guard import check_outputs
from cosodkit_models.outputs.pictures import cut_out, to_grey, write_png
from cosodkit_models.outputs.sheet import contact_sheet, overlay_tile
from cosodkit_models.outputs.table import Row, presence, write_table
from cosodkit_models.predictor import Predictor
from cosodkit_models.progress import progress_bar

_DEMO_PICTURES = Path(__file__).with_name("demo_pictures")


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
    progress: bool = False,
) -> list[Path]:
    """Write an 8-bit PNG mask for each picture, in a tree that mirrors ``images``.

    Returns the masks' paths.

    Args:
        images: one group, or a folder of groups.
        model: as for ``Predictor``, as are ``device`` and ``backbone_weights``.
        cutouts: a folder for the pictures with all but the object made transparent.
        sheet: a PNG file for a contact sheet of overlays.
        table: a CSV file for how sure it is that each picture holds the object.
        alone: make each picture a group of its own.
        overwrite: also replace files that ``predict`` did not write.
    """
    groups = find_groups(images)
    pictures = [path for files in groups.values() for path in files.values()]

    def mirrored(folder: str | Path, picture: Path) -> Path:
        return Path(folder, picture.relative_to(images).with_suffix(".png"))

    if sheet and Path(sheet).suffix.lower() != ".png":
        raise ValueError(f"The sheet {sheet} would be a PNG file. Give a name that ends in .png.")
    pngs = [mirrored(folder, path) for folder in (out, cutouts) if folder for path in pictures]
    pngs += [Path(sheet)] if sheet else []
    check_outputs(Path(images), pictures, pngs, Path(table) if table else None, overwrite)

    predictor, tiles, rows = Predictor(model, device, backbone_weights), [], []
    with progress_bar(progress) as bar:
        task = bar.add_task("predict", total=len(pictures))
        for files in groups.values():
            for path, mask in zip(
                files.values(), predictor.masks(files.values(), alone), strict=True
            ):
                write_png(to_grey(mask), mirrored(out, path))
                if sheet or table:
                    name = path.relative_to(images).as_posix()
                    rows.append(Row(name, presence(mask), float((mask > 0.5).mean())))
                if cutouts or sheet:
                    picture = read_picture(path)
                if cutouts:
                    write_png(cut_out(picture, mask), mirrored(cutouts, path))
                if sheet:
                    tiles.append(overlay_tile(picture, mask, f"{rows[-1].presence:.0%}  {name}"))
                bar.advance(task)
    if sheet:
        write_png(contact_sheet(tiles), Path(sheet))
    if table:
        write_table(rows, Path(table))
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
