"""The files that ``predict`` writes for a folder of pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cosodkit_models.data.decoding import upright
from cosodkit_models.data.folders import mirrored
from cosodkit_models.outputs.confidence import area, presence
from cosodkit_models.outputs.guard import check_outputs
from cosodkit_models.outputs.pictures import Mask, cut_out, to_grey, write_png
from cosodkit_models.outputs.sheet import contact_sheet, overlay_tile, tile_side
from cosodkit_models.outputs.table import table_document, write_table

_COLUMNS = ("picture", "presence", "area")


class Summary(NamedTuple):
    """What the table and the sheet hold of one picture."""

    path: Path
    row: tuple[str, float, float] | None
    tile: Image.Image | None


@dataclass
class Writer:
    """Knows where each picture's files go, and which of them an earlier run finished."""

    images: Path
    pictures: Sequence[Path]
    out: Path
    cutouts: Path | None
    sheet: Path | None
    table: Path | None
    _found: dict[Path, str] = field(default_factory=dict, init=False)

    def check(
        self, overwrite: bool, other_folders: Sequence[Path], other_inputs: Sequence[Path]
    ) -> None:
        """Refuse outputs that would spoil anything, and note those that are there."""
        if self.sheet and self.sheet.suffix.lower() != ".png":
            raise ValueError(
                f"The sheet {self.sheet} would be a PNG file. Give a name that ends in .png."
            )
        pngs = [path for picture in self.pictures for path in self._files(picture)]
        self._found = check_outputs(
            [self.images, *other_folders],
            [*self.pictures, *other_inputs],
            [*pngs, self.sheet] if self.sheet else pngs,
            [table_document(self.table, _COLUMNS)] if self.table else [],
            overwrite,
        )

    def mask_path(self, picture: Path) -> Path:
        """Return where a picture's mask goes."""
        return mirrored(picture, self.images, self.out)

    def has_mask(self, picture: Path, stamp: str) -> bool:
        """Whether the mask that this stamp stands for is there already."""
        return self._found.get(self.mask_path(picture)) == stamp

    def needs_pixels(self, path: Path, stamp: str) -> bool:
        """Whether something that is still to be written shows the picture itself."""
        return bool(self.sheet or self._missing_cutout(path, stamp))

    def write(
        self, path: Path, stamp: str, mask: Mask | None, picture: Image.Image | None
    ) -> Summary:
        """Write what a picture lacks. No ``mask`` means that its file is there already."""
        if mask is not None:
            write_png(grey := to_grey(mask), self.mask_path(path), stamp)
        elif picture or self.table:
            grey = upright(self.mask_path(path))
        if picture and (cutout := self._missing_cutout(path, stamp)):
            write_png(cut_out(picture, grey), cutout, stamp)
        if not (self.sheet or self.table):
            return Summary(path, None, None)
        name, levels = path.relative_to(self.images).as_posix(), np.asarray(grey)
        sureness, tile = presence(levels), None
        if self.sheet and picture:
            side = tile_side(len(self.pictures))
            tile = overlay_tile(picture, grey, f"{sureness:.0%}  {name}", side)
        return Summary(path, (name, sureness, area(levels)), tile)

    def discard(self, picture: Path) -> None:
        """Delete what was made from an earlier version of a picture that now cannot be read."""
        for path in self._found.keys() & self._files(picture):
            path.unlink(missing_ok=True)

    def summarize(self, done: Sequence[Summary]) -> None:
        """Write the sheet and the table."""
        ordered = sorted(done, key=lambda each: each.path)
        if self.sheet and done:
            write_png(contact_sheet([each.tile for each in ordered if each.tile]), self.sheet)
        if self.table:
            write_table(_COLUMNS, [each.row for each in ordered if each.row], self.table)

    def _missing_cutout(self, picture: Path, stamp: str) -> Path | None:
        path = self.cutouts and mirrored(picture, self.images, self.cutouts)
        return path if path and self._found.get(path) != stamp else None

    def _files(self, picture: Path) -> list[Path]:
        folders = [self.out, self.cutouts] if self.cutouts else [self.out]
        return [mirrored(picture, self.images, folder) for folder in folders]
