"""The limits of a recipe, past which it would exhaust the memory or the stack, or never end."""

import re
import threading
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from cosodkit_models.recipe.schema import RecipeError
from cosodkit_models.recipe.signature import BlockSignature

MOST_NESTING = 500
MOST_LINKS = 1000
"""The longest chain of ``extends``, or of aliases."""
MOST_PARAMETERS = 1_000_000_000
MOST_TENSORS = 20_000
# Each is the limit of a product of options, in those of cosodkit's own blocks that have them all.
_MOST_OF_OPTIONS = {
    ("width",): 65_536,
    ("widths",): 65_536,
    ("depth",): 1024,
    ("scale",): 128,
    ("grid",): 256,
    ("steps", "sinkhorn_steps"): 1_000_000,
}

_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MOST_NESTING}}}")


def too_deep(where: str) -> RecipeError:
    """Return the error for a value that is nested beyond the limit."""
    return RecipeError(
        f"{where} is nested too deeply. Lists, tables and dotted keys must stay under "
        f"{MOST_NESTING} levels."
    )


def check_nesting(value: Any, where: str) -> None:
    """Refuse lists and tables that are nested too deeply, or that hold themselves."""
    pending = [(value, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list | tuple):
            if depth >= MOST_NESTING:
                raise too_deep(where)
            items = value.values() if isinstance(value, dict) else value
            pending += [(item, depth + 1) for item in items]


def read_toml(text: str, where: str) -> dict[str, Any]:
    """Parse TOML that is not nested too deeply."""
    # Beforehand, since tomllib's time and memory grow as the square of a key's length.
    if _DEEP_KEY.search(text):
        raise too_deep(where)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep(where) from None
    check_nesting(table, where)
    return table


def check_options(signature: BlockSignature, arguments: Mapping[str, Any], where: str) -> None:
    """Refuse absurd sizes and counts for one of cosodkit's own blocks."""
    if not signature.block.__module__.startswith("cosodkit."):
        return
    for names, most in _MOST_OF_OPTIONS.items():
        if not signature.options.keys() >= set(names):
            continue
        product = 1
        for name in names:
            product *= _largest_integer(arguments.get(name, signature.options[name].default))
        if product > most:
            raise RecipeError(
                f"{where}: {' times '.join(names)} is {product:,}, and the limit is {most:,}."
            )


def asks_for_more(signature: BlockSignature, arguments: Mapping[str, Any]) -> bool:
    """Whether any integer among a block's arguments is above its default."""
    return any(
        _largest_integer(value) > _largest_integer(signature.options[name].default)
        for name, value in arguments.items()
    )


def check_parameters(create: Callable[[], nn.Module], so_far: int) -> None:
    """Refuse a block that would bring ``so_far`` parameters over the limit, and allocate none."""
    thread, parameters, tensors = threading.get_ident(), so_far, 0

    # Counting as they are made also stops a constructor that would never return.
    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal parameters, tensors
        if threading.get_ident() == thread and not nn.parameter.is_lazy(parameter):
            parameters, tensors = parameters + parameter.numel(), tensors + 1
            if parameters > MOST_PARAMETERS or tensors > MOST_TENSORS:
                raise OverflowError

    # Any other fault either comes again in the real constructor, or is the meta device's alone.
    with (
        register_module_parameter_registration_hook(count),
        torch.random.fork_rng(devices=[]),
        torch.device("meta"),
        suppress(Exception),
    ):
        create()
    if parameters > MOST_PARAMETERS or tensors > MOST_TENSORS:
        raise ValueError(
            f"The block is too large. The limits are {MOST_PARAMETERS:,} parameters in all steps "
            f"and losses, and {MOST_TENSORS:,} tensors in one. Lower its width or depth."
        )


def _largest_integer(value: Any) -> int:
    items = value if isinstance(value, list | tuple) else [value]
    return max((item for item in items if type(item) is int), default=0)
