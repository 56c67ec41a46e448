"""Property tests for any block that maps a flat batch of groups to tensors."""

from cosodkit.testing.enrolment import (
    parametrize_with_checks,
    registered_subject,
    registered_subjects,
)
from cosodkit.testing.properties import PROPERTIES
from cosodkit.testing.strategies import Layout, feature_batches, group_sizes, layouts
from cosodkit.testing.subject import Subject, check_module

__all__ = [
    "PROPERTIES",
    "Layout",
    "Subject",
    "check_module",
    "feature_batches",
    "group_sizes",
    "layouts",
    "parametrize_with_checks",
    "registered_subject",
    "registered_subjects",
]
