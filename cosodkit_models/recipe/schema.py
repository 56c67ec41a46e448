"""The keys of a recipe, with their types and defaults."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from cosodkit.names import unknown_name

LEVEL_NAMES = ("c1", "c2", "c3", "c4", "c5")
MOST_IMAGE_SIZE = 8192

_Fraction: TypeAlias = Annotated[float, Field(ge=0, le=1)]
_Decay: TypeAlias = Annotated[float, Field(ge=0, lt=1)]
_ImageSize: TypeAlias = Annotated[int, Field(gt=0, le=MOST_IMAGE_SIZE)]


class RecipeError(ValueError):
    """A recipe cannot be used. The message names the key and the fix."""


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown_name("key", key, cls.model_fields))
        return table


class BackboneSettings(_Table):
    """Which timm network gives ``c1`` to ``c5``, and which of its layers train."""

    name: str
    pretrained: bool = True
    weights: str | None = None
    train: Literal["all", "none", "last_conv"] | list[str] = "all"
    levels: Annotated[list[int], Field(min_length=5, max_length=5)] | None = None


class OptimizerSettings(_Table):
    """``betas`` is for all but SGD, ``momentum`` for SGD and Muon."""

    name: Literal["adam", "adamw", "muon", "sgd"] = "adam"
    lr: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.0
    betas: Annotated[list[_Decay], Field(min_length=2, max_length=2)] = [0.9, 0.999]
    momentum: _Decay = 0.9
    clip_norm: PositiveFloat | None = None


class ScheduleSettings(_Table):
    """``every`` and ``factor`` are for the step schedule; ``warmup`` is for all."""

    name: Literal["constant", "step", "cosine"] = "constant"
    every: PositiveInt = 25_000
    factor: PositiveFloat = 0.5
    warmup: NonNegativeInt = 0


class AugmentationSettings(_Table):
    """Random changes, made alike to a picture and its mask. The defaults change nothing."""

    flip: _Fraction = 0.0
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    color: _Fraction = 0.0
    collage: _Fraction = 0.0
    transplant: _Fraction = 0.0
    distractors: _Fraction = 0.0
    copies: _Fraction = 0.0


class TrainSettings(_Table):
    """How batches are drawn and weights updated."""

    steps: PositiveInt = 10_000
    seed: NonNegativeInt = 0
    image_size: _ImageSize | None = None
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    validate_every: PositiveInt = 1000
    best_by: Literal["s_measure", "jaccard", "max_f", "max_e", "mae"] = "s_measure"
    accumulate: Annotated[int, Field(gt=0, le=100_000)] = 1
    groups: Annotated[int, Field(gt=0, le=1_000_000)] = 2
    group_size: PositiveInt = 5
    min_group_size: PositiveInt | None = None
    singles: NonNegativeInt = 0
    equal_groups: bool = False
    absent: Annotated[float, Field(ge=0, le=0.25)] = 0.0
    related: _Fraction = 0.0
    cached_views: Annotated[int, Field(ge=0, le=10_000)] = 0
    backbone_lr: PositiveFloat | None = None
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    augmentation: AugmentationSettings = AugmentationSettings()


class PredictSettings(_Table):
    """How ``Predictor`` runs the network."""

    max_group: Annotated[int, Field(ge=3)] = 64
    snap_edges: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"


class Recipe(_Table):
    """A whole recipe, with ``extends``, ``remove`` and overrides already applied."""

    image_size: _ImageSize = 224
    output: str
    backbone: BackboneSettings
    steps: dict[str, dict[str, Any] | str]
    losses: dict[str, dict[str, Any]] = {}
    train: TrainSettings = TrainSettings()
    predict: PredictSettings = PredictSettings()


def parse_recipe(table: dict[str, Any]) -> Recipe:
    """Check a recipe's keys and types."""
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise RecipeError(explain(error)) from None


def explain(error: ValidationError, *location: str) -> str:
    """Give a line for each problem that pydantic found: the key, then what is wrong with it."""
    lines = []
    for problem in error.errors():
        # A union's alternatives appear in the location as type names, such as "list[str]".
        keys = [str(key) for key in problem["loc"] if "[" not in str(key) and key != "str"]
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            message += f", not {problem['input']!r}."
        lines.append(f"{'.'.join([*location, *keys]) or 'recipe'}: {message}")
    return "\n".join(lines)
