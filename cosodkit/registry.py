"""Register, list and create blocks by name."""

import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args

from torch import nn

from cosodkit.names import unknown_name
from cosodkit.plugins import Offer, offers, sole_offer

Kind: TypeAlias = Literal["consensus", "decoding", "loss", "other"]
_Block = TypeVar("_Block", bound=type[nn.Module])


class Registration(NamedTuple):
    """A block's class, and what ``cosodkit list`` says of it."""

    block: type[nn.Module]
    kind: Kind
    paper: str


_BLOCKS: dict[str, Registration] = {}


def register_module(name: str, kind: Kind = "other", paper: str = "") -> Callable[[_Block], _Block]:
    """Return a class decorator that offers a module to :func:`create_module` and to recipes."""
    if not isinstance(name, str):
        raise TypeError(f'register_module got {name!r}. Give it a name: @register_module("name").')
    if kind not in get_args(Kind):
        raise ValueError(unknown_name("kind", kind, get_args(Kind)))

    def register(block: _Block) -> _Block:
        if not (isinstance(block, type) and issubclass(block, nn.Module)):
            raise TypeError(f"Cannot register {block!r}: a block is a subclass of torch.nn.Module.")
        if name in _BLOCKS and not _is_defined_again(holder := _BLOCKS[name].block, block):
            raise ValueError(
                f"Cannot register {_origin(block)} as {name!r}: {_origin(holder)} has that name. "
                "Choose another."
            )
        _BLOCKS[name] = Registration(block, kind, paper)
        return block

    return register


def list_modules(pattern: str = "*") -> list[str]:
    """Return the sorted names of the blocks that match a wildcard pattern. No plugin is loaded."""
    return sorted(name for name in {*_BLOCKS, *offers("block")} if fnmatchcase(name, pattern))


def is_loaded(name: str) -> bool:
    """Whether :func:`registration` can answer without importing a plugin."""
    return name in _BLOCKS


def registration(name: str) -> Registration:
    """Return the block called ``name``, loading its plugin if need be."""
    held = name in _BLOCKS and not _is_offered(name)
    offer = sole_offer("block", name, _origin(_BLOCKS[name].block) if held else None)
    if name not in _BLOCKS:
        if offer is None:
            raise ValueError(
                f"{unknown_name('block', name, list_modules())}\nA block of your own needs its "
                "plugin installed, or its file given with --blocks."
            )
        _load(name, offer)
    return _BLOCKS[name]


def module_class(name: str) -> type[nn.Module]:
    """Return the class registered as ``name``."""
    return registration(name).block


def create_module(name: str, /, **arguments: Any) -> nn.Module:
    """Build the block registered as ``name`` from its constructor's arguments."""
    return module_class(name)(**arguments)


def _load(name: str, offer: Offer) -> None:
    before = set(_BLOCKS)
    try:
        with offer.loading() as block:
            # The class may have registered itself, to give its kind and paper.
            if name not in _BLOCKS or _BLOCKS[name].block is not block:
                register_module(name)(block)
    except ValueError:
        # What a half-run import registered would seem to clash with its own entry points.
        for other in _BLOCKS.keys() - before:
            if not _is_offered(other):
                del _BLOCKS[other]
        raise


def _is_offered(name: str) -> bool:
    """Whether the block registered as ``name`` is one that a plugin offers under that name."""
    return any(offer.is_of(_BLOCKS[name].block) for offer in offers("block").get(name, []))


def _is_defined_again(old: type, new: type) -> bool:
    """A notebook cell may be rerun, and a file both imported and given to ``load_blocks``."""
    files = [getattr(sys.modules.get(each.__module__), "__file__", None) for each in (old, new)]
    same_file = all(files) and len({Path(str(file)).resolve() for file in files}) == 1
    return old.__qualname__ == new.__qualname__ and (old.__module__ == new.__module__ or same_file)


def _origin(block: type) -> str:
    return f"{block.__module__}.{block.__qualname__}"
