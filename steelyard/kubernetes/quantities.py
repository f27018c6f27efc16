"""Reads Kubernetes' resource quantities, such as 512Mi, 1.5G, 129e6 and 107374182400m."""

import math
import re

_MAX = 2**63 - 1  # Kubernetes caps a quantity here too
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(
    r"(?P<number>\+?(?:\d+\.?\d*|\.\d+))"
    r"(?:[eE](?P<exponent>[+-]?\d+)|(?P<binary>[KMGTPE]i)|(?P<decimal>[numkMGTPE]))?"
)


def parse_bytes(quantity: str) -> int:
    """Rounds a fraction of a byte up, as Kubernetes does. Raises ValueError."""
    return math.ceil(parse(quantity, "an amount of memory, such as 512Mi"))


def parse(quantity: str, expected: str = "a quantity, such as 250m or 512Mi") -> float:
    """Raises ValueError."""
    if not (match := _QUANTITY.fullmatch(quantity)):
        raise ValueError(f"{quantity!r} is not {expected}")
    exponent = match["exponent"] or _POWERS_OF_TEN.get(match["decimal"], 0)
    unit = 1 << _POWERS_OF_TWO.get(match["binary"], 0)
    return min(unit * float(f"{match['number']}e{exponent}"), _MAX)
