"""Every block of the package, held to more than the kit's defaults ask."""

import torch

from cosodkit.registry import is_loaded, module_class
from cosodkit.testing import Layout, registered_subjects
from cosodkit.testing.nested import convert

SUBJECTS = {
    name: subject
    for name, subject in registered_subjects(roundings=5).items()
    if is_loaded(name) and module_class(name).__module__.startswith("cosodkit.")
}
for name in SUBJECTS.keys() - {"co_representation"}:  # which needs several positions
    SUBJECTS[name].sides = (1, 4)


def build(name, sizes, size=(2, 3)):
    """Return a seeded float64 block in eval mode, and inputs for groups of ``sizes``."""
    torch.manual_seed(0)
    inputs = SUBJECTS[name].arguments(Layout(sizes, *size))
    return SUBJECTS[name].module().double().eval(), convert(inputs, torch.float64)
