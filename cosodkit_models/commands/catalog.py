"""The commands that say what there is."""

import inspect
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Any

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import BlocksOption, RecipeArgument, RemoveOption, SetOption

app = typer.Typer()


@app.command("list")
def list_names(
    pattern: Annotated[
        str | None,
        typer.Argument(help="A name or wildcard. Plugins' blocks that match are loaded."),
    ] = None,
    blocks: BlocksOption = None,
) -> None:
    """List models, recipes, and blocks with their kind, paper and signature."""
    from cosodkit import list_modules
    from cosodkit.names import unknown_name

    every = {
        "models": models.list_models(),
        "recipes": models.list_recipes(),
        "blocks": list_modules(),
    }
    lines = []
    for title, names in every.items():
        found = [name for name in names if fnmatchcase(name, pattern or "*")]
        if title == "blocks":
            found = [_block(name, load=pattern is not None) for name in found]
        lines += [f"{title}:", *(f"  {each}" for each in found)] if found else []
    if not lines:
        known = [name for names in every.values() for name in names]
        raise ValueError(unknown_name("model, recipe or block", str(pattern), known))
    typer.echo("\n".join(lines))


@app.command()
def show(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    remove: RemoveOption = None,
    blocks: BlocksOption = None,
) -> None:
    """Show a recipe's or a checkpoint's steps, shapes, weights, losses and training settings."""
    typer.echo(models.describe(recipe, overrides or (), remove or ()))


def _block(name: str, load: bool) -> str:
    from cosodkit.plugins import offers
    from cosodkit.registry import is_loaded, registration

    if not (load or is_loaded(name)):
        sources = " and ".join(map(str, offers("block")[name]))
        return f"{name:<30}plugin\n      {sources}; `cosodkit list {name}` loads it"
    try:
        block, kind, paper = registration(name)
    except ValueError as error:
        return f"{name:<30}unusable\n      {error}"
    call = f"{block.__name__}({_parameters(block.__init__)})({_parameters(block.forward)})"
    return f"{name:<30}{kind:<11}{paper}".rstrip() + f"\n      {call}"


def _parameters(method: Callable[..., Any]) -> str:
    from torch import nn

    _, *parameters = inspect.signature(method).parameters.values()
    bare = [str(each.replace(annotation=each.empty)) for each in parameters]
    return "" if method is nn.Module.__init__ else ", ".join(bare)
