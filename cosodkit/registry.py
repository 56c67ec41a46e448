"""Register, list and create blocks by name."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from torch import nn

from cosodkit.names import unknown_name

_Block = TypeVar("_Block", bound=type[nn.Module])
_BLOCKS: dict[str, type[nn.Module]] = {}


def register_module(name: str) -> Callable[[_Block], _Block]:
    """Return a class decorator that offers a module to :func:`create_module` and to recipes."""
    if not isinstance(name, str):
        raise TypeError(f'register_module got {name!r}. Give it a name: @register_module("name").')

    def register(block: _Block) -> _Block:
        if not (isinstance(block, type) and issubclass(block, nn.Module)):
            raise TypeError(f"Cannot register {block!r}: a block is a subclass of torch.nn.Module.")
        # The same class may be defined again, as when a notebook cell is rerun.
        if name in _BLOCKS and _origin(_BLOCKS[name]) != _origin(block):
            raise ValueError(
                f"Cannot register {_origin(block)} as {name!r}: {_origin(_BLOCKS[name])} has "
                "that name. Choose another."
            )
        _BLOCKS[name] = block
        return block

    return register


def list_modules(pattern: str = "*") -> list[str]:
    """Return the sorted names of the registered blocks that match a wildcard pattern."""
    return sorted(name for name in _BLOCKS if fnmatchcase(name, pattern))


def module_class(name: str) -> type[nn.Module]:
    """Return the class registered as ``name``."""
    if name not in _BLOCKS:
        raise ValueError(unknown_name("block", name, _BLOCKS))
    return _BLOCKS[name]


def create_module(name: str, /, **arguments: Any) -> nn.Module:
    """Build the block registered as ``name`` from its constructor's arguments."""
    return module_class(name)(**arguments)


def _origin(block: type) -> str:
    return f"{block.__module__}.{block.__qualname__}"
