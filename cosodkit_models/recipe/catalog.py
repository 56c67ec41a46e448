"""The recipes that are known by name: those that ship, and those that plugins offer."""

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from cosodkit_models.recipe.schema import RecipeError

_GROUP = "cosodkit.recipes"
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout keeps them beside it.
_IN_WHEEL = _PACKAGE / "shipped_recipes"
_SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "recipes"


def list_recipes() -> list[str]:
    """Return the names of the shipped recipes and of plugins' recipes. No plugin is imported."""
    return sorted({*_shipped(), *entry_points(group=_GROUP).names})


def named_recipe(name: str) -> Path | None:
    """Return the file of the recipe called ``name``, if there is one."""
    shipped = _shipped().get(name)
    offers = list(entry_points(group=_GROUP, name=name))
    owners = ["cosodkit itself"] * (shipped is not None) + sorted(map(_owner, offers))
    if len(owners) > 1:
        raise RecipeError(
            f"The recipe name {name!r} is claimed by {' and by '.join(owners)}. Rename or "
            "uninstall a plugin, or give the path of the recipe's file."
        )
    return _load(offers[0]) if offers else shipped


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in _SHIPPED.glob("*.toml")}


def _load(entry: EntryPoint) -> Path:
    where = f"The recipe {entry.name!r} of {_owner(entry)}"
    try:
        path = entry.load()
    except Exception as error:  # a plugin's import can fail in any way
        raise RecipeError(f"{where} cannot be loaded: {type(error).__name__}: {error}") from error
    if not (isinstance(path, Path) and path.is_file()):
        raise RecipeError(f"{where} is {path!r}. It must be the pathlib.Path of a TOML file.")
    return path


def _owner(entry: EntryPoint) -> str:
    return f"the plugin {entry.dist.name} ({entry.value})" if entry.dist else entry.value
