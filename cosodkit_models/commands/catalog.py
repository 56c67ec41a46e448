"""The commands that say what there is."""

import typer

import cosodkit_models as models
from cosodkit_models.commands.options import RecipeArgument, RemoveOption, SetOption

app = typer.Typer()


@app.command("list")
def list_names() -> None:
    """List the shipped models and recipes, and the registered blocks."""
    from cosodkit import list_modules

    lists = {"models": models.list_models(), "recipes": models.list_recipes()}
    for title, names in (lists | {"blocks": list_modules()}).items():
        typer.echo("\n  ".join([f"{title}:", *names]))


@app.command()
def show(recipe: RecipeArgument, overrides: SetOption = None, remove: RemoveOption = None) -> None:
    """Show a recipe's steps, shapes, weights, losses and training settings."""
    typer.echo(models.describe(recipe, overrides or (), remove or ()))
