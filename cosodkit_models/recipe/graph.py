"""A recipe's steps and losses as a checked graph, in the order in which they run."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import repeat
from typing import Any, TypeAlias

from torch import nn

from cosodkit.groups import GroupSizes
from cosodkit.names import unknown_name
from cosodkit.registry import registration
from cosodkit_models.recipe.limits import MOST_LINKS, check_options
from cosodkit_models.recipe.schema import LEVEL_NAMES, Recipe, RecipeError
from cosodkit_models.recipe.signature import BlockSignature

_TRUTH = ("target", "objects", "label")
_GIVEN = ("image", *LEVEL_NAMES, *_TRUTH)


@dataclass(frozen=True)
class Reference:
    """A named result, or a part of one such as ``scam.embedding`` or ``decoder.0``."""

    name: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((self.name, *self.fields))


Input: TypeAlias = "Reference | list[Input]"


@dataclass(frozen=True)
class Node:
    """One call of a block. ``owner`` is the node's own name, unless it reuses another's module."""

    name: str
    owner: str
    block: str
    signature: BlockSignature
    arguments: dict[str, Any]
    inputs: list[Input]
    weight: float = 1.0


def fetch(source: Input, results: Mapping[str, Any]) -> Any:
    """Look up an input, or a nested list of them, among the results so far."""
    if isinstance(source, list):
        return [fetch(item, results) for item in source]
    value = results[source.name]
    for field in source.fields:
        if field.isdecimal() and isinstance(value, list | tuple) and int(field) < len(value):
            value = value[int(field)]
        elif field in getattr(value, "_fields", ()):
            value = getattr(value, field)
        else:
            indices = map(str, range(len(value) if isinstance(value, list | tuple) else 0))
            known = getattr(value, "_fields", indices)
            raise RecipeError(f"{source}: {unknown_name('field', field, known)}")
    return value


def call(block: nn.Module, node: Node, results: Mapping[str, Any], group_sizes: GroupSizes) -> Any:
    """Call a node's block on its inputs, with the group sizes if it takes them."""
    groups = {"group_sizes": group_sizes} if node.signature.takes_groups else {}
    return block(*fetch(node.inputs, results), **groups)


