"""Find a recipe, apply what it extends and the caller's changes, and check the result."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from tomllib import TOMLDecodeError
from typing import Any, TypeAlias

from cosodkit.names import unknown_name
from cosodkit_models.recipe import editing
from cosodkit_models.recipe.catalog import list_recipes, named_recipe
from cosodkit_models.recipe.editing import Table
from cosodkit_models.recipe.graph import Graph
from cosodkit_models.recipe.idle_changes import refuse_idle_keys, refuse_misspelt_steps
from cosodkit_models.recipe.limits import MOST_LINKS, read_toml
from cosodkit_models.recipe.schema import Recipe, RecipeError, parse_recipe

RecipeSource: TypeAlias = str | Path | Recipe
Overrides: TypeAlias = Mapping[str, Any] | Iterable[str]


def load_recipe(
    source: RecipeSource, overrides: Overrides = (), remove: Iterable[str] = ()
) -> Recipe:
    """Read and check a recipe, given by a name of ``list_recipes`` or a path.

    ``remove`` lists dotted keys to delete. ``overrides`` is applied after that, and maps dotted
    keys to values, or lists ``"KEY=VALUE"`` strings.
    """
    if isinstance(source, Recipe):
        layers = [source.model_dump(exclude_none=True)]
    else:
        layers = _read_ancestry(_find(source, Path()))
    if isinstance(overrides, str) or isinstance(remove, str):
        raise TypeError("overrides and remove take a list of strings, not one string.")
    layers.append({"remove": list(remove)})
    assignments = (
        overrides.items()
        if isinstance(overrides, Mapping)
        else map(editing.parse_assignment, overrides)
    )
    layers += [editing.nest(key, value) for key, value in assignments]

    table: Table = {}
    for layer in layers:
        for key in _removals(layer):
            table = editing.remove(table, key)
        changes = {key: value for key, value in layer.items() if key != "remove"}
        table = editing.merge(table, changes)
    recipe = parse_recipe(table)
    Graph(recipe)
    refuse_misspelt_steps(layers)
    # A recipe that is already loaded spells out every key, used or not.
    refuse_idle_keys(recipe, layers[1:] if isinstance(source, Recipe) else layers)
    return recipe


def _find(source: str | Path, folder: Path) -> Path:
    if isinstance(source, str) and (named := named_recipe(source)):
        return named
    path = folder / Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(Path(source).parts) > 1:
        raise RecipeError(f"There is no recipe file {path}.")
    raise RecipeError(unknown_name("recipe", str(source), list_recipes()))


def _read_ancestry(first: Path) -> list[Table]:
    """Return the tables of a file and of all that it extends, oldest first."""
    tables: dict[Path, Table] = {}
    path = first
    while (resolved := path.resolve()) not in tables:
        if len(tables) > MOST_LINKS:
            raise RecipeError(f"{first}: its chain of extends is over the limit of {MOST_LINKS:,}.")
        table = tables[resolved] = _read_table(path)
        if "extends" not in table:
            return [*reversed(tables.values())]
        parent = table.pop("extends")
        if not isinstance(parent, str):
            raise RecipeError(f"{path}: extends = {parent!r} is not valid. Give one name or path.")
        path = _find(parent, path.parent)
    raise RecipeError(f"{path} extends itself, through {[*tables][-1]}.")


def _read_table(path: Path) -> Table:
    try:
        table = read_toml(path.read_text(encoding="utf-8-sig"), str(path))
    except (TOMLDecodeError, UnicodeDecodeError) as error:
        raise RecipeError(f"{path} is not TOML in UTF-8: {error}") from None
    for key in table:
        if key not in (known := [*Recipe.model_fields, "extends", "remove"]):
            raise RecipeError(f"{path}: {unknown_name('key', key, known)}")
    return table


def _removals(layer: Table) -> list[str]:
    keys = layer.get("remove", [])
    if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
        raise RecipeError(f'remove = {keys!r} is not valid. Give a list, such as ["losses.iou"].')
    return keys
