"""The trained models that ship with the package."""

from pathlib import Path

from cosodkit.names import unknown_name

_WEIGHTS = Path(__file__).parents[1] / "weights"


def list_models() -> list[str]:
    """Return the names that ``Predictor`` and ``load_checkpoint`` take in place of a path."""
    return sorted(path.stem for path in _WEIGHTS.glob("*.safetensors"))


def find_checkpoint(model: str | Path) -> Path:
    """Return the file of a shipped model's name, or the given path if it is a file."""
    if isinstance(model, str) and model in list_models():
        return _WEIGHTS / f"{model}.safetensors"
    if Path(model).is_file():
        return Path(model)
    raise FileNotFoundError(
        f"There is no checkpoint file {model}. Give the model.safetensors that train wrote, or a "
        f"shipped model. {unknown_name('model', str(model), list_models())}"
    )
