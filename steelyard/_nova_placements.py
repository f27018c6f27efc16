"""Counts each of Nova's hosts' recent placements, for the weigher's penalty.

This is loaded into Nova, so it keeps to Python 3.9.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable
from typing import Any

from steelyard import attributes
from steelyard._recent import Choice, Choices, Growth
from steelyard.decisions import Decisions

# A host's usage, in the unit of each attribute that a penalty may be sized by.
_USAGE: dict[str, Callable[[Any], float]] = {
    "vcpus": operator.attrgetter("vcpus_used"),
    "memory_mb": lambda host: host.total_usable_ram_mb - host.free_ram_mb,
    "disk_gb": lambda host: host.disk_mb_used / 1024,
}


class Placements:
    """Each host's recent placements. Nova makes this before it forks, so workers share choices."""

    def __init__(self) -> None:
        self._choices = Choices()
        # By the penalty's size, which a reload may change: usage in two units cannot be compared.
        self._growth: dict[attributes.Size | None, Growth] = {}

    def count(self, decisions: Decisions, spec: Any, hosts: list[Any]) -> list[float]:
        size, window, now = decisions.penalty_size, decisions.penalty_window, time.monotonic()
        keys = [hash((host.host, host.nodename, size)) for host in hosts]
        usage = dict(zip(keys, self._usage(size, hosts)))  # noqa: B905
        instance = hash(attributes.field(spec, "instance_uuid"))
        choices = self._choices.made_after(now - window, besides=instance)
        counts = self._growth.setdefault(size, Growth()).placements(usage, choices, now, window)
        if size:
            return [counts[key] for key in keys]
        # Builds in progress are all that a scheduler knows of the time before it started.
        return [max(counts[key], host.num_io_ops) for key, host in zip(keys, hosts)]  # noqa: B905

    def remember(self, decisions: Decisions, spec: Any, host: Any) -> None:
        instance, size = attributes.field(spec, "instance_uuid"), decisions.penalty_size
        # After a multi-create Nova weighs the last instance again, only to list alternate hosts.
        if instance is None or getattr(spec, "_steelyard_placed", None) == instance:
            return
        spec._steelyard_placed = instance
        choice = Choice(
            instance=hash(instance),
            host=hash((host.host, host.nodename, size)),
            made_at=time.monotonic(),
            size=decisions.placement_size(attributes.of_request_spec(spec)),
            usage=self._usage(size, [host])[0],
        )
        self._choices.add(choice)

    @staticmethod
    def _usage(size: attributes.Size | None, hosts: list[Any]) -> list[float]:
        if size is None:
            return [host.num_instances for host in hosts]
        used = _USAGE.get(size.attribute, lambda host: 0.0)
        return [used(host) * size.factor for host in hosts]
