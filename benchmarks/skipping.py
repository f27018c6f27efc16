"""A benchmark that lacks a program is not run, and its goals are then neither met nor missed."""

from lab import kubernetes, target_allocator
from lab.otelcol import find_otelcol
from lab.processes import find_program


class Skipped(Exception):
    """Its text is the script that installs what is missing."""


def require(found: object, installer: str) -> None:
    if not found:
        raise Skipped(installer)


def require_prometheus() -> None:
    require(find_program("prometheus"), "scripts/get-prometheus")


def require_collector_pods() -> None:
    """What `lab.collector_set` runs."""
    require(all(map(find_program, kubernetes.PROGRAMS)), "scripts/get-kubernetes")
    require(find_otelcol(), "scripts/get-otelcol")
    require(target_allocator.find_target_allocator(), target_allocator.INSTALLER)