class Graph:
    """Resolves aliases, and finds which steps inference needs and which only training does."""

    def __init__(self, recipe: Recipe) -> None:
        self._steps = recipe.steps
        for name in recipe.steps:
            _check_name(name, "steps")
        nodes = {}
        for name, entry in recipe.steps.items():
            if isinstance(entry, str):
                self._reference(entry, f"steps.{name}", [name])
            else:
                nodes[name] = self._step(name, entry)
        self.losses = [self._loss(name, entry) for name, entry in recipe.losses.items()]
        self.output = self._reference(recipe.output, "output")

        order = _running_order(nodes)
        for_output = needed_by([self.output], nodes)
        for_losses = needed_by([loss.inputs for loss in self.losses], nodes)
        for_training = for_output | for_losses
        self.output_is_trained = self.output.name in for_losses
        if leaked := for_output.intersection(_TRUTH):
            raise RecipeError(f"The output depends on {min(leaked)!r}, which only training has.")
        self.inference_steps = [nodes[name] for name in order if name in for_output]
        self.training_steps = [nodes[name] for name in order if name in for_training]
        self.levels = [name for name in LEVEL_NAMES if name in for_training]
        for section, built in (("steps", self.training_steps), ("losses", self.losses)):
            for node in built:
                check_options(node.signature, node.arguments, f"{section}.{node.owner}")

    def _step(self, name: str, entry: dict[str, Any]) -> Node:
        if "reuse" not in entry:
            return self._node(name, f"steps.{name}", entry)
        where, owner = f"steps.{name}", entry["reuse"]
        for key in entry.keys() - {"reuse", "inputs"}:
            raise RecipeError(f"{where}: {unknown_name('key', key, ['reuse', 'inputs'])}")
        owners = {k: v for k, v in self._steps.items() if isinstance(v, dict) and "block" in v}
        if str(owner) not in owners:
            raise RecipeError(f"{where}.reuse: {unknown_name('step', str(owner), owners)}")
        return self._node(name, where, {**owners[owner], "inputs": entry.get("inputs")}, owner)

    def _loss(self, name: str, entry: dict[str, Any]) -> Node:
        _check_name(name, "losses")
        entry = dict(entry)
        weight = entry.pop("weight", 1.0)
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise RecipeError(f"losses.{name}.weight = {weight!r} is not valid. Give 0 or more.")
        return self._node(name, f"losses.{name}", entry, weight=weight)

    def _node(
        self, name: str, where: str, entry: dict[str, Any], owner: str = "", weight: float = 1.0
    ) -> Node:
        signature = _signature_of(entry, where)
        arguments = {key: value for key, value in entry.items() if key not in ("block", "inputs")}
        sources = entry.get("inputs")
        if not isinstance(sources, list):
            signature.check_arguments(arguments, 1, where)  # names the key, if it is misspelt
            raise RecipeError(f'{where}.inputs must be a list, such as ["c5"], not {sources!r}.')
        arguments = signature.check_arguments(arguments, len(sources), where)
        signature.check_input_count(len(sources), where)
        inputs = [self._input(source, f"{where}.inputs") for source in sources]
        if signature.input_names[:1] == ["logits"] and {*names_in(inputs[0])} & {*_TRUTH}:
            raise RecipeError(f"{where}.inputs: give the logits first, and the truth after them.")
        return Node(name, owner or name, entry["block"], signature, arguments, inputs, weight)

    def _input(self, source: Any, where: str) -> Input:
        if isinstance(source, list):
            # A comprehension would take two frames of the stack for each level.
            return list(map(self._input, source, repeat(where)))
        return self._reference(str(source), where)

    def _reference(self, text: str, where: str, aliases: Iterable[str] = ()) -> Reference:
        name, *fields = text.split(".")
        chain = dict.fromkeys(aliases)
        while isinstance(entry := self._steps.get(name), str):
            if name in chain:
                raise RecipeError(f"These aliases form a cycle: {' -> '.join([*chain, name])}.")
            if len(chain) == MOST_LINKS:
                raise RecipeError(
                    f"{where}: its chain of aliases is over the limit of {MOST_LINKS:,}."
                )
            chain[name] = None
            text = ".".join([entry, *fields])
            name, *fields = text.split(".")
        if name not in self._steps and name not in _GIVEN:
            raise RecipeError(f"{where}: {unknown_name('input', name, [*_GIVEN, *self._steps])}")
        if fields and entry is None:
            raise RecipeError(f"{where}: {name} is a tensor, and has no field {fields[0]!r}.")
        if fields and entry is not None and "block" in entry:
            _signature_of(entry, f"steps.{name}").check_field(fields[0], f"{where}: {text}")
        return Reference(name, tuple(fields))


def _signature_of(entry: dict[str, Any], where: str) -> BlockSignature:
    if "block" not in entry:
        raise RecipeError(f"{where} needs the key 'block'. It has: {', '.join(entry)}.")
    try:
        block, kind, _ = registration(str(entry["block"]))
        signature = BlockSignature(block)
    except ValueError as error:
        raise RecipeError(f"{where}.block: {error}") from None
    if kind == "consensus" and not signature.takes_groups:
        raise RecipeError(
            f"{where}.block: {entry['block']} is a consensus block, but would not be told its "
            "groups. Give its forward an argument named group_sizes."
        )
    return signature


def _check_name(name: str, section: str) -> None:
    taken = (section == "steps" and name in _GIVEN) or hasattr(nn.ModuleDict(), name)
    if taken or not name or "." in name:
        raise RecipeError(
            f"{section}.{name}: that name is reserved or holds a dot. Choose another."
        )


def names_in(source: Input) -> Iterator[str]:
    """Yield the name of each result that an input, or a nested list of them, reads."""
    if isinstance(source, Reference):
        yield source.name
    else:
        for item in source:
            yield from names_in(item)


def _running_order(nodes: Mapping[str, Node]) -> list[str]:
    sorter = TopologicalSorter({name: list(names_in(node.inputs)) for name, node in nodes.items()})
    try:
        return [name for name in sorter.static_order() if name in nodes]
    except CycleError as error:
        raise RecipeError(f"These steps form a cycle: {' -> '.join(error.args[1])}.") from None


def needed_by(sources: Iterable[Input], nodes: Mapping[str, Node]) -> set[str]:
    """Return the names of all the results that ``sources`` are computed from."""
    needed: set[str] = set()
    pending = list(names_in(list(sources)))
    while pending:
        name = pending.pop()
        if name not in needed:
            needed.add(name)
            pending += names_in(nodes[name].inputs) if name in nodes else ()
    return needed
