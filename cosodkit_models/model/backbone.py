"""Any timm network as a source of five feature maps."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models import FeatureListNet
from torch import Tensor, nn

from cosodkit.attention import FasterAttention
from cosodkit.resize import resize_pixels
from cosodkit.tokens import Linear
from cosodkit_models.model.chunks import in_chunks
from cosodkit_models.model.hub import Pin, load_published
from cosodkit_models.model.integrity import weights_hash
from cosodkit_models.model.timm_options import (
    choose_levels,
    input_options,
    tagged_name,
    weight_options,
)
from cosodkit_models.recipe.schema import LEVEL_NAMES, BackboneSettings, RecipeError

# Decoders predict at c1's size, so a network with no fine stage has its first two maps enlarged.
_COARSEST_STRIDES = {"c1": 4, "c2": 8}
_CPU_IMAGES_AT_ONCE = 4
_WIDEST_CPU_VECTOR = 16


class Backbone(nn.Module):
    """Maps prepared images to ``c1`` (fine) ... ``c5`` (coarse), each (N, C, H, W).

    ``pin`` says which of the published weights to load, and ``revision`` is the commit they are of.
    """

    def __init__(
        self,
        settings: BackboneSettings,
        image_size: int,
        training_size: int | None = None,
        pin: Pin | None = None,
    ) -> None:
        super().__init__()
        self.name = tagged_name(settings.name)
        from_tag = settings.pretrained and settings.weights is None
        if from_tag and not timm.is_model_pretrained(self.name):
            raise RecipeError(
                f"timm has no weights for {self.name}. Set backbone.pretrained=false."
            )
        with torch.device("meta"):
            outline: Any = timm.create_model(self.name)
        if not getattr(outline, "feature_info", None):
            raise RecipeError(
                f"timm offers no feature maps of {self.name}. Choose another network."
            )
        strides = [stage["reduction"] for stage in outline.feature_info]
        self.single_stride = len(set(strides)) == 1
        self.levels = choose_levels(settings.levels, outline, strides)
        self.strides = [strides[level] for level in self.levels]
        self._stages = sorted(set(self.levels))

        patch = strides[0] if self.single_stride else 1
        side, options = input_options(outline, image_size, patch)
        training_side, _ = input_options(outline, training_size or image_size, patch)
        self.input_size, self.training_size = (side, side), (training_side, training_side)
        self.native_side = outline.pretrained_cfg["input_size"][-1]
        self.level_bytes = {
            name: 4 * outline.feature_info[level]["num_chs"] * (side // self._stride(name)) ** 2
            for name, level in zip(LEVEL_NAMES, self.levels, strict=True)
        }
        create, pin = partial(self._create, **options), pin or Pin()
        self.model: Any
        if from_tag:
            self.model, self.revision = load_published(self.name, create, pin)
        else:
            self.model, self.revision = create(**weight_options(self.name, settings)), None
        for layer in self.model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Linear
            elif isinstance(layer, nn.Conv2d):
                _avoid_onednn_overrun(layer)
        stays_published = from_tag and settings.train == "none"
        self.published_hash = (pin.sha256 or self.weights_hash()) if stays_published else None
        data_config = resolve_model_data_config(outline)
        self.mean: Tensor
        self.std: Tensor
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(data_config[name]).view(3, 1, 1))

    def _create(self, **options: Any) -> Any:
        if not self.single_stride:
            try:
                return timm.create_model(
                    self.name, features_only=True, out_indices=self._stages, **options
                )
            except AssertionError as error:
                raise RecipeError(
                    f"timm cannot extract the stages {self._stages} of {self.name} ({error}). "
                    "Choose other backbone.levels, or another network."
                ) from error
        # The features_only wrapper would drop a transformer's final norm.
        model: Any = timm.create_model(self.name, **options)
        model.prune_intermediate_layers(self._stages, prune_norm=False, prune_head=True)
        return model

    def prepare(self, images: Tensor, for_training: bool = False) -> Tensor:
        """Resize and normalise RGB images in [0, 1]."""
        size = self.training_size if for_training else self.input_size
        resized = resize_pixels(images.to(self.mean.dtype), size)
        return ((resized - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def forward(self, prepared: Tensor, wanted: Sequence[str] = LEVEL_NAMES) -> dict[str, Tensor]:
        # A few images at a time stay in a CPU's cache, where no batch statistic ties them together.
        whole_batch = self.training or not prepared.is_cpu or torch.compiler.is_compiling()
        count = len(prepared) if whole_batch else _CPU_IMAGES_AT_ONCE
        return in_chunks(lambda part: self._levels(part, wanted), prepared, len(prepared), count)

    def _levels(self, prepared: Tensor, wanted: Sequence[str]) -> dict[str, Tensor]:
        places = {name: self._stages.index(self.levels[LEVEL_NAMES.index(name)]) for name in wanted}
        maps = self._maps(prepared, max(places.values(), default=0) + 1)
        levels = {}
        for name, place in places.items():
            level = maps[place].contiguous(memory_format=torch.channels_last)
            if (stride := self._stride(name)) < self.strides[LEVEL_NAMES.index(name)]:
                level = resize_pixels(level, [-(-side // stride) for side in prepared.shape[2:]])
            levels[name] = level
        return levels

    def _maps(self, prepared: Tensor, count: int) -> list[Tensor]:
        """Return at least the first ``count`` stages, and stop there if the network allows."""
        if self.single_stride:
            with FasterAttention():
                return self.model.forward_intermediates(
                    prepared,
                    indices=self._stages[:count],
                    norm=True,
                    stop_early=True,
                    intermediates_only=True,
                )
        if count < len(self._stages) and type(self.model) is FeatureListNet:
            maps = _first_maps(self.model, prepared, count)
        else:
            maps = self.model(prepared)
        if getattr(self.model, "output_fmt", None) == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return maps

    def _stride(self, name: str) -> int:
        own = self.strides[LEVEL_NAMES.index(name)]
        enlarges = self.strides[0] > _COARSEST_STRIDES["c1"]
        return min(own, _COARSEST_STRIDES.get(name, own)) if enlarges else own

    @property
    def frozen(self) -> bool:
        """Whether no weight of the backbone trains."""
        return not any(weight.requires_grad for weight in self.parameters())

    def is_as_published(self) -> bool:
        """Whether timm can give these very weights again by name."""
        return self.published_hash is not None and self.published_hash == self.weights_hash()

    def weights_hash(self) -> str:
        """Return the SHA-256 of the timm network's weights and running statistics."""
        return weights_hash(self.model)

    def train(self, mode: bool = True) -> Self:
        """Keep frozen norm layers in eval mode, or their running statistics would still move."""
        super().train(mode and not self.frozen)
        for layer in self.modules():
            trains = any(weight.requires_grad for weight in layer.parameters())
            if hasattr(layer, "running_mean") and not trains:
                layer.eval()
        return self


def _avoid_onednn_overrun(layer: nn.Conv2d) -> None:
    """Make a strided 1x1 convolution of few channels subsample first, which gives the same result.

    Given a channels-last input with fewer channels than a vector register holds, oneDNN writes
    past its buffer as it computes the weight's gradient, and so corrupts the heap:
    https://github.com/uxlfoundation/oneDNN/issues/6035
    """
    pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
    if pointwise and max(layer.stride) > 1 and layer.weight.shape[1] < _WIDEST_CPU_VECTOR:
        layer.register_forward_pre_hook(partial(_subsample, layer.stride))
        layer.stride = (1, 1)


def _subsample(stride: Sequence[int], _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


def _first_maps(model: FeatureListNet, features: Tensor, count: int) -> list[Tensor]:
    maps = []
    for name, layer in model.items():
        features = layer(features)
        if name in model.return_layers:
            maps.append(features[0] if isinstance(features, tuple | list) else features)
        if len(maps) == count:
            break
    return maps
