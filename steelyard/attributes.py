"""A request's attributes: what is being placed. docs/metricsd.md lists their names.

This is loaded into Nova, so it imports only the standard library and keeps to Python 3.9.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

Attributes = Mapping[str, str]
"""An empty value is the same as none, as for a label in Prometheus."""

VALUE_LENGTH = 1024
_LARGEST_SIZE = 1e18
_DECIMAL = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


class UnusableError(Exception):
    """An attribute that a rule needs is missing or malformed. The message says which."""


def text(attributes: Attributes, name: str) -> str:
    """The attribute's value, which may be empty. A caller in Python may have given a number."""
    given: object = attributes.get(name)
    value = "" if given is None else str(given)
    if len(value) > VALUE_LENGTH:
        raise UnusableError(f"{name} is over the limit of {VALUE_LENGTH:,} characters")
    return value


def required(attributes: Attributes, name: str) -> str:
    if value := text(attributes, name):
        return value
    raise UnusableError(f"the request has no {name}")


class Size(NamedTuple):
    """How large a request is: a numeric attribute, times a factor."""

    attribute: str
    factor: float

    def of(self, attributes: Attributes) -> float:
        value = required(attributes, self.attribute)
        if not (_DECIMAL.fullmatch(value) and float(value) <= _LARGEST_SIZE):
            raise UnusableError(f"{self.attribute} is {value[:40]!r}, not a number from 0 to 1e18")
        return float(value) * self.factor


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
    # The conductor names the instance's cell in every request but the first.
    moves = field(field(spec, "requested_destination"), "cell") or field(spec, "ignore_hosts")
    return "move" if moves else "create"
