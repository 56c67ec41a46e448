"""Check a module's properties on drawn batches, and shrink a failure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_positive
from cosodkit.names import unknown_name
from cosodkit.testing.properties import PROPERTIES, square, without_lone_images
from cosodkit.testing.strategies import Layout, layouts
from cosodkit.testing.trial import Trial

Inputs: TypeAlias = Callable[[Layout], Sequence[Any] | st.SearchStrategy[Sequence[Any]]]

# A module that is exempt from one of these is spared such batches in the other checks too.
_SPARING = {"non_square_maps": square, "groups_of_one": without_lone_images}


@dataclass
class Subject:
    """A module, and how to feed it.

    Args:
        module: an instance, which is left as it is, or a function that builds one. With a function
            the state dict is loaded into a truly new instance.
        channels: the width of the features, for a module that takes nothing else.
        inputs: for other signatures, a function from a :class:`Layout` to the list of
            ``forward``'s arguments without ``group_sizes``, or to a strategy of such lists.
        exempt: properties that the module does not have, each with the reason. These add to the
            module's own attribute ``exempt_from``.
        sides: the least and the greatest side of the maps that are drawn.
        min_groups: the fewest groups in a batch.
        roundings: the relative error allowed in half precision, in machine epsilons.
        examples: batches to try for each property.
    """

    module: nn.Module | Callable[[], nn.Module]
    channels: int | None = None
    _: KW_ONLY
    inputs: Inputs | None = None
    exempt: Mapping[str, str] = field(default_factory=dict)
    sides: tuple[int, int] = (2, 5)
    min_groups: int = 1
    roundings: float = 32
    examples: int = 10

    def __post_init__(self) -> None:
        if (self.channels is None) == (self.inputs is None):
            raise TypeError("Pass either channels=C, or inputs= for another signature.")
        if self.inputs is not None and not callable(self.inputs):
            raise TypeError(
                f"inputs is a {type(self.inputs).__name__}. Pass a function of the batch's layout, "
                "such as lambda layout: [layout.maps(8), layout.masks()]."
            )
        if self.channels is not None:
            check_counts(channels=self.channels)
        check_counts(min_groups=self.min_groups, examples=self.examples)
        check_positive(roundings=self.roundings)
        if not 1 <= self.sides[0] <= self.sides[1]:
            raise ValueError(f"sides={self.sides} is not valid. Pass (least, greatest), from 1 up.")

    @cached_property
    def instance(self) -> nn.Module:
        """The module, built from a fixed seed if it was given as a function."""
        module = self.module
        if callable(module) and not isinstance(module, nn.Module):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                module = module()
        if not isinstance(module, nn.Module):
            raise TypeError(f"module is a {type(module).__name__}. Pass a torch.nn.Module.")
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            raise ValueError(
                f"{type(module).__name__} has lazy weights that are not made yet. Call it once."
            )
        return module

    @cached_property
    def exemptions(self) -> dict[str, str]:
        """The reason for each property that the module does not have."""
        declared: dict[str, str] = {}
        for source in (getattr(self.instance, "exempt_from", {}), self.exempt):
            if not isinstance(source, Mapping):
                raise TypeError(f"{source!r} gives no reasons. Pass a dict, property: reason.")
            declared.update(source)
        for name, reason in declared.items():
            _check_name(name)
            if not (isinstance(reason, str) and reason.strip()):
                raise ValueError(f"The exemption from {name} has no reason. Give one as a string.")
        return declared

    def arguments(self, layout: Layout, draw: Callable[..., Any] | None = None) -> Sequence[Any]:
        """Return ``forward``'s arguments. ``draw`` is hypothesis's, for inputs that need it."""
        fresh = replace(layout)
        found: Any = self.inputs(fresh) if self.inputs else fresh.maps(self.channels or 0)
        if draw is not None and isinstance(found, st.SearchStrategy):
            found = draw(found)
        return [found] if isinstance(found, Tensor) else list(found)

    def check(self, name: str) -> None:
        """Raise ``AssertionError``, with the smallest example found, if a property is broken."""
        __tracebackhide__ = True
        _check_name(name)
        batches = layouts(self.sides, self.min_groups).map(PROPERTIES[name].adapt)
        for exemption in sorted(self.exemptions.keys() & _SPARING.keys() - {name}):
            batches = batches.map(_SPARING[exemption])
        failures: list[tuple[Layout, Exception]] = []

        @settings(
            max_examples=self.examples,
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        @given(batches, st.data())
        def search(layout: Layout, data: st.DataObject) -> None:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                torch.default_generator.manual_seed(layout.seed + 1)
                trial = self._trial(layout, data.draw)
                try:
                    PROPERTIES[name].check(trial)
                except Exception as error:
                    failures.append((layout, error))
                    raise

        try:
            search()
        except Exception as error:
            if not failures:
                raise
            layout, cause = failures[-1]  # hypothesis ends by running the smallest again
            kind = "" if isinstance(cause, AssertionError) else f"{type(cause).__name__}: "
            raise AssertionError(
                f"{type(self.instance).__name__} breaks {name}. {kind}{cause}\n"
                f"Smallest example: {layout}"
            ) from error

    def _trial(self, layout: Layout, draw: Callable[..., Any]) -> Trial:
        rebuild = None if isinstance(self.module, nn.Module) else self.module
        inputs_for = partial(self.arguments, draw=draw)
        return Trial(self.instance, layout, inputs_for, rebuild, self.roundings, self.sides[1])


def check_module(
    module: nn.Module | Callable[[], nn.Module],
    channels: int | None = None,
    *,
    only: Iterable[str] | None = None,
    **options: Any,
) -> None:
    """Raise ``AssertionError`` for the first property that a module breaks and is not exempt from.

    ``only`` names the properties to check. The other arguments are those of :class:`Subject`.

    >>> check_module(nn.Conv2d(4, 2, 3, padding=1), channels=4, only=["gradcheck", "finite"])
    """
    __tracebackhide__ = True
    if isinstance(only, str):
        raise TypeError(f"only={only!r} is one string. Pass a list of names.")
    subject = Subject(module, channels, **options)
    for name in PROPERTIES if only is None else only:
        if name not in subject.exemptions:
            subject.check(name)


def _check_name(name: str) -> None:
    if name not in PROPERTIES:
        raise ValueError(unknown_name("property", name, PROPERTIES))
