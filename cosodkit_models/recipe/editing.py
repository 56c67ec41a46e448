"""How one recipe table changes another: inheritance, removal and overrides."""

from tomllib import TOMLDecodeError
from typing import Any, TypeAlias

from cosodkit.names import unknown_name
from cosodkit_models.recipe.limits import check_nesting, read_toml
from cosodkit_models.recipe.schema import RecipeError

Table: TypeAlias = dict[str, Any]

_MOST_QUOTED = 60


def merge(base: Table, changes: Table, path: tuple[str, ...] = ()) -> Table:
    """Merge tables by key. Lists are replaced, and so is a step or loss that is defined anew."""
    merged = dict(base)
    holds_entries = path in (("steps",), ("losses",))
    for key, value in changes.items():
        defines_entry = holds_entries and isinstance(value, dict) and {"block", "reuse"} & {*value}
        if not isinstance(value, dict) or defines_entry:
            merged[key] = value
        elif isinstance(base.get(key), dict):
            merged[key] = merge(base[key], value, (*path, key))
        elif holds_entries and key not in base:
            raise RecipeError(
                f"{path[0]}.{key} names no block, and there is no such entry to change. "
                + unknown_name("entry", key, base)
            )
        else:
            merged[key] = value
    return merged


def remove(table: Table, dotted_key: str) -> Table:
    """Return ``table`` without a key such as ``losses.classes``."""

    def without(inner: Any, keys: list[str]) -> Table:
        known = inner if isinstance(inner, dict) else {}
        if keys[0] not in known:
            raise RecipeError(f"Cannot remove {dotted_key}. {unknown_name('key', keys[0], known)}")
        if len(keys) == 1:
            return {key: value for key, value in known.items() if key != keys[0]}
        return {**known, keys[0]: without(known[keys[0]], keys[1:])}

    return without(table, dotted_key.split("."))


def nest(dotted_key: str, value: Any) -> Table:
    """Turn a dotted key into the table that sets it.

    >>> nest("train.optimizer.lr", 0.1)
    {'train': {'optimizer': {'lr': 0.1}}}
    """
    for key in reversed(dotted_key.split(".")):
        value = {key: value}
    check_nesting(value, f"The override of {dotted_key[:_MOST_QUOTED]}")
    return value


def parse_assignment(text: str) -> tuple[str, Any]:
    """Read ``KEY=VALUE``. The value is TOML, except that a string needs no quotes.

    >>> parse_assignment("train.steps=100"), parse_assignment("backbone.name=resnet18")
    (('train.steps', 100), ('backbone.name', 'resnet18'))
    """
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise RecipeError(f"Cannot read the override {text!r}. Write it as KEY=VALUE.")
    try:
        return key, read_toml(f"value = {value}", f"The override of {key[:_MOST_QUOTED]}")["value"]
    except TOMLDecodeError as error:
        if value.startswith(("[", "{", '"', "'")):
            raise RecipeError(
                f"The value of {key} is not TOML: {value} ({error}). Strings inside a list or a "
                "table need quotes, which the shell must not remove."
            ) from None
        return key, value
