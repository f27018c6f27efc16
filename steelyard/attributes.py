"""A request's attributes: what is being placed, and what a step makes of that.

docs/reference/request-rules.md lists their names.
This is loaded into Nova, so it imports only the standard library and keeps to Python 3.9.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from steelyard.automaton import Automaton

Attributes = Mapping[str, str]
"""An empty value is the same as none, as for a label in Prometheus."""

VALUE_LENGTH = 1024
_LARGEST_SIZE = 1e18
_DECIMAL = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


Cause = Literal["mismatch", "missing", "malformed"]


class UnusableError(Exception):
    """A request's attributes keep a rule from applying. The message says how."""

    def __init__(self, message: str, cause: Cause, *, by_when: bool = False) -> None:
        super().__init__(message)
        self.cause: Cause = cause
        self.by_when = by_when


def parse(pairs: Iterable[str]) -> dict[str, str]:
    """Reads KEY=VALUE, as a person types it. Raises ValueError."""
    found = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise ValueError(f"write an attribute as KEY=VALUE, not {pair[:100]!r}")
        found[name] = value
    return found


def text(attributes: Attributes, name: str) -> str:
    """The attribute's value, which may be empty. A caller in Python may have given a number."""
    given: object = attributes.get(name)
    value = "" if given is None else str(given)
    if len(value) > VALUE_LENGTH:
        raise UnusableError(f"{name} is over the limit of {VALUE_LENGTH:,} characters", "malformed")
    return value


def required(attributes: Attributes, name: str) -> str:
    if value := text(attributes, name):
        return value
    raise UnusableError(f"the request has no {name}", "missing")


class Size(NamedTuple):
    """How large a request is: a numeric attribute, times a factor."""

    attribute: str
    factor: float

    def of(self, attributes: Attributes) -> float:
        value = required(attributes, self.attribute)
        if not (_DECIMAL.fullmatch(value) and float(value) <= _LARGEST_SIZE):
            message = f"{self.attribute} is {value[:100]!r}, not a number from 0 to 1e18"
            raise UnusableError(message, "malformed")
        return float(value) * self.factor


class Selection(NamedTuple):
    """What one request takes from a step's data."""

    labels: tuple[str, ...]
    """The value of each label that the step matches on."""
    subtract: float


class Selector(NamedTuple):
    """A step's `when`, `match` and `subtract`."""

    when: tuple[tuple[str, Automaton], ...]
    match: tuple[str, ...]
    """The attribute for each label that the step matches on."""
    subtract: Size | None

    def select(self, attributes: Attributes) -> Selection:
        """Raises UnusableError if the step does not apply."""
        for name, automaton in self.when:
            value = text(attributes, name)
            if not automaton.matches(value):
                said = f"{name} is {value[:100]!r}" if value else f"the request has no {name}"
                message = f"{said}, and the step is for {automaton.pattern[:100]!r}"
                raise UnusableError(message, "mismatch" if value else "missing", by_when=True)
        labels = tuple(required(attributes, name) for name in self.match)
        return Selection(labels, self.subtract.of(attributes) if self.subtract else 0.0)


def of_request_spec(spec: Any) -> dict[str, str]:
    """From Nova's RequestSpec: the object itself, or its JSON as Cortex's callers send it."""
    flavor, image = field(spec, "flavor"), field(spec, "image")
    disks = [field(flavor, "root_gb"), field(flavor, "ephemeral_gb")]
    if field(spec, "is_bfv"):  # The root disk is a volume, and takes no room on the host.
        disks[0] = 0
    sizes = [disk for disk in disks if isinstance(disk, int)]
    found = {
        "operation": _operation(spec),
        "project_id": field(spec, "project_id"),
        "availability_zone": field(spec, "availability_zone"),
        "flavor": field(flavor, "name"),
        "vcpus": field(flavor, "vcpus"),
        "memory_mb": field(flavor, "memory_mb"),
        "disk_gb": sum(sizes) if sizes else None,
        "image": field(image, "name"),
        "image_id": field(image, "id"),
    }
    if isinstance(extra_specs := field(flavor, "extra_specs"), dict):
        found.update((f"extra_specs.{key}", value) for key, value in extra_specs.items())
    return {name: str(value) for name, value in found.items() if value is not None}


def field(holder: Any, name: str) -> Any:
    """A field of a Nova object or of its JSON. None if it is unset, or `holder` is neither."""
    if isinstance(holder, dict):
        inner = holder.get("nova_object.data", holder)
        return inner.get(name) if isinstance(inner, dict) else None
    # Reading an unset field would raise, or load it from the database.
    return getattr(holder, name) if hasattr(holder, "obj_attr_is_set") and name in holder else None


def _operation(spec: Any) -> str:
    # Nova sets this hint for a rebuild. Some forks set it for each kind of move too.
    hint = field(field(spec, "scheduler_hints"), "_nova_check_type")
    if hint:
        return str(hint[0] if isinstance(hint, list) else hint)
    # Nova's conductor sets the destination's cell only when it moves an existing instance.
    moves = field(field(spec, "requested_destination"), "cell") or field(spec, "ignore_hosts")
    return "move" if moves else "create"
