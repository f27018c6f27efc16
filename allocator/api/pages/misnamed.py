"""What to offer when no job or collector has the name that was asked for."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

_OFFERED = 20
_COMPARED = 100  # characters of the name, since the comparison is slow


@dataclass(frozen=True)
class Misnamed:
    kind: str  # job or collector
    name: str
    offered: Sequence[str]  # the likeliest first
    total: int


def among(kind: str, name: str, known: Sequence[str]) -> Misnamed | None:
    """None if the name is known."""
    if name in known:
        return None
    holding = [each for each in known if name.lower() in each.lower()]
    near = difflib.get_close_matches(name[:_COMPARED], known)
    offered = list(dict.fromkeys([*sorted(holding, key=len), *near, *known]))
    return Misnamed(kind, name, offered[:_OFFERED], len(known))
