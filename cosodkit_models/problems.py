"""Reporting all that is wrong with a job's input at once."""

from collections.abc import Sequence

_MOST_LISTED = 20


def raise_problems(problems: Sequence[str]) -> None:
    """Raise the problems together, if there are any."""
    if problems:
        hidden = len(problems) - _MOST_LISTED
        more = [f"... and {hidden} more."] if hidden > 0 else []
        raise ValueError("\n".join([*problems[:_MOST_LISTED], *more]))


def raise_skipped(done: str, skipped: Sequence[str]) -> None:
    """End a job that has ``done`` the rest by listing all that it skipped, if anything."""
    if skipped:
        raise ValueError("\n".join([f"{done}, and skipped {len(skipped)}:", *skipped]))


def report(problems: Sequence[str], gathered: list[str] | None) -> None:
    """Raise the problems, or add them to those that the caller has ``gathered`` to raise later."""
    if gathered is None:
        raise_problems(problems)
    else:
        gathered += problems
