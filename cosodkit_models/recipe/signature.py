"""What a block's constructor and ``forward`` accept, read from their signatures."""

import inspect
import json
from collections.abc import Mapping, Sequence
from functools import cache
from inspect import Parameter
from typing import Any, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from torch import Tensor, nn

from cosodkit.names import unknown_name
from cosodkit_models.recipe.schema import RecipeError, explain

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class BlockSignature:
    """The options, inputs and result fields of a block's class."""

    def __init__(self, block: type[nn.Module]) -> None:
        self.block = block
        _, *options = _signature(block.__init__).parameters.values()
        forward = _signature(block.forward)
        _, *inputs = forward.parameters.values()
        self.options = {option.name: option for option in options if option.kind in _NAMED}
        self.takes_groups = any(each.name == "group_sizes" for each in inputs)
        # A subclass does not inherit the claim, since its own forward may do more.
        self.mixes_pictures = self.takes_groups and not vars(block).get("only_reads_group_vectors")
        self._inputs = [p for p in inputs if p.kind in _POSITIONAL and p.name != "group_sizes"]
        self.input_names = [each.name for each in self._inputs]
        self._takes_any_number = any(each.kind == Parameter.VAR_POSITIONAL for each in inputs)
        self._result = forward.return_annotation

    def check_arguments(
        self, arguments: Mapping[str, Any], inputs: int, where: str
    ) -> dict[str, Any]:
        """Return constructor arguments as their annotated types, or say what is wrong with them."""
        checked = {}
        for key, value in arguments.items():
            if key not in self.options:
                known = [*self.options, "block", "inputs"]
                known += ["weight"] if where.startswith("losses.") else []
                raise RecipeError(f"{where}: {unknown_name('key', key, known)}")
            checked[key] = _convert(value, self.options[key].annotation, f"{where}.{key}")
        supplied = {*arguments, *self.width_options(inputs), "num_classes"}
        for name, option in self.options.items():
            if option.default is Parameter.empty and name not in supplied:
                raise RecipeError(f"{where} needs the key {name!r}.")
        return checked

    def check_input_count(self, count: int, where: str) -> None:
        """Require as many inputs as ``forward`` takes."""
        least = sum(each.default is Parameter.empty for each in self._inputs)
        if count < least or (count > len(self._inputs) and not self._takes_any_number):
            names = ", ".join(self.input_names)
            raise RecipeError(
                f"{where}.inputs has {count} entries, but {self.block.__name__} takes ({names}). "
                "Maps that go to one argument together need a nested list."
            )

    def check_field(self, field: str, where: str) -> None:
        """Require a field that the result has, as far as its annotation tells."""
        fields = getattr(self._result, "_fields", None)
        if fields is None and get_origin(self._result) is list and not field.isdecimal():
            raise RecipeError(f"{where}: the result is a list. Give an index, not {field!r}.")
        if self._result is Tensor or (fields is not None and field not in fields):
            raise RecipeError(f"{where}: {unknown_name('field', field, fields or ())}")

    def width_options(self, inputs: int) -> dict[str, int]:
        """Map each option that is a width to the position of the input that has that width.

        ``channels`` is the first input's width, and ``<name>_channels`` that of the input ``name``.
        """
        widths = {f"{each.name}_channels": at for at, each in enumerate(self._inputs[:inputs])}
        widths |= {"channels": 0} if inputs else {}
        return {name: at for name, at in widths.items() if name in self.options}

    def plain_defaults(self) -> dict[str, Any]:
        """Return the defaults that a recipe could have spelt out."""
        defaults = {name: option.default for name, option in self.options.items()}
        return {
            name: value
            for name, value in defaults.items()
            if isinstance(value, bool | int | float | str)
            and name != "num_classes"
            and not name.endswith("channels")
        }


def width_of(value: Tensor | Sequence[Any]) -> Any:
    """Return a tensor's number of channels, or a list of them for a list of tensors."""
    return value.shape[1] if isinstance(value, Tensor) else [width_of(item) for item in value]


@cache
def _signature(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # a name that is imported only for type checkers
        return inspect.signature(function)


def _convert(value: Any, annotation: Any, where: str) -> Any:
    if annotation is Parameter.empty or isinstance(annotation, str):
        return value
    adapter = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))
    try:
        # As JSON, a list may stand for a tuple, while "3" still may not stand for 3.
        return adapter.validate_json(json.dumps([value], default=str), strict=True)[0]
    except ValidationError as error:
        raise RecipeError(explain(error, where).replace(f"{where}.0", where)) from None
