"""The message for a name that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_NAMES_LISTED = 60


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that ``name`` is no known ``kind``, and which valid name is nearest.

    >>> unknown_name("block", "ipg", ["gam", "igp"])
    "Unknown block 'ipg'. Did you mean 'igp'? Valid names: gam, igp."
    """
    names = sorted(known)
    message = f"Unknown {kind} {name!r}."
    if not names:
        return f"{message} None is accepted there."
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.4):
        message += f" Did you mean {nearest[0]!r}?"
    if len(names) <= _MOST_NAMES_LISTED:
        message += f" Valid names: {', '.join(names)}."
    return message
