"""Code from outside the package: installed plugins, and a user's own file."""

import sys
import zlib
from contextlib import suppress
from functools import cache, reduce
from importlib.machinery import SourceFileLoader
from importlib.metadata import EntryPoint, distributions
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any, NamedTuple

_GROUP = "cosodkit.blocks"


class Offer(NamedTuple):
    """A block that an installed package declares. Nothing is imported until :meth:`load`."""

    package: str
    entry: EntryPoint

    def __str__(self) -> str:
        return f"{self.entry.value} (from the package {self.package})"

    def load(self) -> Any:
        """Import what the entry point names."""
        return self.entry.load()

    def is_of(self, block: type) -> bool:
        """Whether the entry point names ``block``, judged by what is already imported."""
        module, _, path = (part.strip() for part in self.entry.value.partition(":"))
        with suppress(AttributeError, KeyError):
            found: object = reduce(getattr, path.split("."), sys.modules[module])
            return found is block
        return False


def offers() -> dict[str, list[Offer]]:
    """Return, for each name, the installed packages' blocks of that name."""
    return _offers_on(tuple(sys.path))


@cache
def _offers_on(path: tuple[str, ...]) -> dict[str, list[Offer]]:
    found: dict[str, list[Offer]] = {}
    for package in distributions(path=list(path)):
        # One package's unreadable metadata must not hide the others'.
        with suppress(TypeError, ValueError):
            for entry in package.entry_points.select(group=_GROUP):
                rivals = found.setdefault(entry.name, [])
                if package.name not in [offer.package for offer in rivals]:
                    rivals.append(Offer(package.name, entry))
    return found


def load_blocks(path: str | Path) -> None:
    """Run a Python file, so that the blocks that it registers can be named."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file of blocks {path}.")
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
        raise ValueError(f"Cannot load {path}. {type(error).__name__}: {error}") from error
