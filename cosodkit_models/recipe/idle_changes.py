"""Refusing changes to a recipe that are valid but would do nothing."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from cosodkit_models.recipe.editing import Table
from cosodkit_models.recipe.schema import Recipe, RecipeError

_USED_BY: dict[str, dict[str, tuple[str, ...]]] = {
    "optimizer": {"betas": ("adam", "adamw", "muon"), "momentum": ("sgd", "muon")},
    "schedule": {"every": ("step",), "factor": ("step",)},
}


def refuse_misspelt_steps(layers: Sequence[Table]) -> None:
    """``matchd = "c5"`` would define a step that nothing reads, and leave ``matched`` as it was."""
    read = {text.partition(".")[0] for text in _strings(layers)}
    inherited: list[str] = []
    for layer in layers:
        new = [name for name in _inner(layer, "steps") if name not in inherited]
        for name in new:
            if name not in read and (nearest := get_close_matches(name.lower(), inherited, n=1)):
                raise RecipeError(
                    f"steps.{name} is new, and nothing reads it. Did you mean {nearest[0]!r}?"
                )
        inherited += new


def refuse_idle_keys(recipe: Recipe, layers: Sequence[Table]) -> None:
    """Refuse an option of another optimiser or schedule, unless it predates the choice of this."""
    for section, users in _USED_BY.items():
        chosen = getattr(recipe.train, section).name
        for layer in reversed(layers):
            table = _inner(_inner(layer, "train"), section)
            for key in table.keys() & users.keys():
                if chosen not in users[key]:
                    raise RecipeError(
                        f"train.{section}.{key} does nothing for {chosen!r}. Drop it, or set "
                        f"train.{section}.name to {users[key][0]!r}."
                    )
            if "name" in table:
                break


def _inner(table: Table, key: str) -> Table:
    return table[key] if isinstance(table.get(key), dict) else {}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
