"""Finds attribute names that look like a misspelling of a built-in one."""

import difflib
from collections.abc import Iterator

from metricsd.config import resources
from steelyard.daemon.documents import KeyPath

# As docs/reference/request-rules.md lists them.
_BUILT_IN = (
    "operation",
    "project_id",
    "flavor",
    "vcpus",
    "memory_mb",
    "disk_gb",
    "availability_zone",
    "image",
    "image_id",
    "namespace",
    "owner_kind",
    "priority_class",
)
_PREFIXES = ("extra_specs", "labels")
_CLOSE = 0.8  # difflib's default would take a custom name such as gpus for vcpus.


def advice(spec: resources.PipelineSpec) -> Iterator[tuple[KeyPath, str]]:
    """A key and a warning for each. Any name is legal, since a caller may send its own."""
    for key, name in _uses(spec):
        head, dot, rest = name.partition(".")
        known = _PREFIXES if dot else _BUILT_IN
        nearest = difflib.get_close_matches(head[:100].lower(), known, n=1, cutoff=_CLOSE)
        if nearest and head not in known:
            meant = nearest[0] + dot + rest
            yield key, f"{name!r} is not a built-in attribute; did you mean {meant!r}?"


def _uses(spec: resources.PipelineSpec) -> Iterator[tuple[KeyPath, str]]:
    for index, each in enumerate(spec.filters):
        yield from _step_uses(each, ("spec", "filters", index))
    for index, weigher in enumerate(spec.weighers):
        yield from _step_uses(weigher, ("spec", "weighers", index))
    if (penalty := spec.placement_penalty) and penalty.size:
        yield ("spec", "placementPenalty", "size", "attribute"), penalty.size.attribute


def _step_uses(
    step: resources.FilterStep | resources.WeigherStep, at: KeyPath
) -> Iterator[tuple[KeyPath, str]]:
    for name in step.when:
        yield (*at, "when", name), name
    for label, name in step.params.match.items():
        yield (*at, "params", "match", label), name
    if size := step.params.subtract:
        yield (*at, "params", "subtract", "attribute"), size.attribute
