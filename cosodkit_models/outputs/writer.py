"""The files that ``predict`` writes for a folder of pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cosodkit_models.data.decoding import upright
from cosodkit_models.data.folders import mirrored
from cosodkit_models.outputs.confidence import area, presence
from cosodkit_models.outputs.guard import Outputs, check_apart
from cosodkit_models.outputs.pictures import Mask, cut_out, to_grey
from cosodkit_models.outputs.sheet import contact_sheet, overlay_tile, tile_side
from cosodkit_models.outputs.table import table_bytes
from cosodkit_models.stamps import Stamp

_COLUMNS = ("picture", "presence", "area")


class Summary(NamedTuple):
    """What the table and the sheet hold of one picture."""

    path: Path
    row: tuple[str, float, float] | None
    tile: Image.Image | None


@dataclass
class Writer:
    """Knows where each picture's files go, and which of them an earlier run finished."""

    names: Mapping[Path, str]
    outputs: Outputs
    out: Path
    cutouts: Path | None
    sheet: Path | None
    table: Path | None

    def check(self, given: Sequence[Path], other_inputs: Sequence[Path]) -> None:
        """Refuse outputs that would spoil anything, and note those that are there."""
        if self.sheet and self.sheet.suffix.lower() != ".png":
            raise ValueError(
                f"The sheet {self.sheet} would be a PNG file. Give a name that ends in .png."
            )
        folders = [self.out, self.cutouts] if self.cutouts else [self.out]
        pngs = [mirrored(name, folder) for name in self.names.values() for folder in folders]
        pngs += [self.sheet] if self.sheet else []
        tables = [self.table] if self.table else []
        check_apart(pngs, tables, given, [*self.names, *other_inputs])
        self.outputs.check([*pngs, *tables])

    def mask_path(self, picture: Path) -> Path:
        """Return where a picture's mask goes."""
        return mirrored(self.names[picture], self.out)

    def has_mask(self, picture: Path, inputs: str) -> bool:
        """Whether the mask that these inputs give is there already."""
        found = self.outputs.stamps.get(self.mask_path(picture), Stamp())
        return found.inputs == inputs and bool(found.source)

    def needs_pixels(self, path: Path, inputs: str) -> bool:
        """Whether something that is still to be written shows the picture itself."""
        return bool(self.sheet or self._missing_cutout(path, inputs))

    def write(
        self, path: Path, stamp: Stamp, mask: Mask | None, picture: Image.Image | None
    ) -> Summary:
        """Write what a picture lacks. No ``mask`` means that its file is there already."""
        if mask is not None:
            self.outputs.write_png(self.mask_path(path), grey := to_grey(mask), stamp)
        elif picture or self.table:
            grey = upright(self.mask_path(path))
        if picture and (cutout := self._missing_cutout(path, stamp.inputs)):
            # Cut-outs get published, so they name neither their source nor the model.
            self.outputs.write_png(cutout, cut_out(picture, grey), Stamp(inputs=stamp.inputs))
        if not (self.sheet or self.table):
            return Summary(path, None, None)
        name, levels = self.names[path], np.asarray(grey)
        sureness, tile = presence(levels), None
        if self.sheet and picture:
            side = tile_side(len(self.names))
            tile = overlay_tile(picture, grey, f"{sureness:.0%}  {name}", side)
        return Summary(path, (name, sureness, area(levels)), tile)

    def summarize(self, done: Sequence[Summary]) -> None:
        """Write the sheet and the table, unless no picture could be read."""
        ordered = sorted(done, key=lambda each: each.path)
        if self.sheet and done:
            tiles = [each.tile for each in ordered if each.tile]
            self.outputs.write_png(self.sheet, contact_sheet(tiles))
        if self.table and done:
            rows = [each.row for each in ordered if each.row]
            self.outputs.write(self.table, table_bytes(_COLUMNS, rows))

    def _missing_cutout(self, picture: Path, inputs: str) -> Path | None:
        path = self.cutouts and mirrored(self.names[picture], self.cutouts)
        wanted = Stamp(self.outputs.command, inputs)
        return path if path and self.outputs.stamps.get(path) != wanted else None
