"""Build co-saliency networks from recipes, and train, run and score them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cosodkit_models.data.coco import import_coco as import_coco
    from cosodkit_models.data.dataset import GroupDataset as GroupDataset
    from cosodkit_models.data.loader import group_loader as group_loader
    from cosodkit_models.evaluation import compare as compare
    from cosodkit_models.evaluation import evaluate as evaluate
    from cosodkit_models.labelling.export import export as export
    from cosodkit_models.labelling.review import review as review
    from cosodkit_models.model.builder import create_model as create_model
    from cosodkit_models.model.checkpoint import load_checkpoint as load_checkpoint
    from cosodkit_models.model.checkpoint import save_checkpoint as save_checkpoint
    from cosodkit_models.model.description import describe as describe
    from cosodkit_models.model.network import Network as Network
    from cosodkit_models.model.pretrained import list_models as list_models
    from cosodkit_models.outputs.confidence import doubt as doubt
    from cosodkit_models.outputs.confidence import presence as presence
    from cosodkit_models.prediction.folder import demo as demo
    from cosodkit_models.prediction.folder import predict as predict
    from cosodkit_models.prediction.predictor import Predictor as Predictor
    from cosodkit_models.recipe.catalog import list_recipes as list_recipes
    from cosodkit_models.recipe.loading import load_recipe as load_recipe
    from cosodkit_models.training.kinship import nearest_classes as nearest_classes
    from cosodkit_models.training.loop import train as train

# Imported on first use, so that `cosodkit --help` need not wait for torch, nor `evaluate` for timm.
_MODULE_OF = {
    "GroupDataset": "data.dataset",
    "Network": "model.network",
    "Predictor": "prediction.predictor",
    "compare": "evaluation",
    "create_model": "model.builder",
    "demo": "prediction.folder",
    "describe": "model.description",
    "doubt": "outputs.confidence",
    "evaluate": "evaluation",
    "export": "labelling.export",
    "group_loader": "data.loader",
    "import_coco": "data.coco",
    "list_models": "model.pretrained",
    "list_recipes": "recipe.catalog",
    "load_checkpoint": "model.checkpoint",
    "load_recipe": "recipe.loading",
    "nearest_classes": "training.kinship",
    "predict": "prediction.folder",
    "presence": "outputs.confidence",
    "review": "labelling.review",
    "save_checkpoint": "model.checkpoint",
    "train": "training.loop",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
