"""The recipes that are known by name: those that ship, and those that plugins offer."""

from pathlib import Path

from cosodkit.plugins import Offer, offers, sole_offer
from cosodkit_models.recipe.schema import RecipeError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout keeps them beside it.
_IN_WHEEL = _PACKAGE / "shipped_recipes"
_SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "recipes"


def list_recipes() -> list[str]:
    """Return the names of the shipped recipes and of plugins' recipes. No plugin is imported."""
    return sorted({*_shipped(), *offers("recipe")})


def named_recipe(name: str) -> Path | None:
    """Return the file of the recipe called ``name``, if there is one."""
    shipped = _shipped().get(name)
    try:
        offer = sole_offer("recipe", name, "cosodkit itself" if shipped else None)
        return shipped if offer is None else _load(offer)
    except ValueError as error:
        raise RecipeError(str(error)) from error.__cause__


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in _SHIPPED.glob("*.toml")}


def _load(offer: Offer) -> Path:
    with offer.loading() as path:
        if not (isinstance(path, Path) and path.is_file()):
            raise ValueError(f"It is {path!r}, and must be the pathlib.Path of a TOML file.")
        return path
