"""Builds the parts of the API's replies that say whether targets are scraped."""

from collections import Counter
from collections.abc import Mapping

from allocator.api.timestamps import timestamp
from allocator.config.settings import Settings
from allocator.placement.allocation import Allocation
from allocator.placement.health import scrape_status
from allocator.placement.model import Assignment
from allocator.placement.outcomes import CollectorReports, Health, MemoryOutlook, Unscraped
from allocator.targets import shown
from allocator.targets.target import format_id
from steelyard.daemon.label_secrets import masked_value
from steelyard.v1 import allocator_pb2 as pb

_NAMED = 5
_EXAMPLE_SECONDS = 300.0
_MAX_UINT64 = 2**64 - 1


def health(found: Health, allocation: Allocation, mask: bool) -> pb.Health:
    return pb.Health(
        unscraped=[
            pb.Health.Unscraped(
                cause=_code(cause),
                targets=sum(by_job.values()),
                jobs=_most(by_job),
                collectors=_most(found.unscraped_owners.get(cause, {})),
            )
            for cause in Unscraped
            if (by_job := found.unscraped.get(cause))
        ],
        known_by_polls=found.known_by_polls,
        too_new=found.too_new,
        fresh_sizes=found.fresh_sizes,
        shared_load_keys=found.shared_load_keys,
        shared_key_example=load_key(found.shared_key_example, allocation, mask),
        sampling_errors=found.sampling_errors,
        faults_are_widespread=found.faults_are_widespread,
        cross_zone_ratio=found.cross_zone_ratio,
        memory=_memory(found.memory, mask) if found.memory else None,
    )


def load_key(key: tuple[str, ...], allocation: Allocation, mask: bool) -> list[str]:
    """With `mask`, without the secrets of a target that has this key."""
    if not (key and mask):
        return list(key)
    holders = (a.target for a in allocation.table.assignments.values() if a.load_key == key)
    secrets = next(map(shown.secrets, holders), set[str]())
    named = zip(allocation.load_key_labels, key, strict=False)
    return [masked_value(name, value, secrets) for name, value in named]


def _memory(found: MemoryOutlook, mask: bool) -> pb.MemoryOutlook:
    return pb.MemoryOutlook(
        largest_limit_bytes=min(found.largest_limit, _MAX_UINT64),
        bytes_per_sample=found.bytes_per_sample,
        learned=found.is_learned,
        outgrowing_targets=found.outgrowing,
        largest=[
            pb.MemoryOutlook.Target(
                target_id=format_id(each.target.id),
                job=each.target.job,
                instance=shown.instance(each.target, mask=mask),
                samples=each.samples,
                needed_bytes=min(each.needed_bytes, _MAX_UINT64),
            )
            for each in found.largest
        ],
    )


def reports(found: CollectorReports, now: float, mask: bool) -> pb.CollectorReports:
    is_recent = now - found.example_at < _EXAMPLE_SECONDS
    example = found.masked_example if mask else found.unmatched_example
    refused = round(min(sum(found.refused_points.values()), _MAX_UINT64))
    return pb.CollectorReports(
        last_report_time=timestamp(found.last_at),
        matched=found.matched,
        unmatched=found.unmatched,
        untimely=found.untimely,
        unmatched_example=example if is_recent else None,
        memory_bytes=found.memory_bytes and min(found.memory_bytes, _MAX_UINT64),
        refused_points=refused if found.refused_points else None,
    )


def unscraped_cause(
    assignment: Assignment, allocation: Allocation, now: float
) -> pb.UnscrapedCause.ValueType:
    """A follower can tell only that a target has no owner."""
    if allocation.health or not assignment.owner:
        status = scrape_status(assignment, allocation, now)
        if isinstance(status, Unscraped):
            return _code(status)
    return pb.UNSCRAPED_CAUSE_UNSPECIFIED


def size_sources(settings: Settings) -> list[pb.SizeSource.ValueType]:
    is_on = {
        pb.SIZE_SOURCE_LOAD_PIPELINE: bool(settings.metricsd.load_pipeline),
        pb.SIZE_SOURCE_REPORTS: settings.reports.enabled,
        pb.SIZE_SOURCE_SAMPLING: settings.sampling.enabled,
    }
    return [source for source, on in is_on.items() if on]


def _most(counts: Mapping[str, int]) -> list[str]:
    return [name for name, _ in Counter(counts).most_common(_NAMED)]


def _code(cause: Unscraped) -> pb.UnscrapedCause.ValueType:
    return pb.UnscrapedCause.Value(f"UNSCRAPED_CAUSE_{cause.name}")
