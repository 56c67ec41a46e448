"""Subjects from the registry, and a pytest case for each of their properties."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import nn

from cosodkit.registry import list_modules, module_class
from cosodkit.testing.own_blocks import OWN_BLOCKS, C
from cosodkit.testing.properties import PROPERTIES
from cosodkit.testing.strategies import Layout
from cosodkit.testing.subject import Subject

_MASKS = ("masks", "target", "attention")


def registered_subject(
    name: str, arguments: Mapping[str, Any] | None = None, **options: Any
) -> Subject:
    """Return the :class:`Subject` of a registered block, read from its signatures.

    ``channels``, ``<input>_channels`` and ``num_classes`` are 4 unless the constructor's
    ``arguments`` say otherwise. Each input that ``forward`` requires gets a map: a mask if it is
    called ``masks``, ``target`` or ``attention``, one channel if ``logits``, else features.
    ``options`` go to :class:`Subject`.
    """
    preset = dict(OWN_BLOCKS.get(name, {}))
    given = {**preset.pop("arguments", {}), **(arguments or {})}

    def build() -> nn.Module:
        block = module_class(name)
        widths = [n for n in _required(block.__init__) if n.endswith(("channels", "num_classes"))]
        return block(**dict.fromkeys(widths, C) | given)

    def one_input(layout: Layout, role: str, first: bool) -> Any:
        if role in _MASKS:
            return layout.masks()
        width = given.get("channels" if first else f"{role}_channels", given.get("channels"))
        return layout.maps(1 if role == "logits" else width or C)

    def inputs(layout: Layout) -> list[Any]:
        roles = [role for role in _required(module_class(name).forward) if role != "group_sizes"]
        return [one_input(layout, role, at == 0) for at, role in enumerate(roles)]

    preset.setdefault("inputs", inputs)
    return Subject(build, **preset | options)


def registered_subjects(pattern: str = "*", **options: Any) -> dict[str, Subject]:
    """Return :func:`registered_subject` of each block whose name matches a wildcard pattern."""
    return {name: registered_subject(name, **options) for name in list_modules(pattern)}


def parametrize_with_checks(subjects: Mapping[str, Subject]) -> Any:
    """Return a pytest mark that gives a test the argument ``check``, a function to call.

    There is a case for each subject and property. An exemption skips its case, with the reason.
    """
    import pytest

    def check(subject: Subject, name: str) -> None:
        __tracebackhide__ = True
        if name in subject.exemptions:
            pytest.skip(f"exempt from {name}: {subject.exemptions[name]}")
        subject.check(name)

    cases = [
        pytest.param(partial(check, subject, name), id=f"{label}-{name}")
        for label, subject in subjects.items()
        for name in PROPERTIES
    ]
    return pytest.mark.parametrize("check", cases)


def _required(method: Any) -> list[str]:
    _, *parameters = inspect.signature(method).parameters.values()
    return [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
