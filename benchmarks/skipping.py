"""A benchmark that lacks a program is not run, and its goals are then neither met nor missed."""

from lab.processes import find_program


class Skipped(Exception):
    """Its text is the script that installs what is missing."""


def require(found: object, installer: str) -> None:
    if not found:
        raise Skipped(installer)


def require_prometheus() -> None:
    require(find_program("prometheus"), "scripts/get-prometheus")
