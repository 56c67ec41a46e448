"""Code from outside the package: installed plugins, and a user's own file."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from importlib.machinery import SourceFileLoader
from importlib.metadata import EntryPoint, distributions
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from traceback import extract_tb
from typing import Any, Literal, NamedTuple, TypeAlias

Ware: TypeAlias = Literal["block", "recipe"]
_GROUPS: dict[Ware, str] = {"block": "cosodkit.blocks", "recipe": "cosodkit.recipes"}


class Offer(NamedTuple):
    """A block or recipe that an installed package declares. Only :meth:`loading` imports it."""

    ware: Ware
    package: str
    entry: EntryPoint

    def __str__(self) -> str:
        return f"{self.entry.value} (from the package {self.package})"

    @contextmanager
    def loading(self) -> Iterator[Any]:
        """Yield what the entry point names. Any failure, in the body too, blames the plugin."""
        try:
            yield self.entry.load()
        except (Exception, SystemExit) as error:
            raise ValueError(
                f"Cannot load the {self.ware} {self.entry.name!r}, {self}. "
                f"{type(error).__name__}: {error}"
            ) from error

    def is_of(self, block: type) -> bool:
        """Whether the entry point names ``block``, judged by what is already imported."""
        module, _, path = (part.strip() for part in self.entry.value.partition(":"))
        with suppress(AttributeError, KeyError):
            found: object = reduce(getattr, path.split("."), sys.modules[module])
            return found is block
        return False


def offers(ware: Ware) -> dict[str, list[Offer]]:
    """Return, for each name, the installed packages' blocks or recipes of that name."""
    # Installing a package touches its folder, so a running notebook finds the new plugin.
    return _offers_on(tuple(sys.path), tuple(map(_last_change, sys.path)))[ware]


def sole_offer(ware: Ware, name: str, holder: str | None = None) -> Offer | None:
    """Return the offer of a name, if any. ``holder`` is who has it already, other than a plugin."""
    offered = offers(ware).get(name, [])
    sides = ([holder] if holder else []) + [str(offer) for offer in offered]
    if len(sides) > 1:
        raise ValueError(
            f"The {ware} name {name!r} is claimed by {' and by '.join(sides)}. "
            "Rename or uninstall one."
        )
    return offered[0] if offered else None


def _last_change(folder: str) -> int | None:
    with suppress(OSError):
        return Path(folder).stat().st_mtime_ns
    return None


@lru_cache(maxsize=1)
def _offers_on(path: tuple[str, ...], _: object) -> dict[Ware, dict[str, list[Offer]]]:
    found: dict[Ware, dict[str, list[Offer]]] = {ware: {} for ware in _GROUPS}
    for package in distributions(path=list(path)):
        # One package's unreadable metadata must not hide the others'.
        with suppress(TypeError, ValueError):
            entries = package.entry_points
            for ware, group in _GROUPS.items():
                for entry in entries.select(group=group):
                    rivals = found[ware].setdefault(entry.name, [])
                    if package.name not in [offer.package for offer in rivals]:
                        rivals.append(Offer(ware, package.name, entry))
    return found


def load_blocks(path: str | Path) -> None:
    """Run a Python file, so that the blocks that it registers can be named.

    Its folder joins the end of ``sys.path``, so it can import the modules beside it.
    """
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file of blocks {path}.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # The checksum keeps the file from shadowing a module, or another folder's file, of its name.
    name = f"{file.stem}_{zlib.crc32(bytes(file)):08x}"
    loader = SourceFileLoader(name, str(file))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        # The commands print no traceback.
        frames = [each for each in extract_tb(error.__traceback__) if each.filename == str(file)]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise ValueError(f"Cannot load {where}. {type(error).__name__}: {error}") from error
