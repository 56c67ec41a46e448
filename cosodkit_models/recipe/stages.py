"""The steps of inference, split at those that look across a group."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cosodkit_models.recipe.graph import Graph, Node, Reference, names_in, needed_by


class Stage(NamedTuple):
    """Some steps, and the results that are still needed after them."""

    steps: list[Node]
    kept: set[str]


class Stages(NamedTuple):
    """Only ``together`` needs a group whole. The other two take each picture on its own."""

    before: Stage
    together: Stage
    after: Stage
    estimates: set[str]
    """The results that a block across a group takes as the ``logits`` of the foreground."""


def split_inference(graph: Graph) -> Stages:
    """Sort the steps that the output needs into the three stages."""
    steps = graph.inference_steps
    across = [Reference(step.name) for step in steps if step.signature.mixes_pictures]
    early = needed_by(across, {step.name: step for step in steps})
    shared: set[str] = set()
    for step in steps:
        if step.signature.takes_groups or shared.intersection(names_in(step.inputs)):
            shared.add(step.name)
    before = [step for step in steps if step.name in early - shared]
    together = [step for step in steps if step.name in early & shared]
    after = [step for step in steps if step.name not in early]
    output = {graph.output.name}
    return Stages(
        Stage(before, read_by([*together, *after], output)),
        Stage(together, read_by(after, output)),
        Stage(after, output),
        {name for step in together for name in _logits_of(step)},
    )


def read_by(steps: Sequence[Node], also: Iterable[str] = ()) -> set[str]:
    """Return the results that must be given, for ``steps`` to run and ``also`` to be known."""
    return {*also, *names_in([step.inputs for step in steps])} - {step.name for step in steps}


def _logits_of(step: Node) -> list[str]:
    inputs = zip(step.signature.input_names, step.inputs, strict=False)
    return [
        source.name
        for name, source in inputs
        if step.signature.takes_groups and name == "logits"
        if isinstance(source, Reference) and not source.fields
    ]
