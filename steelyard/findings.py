"""What the allocator's `Health` means, and what to do. The pages and the command line share it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from steelyard import durations
from steelyard.phrases import (
    ago,
    counted,
    enum_words,
    label_set,
    mebibytes,
    shortened,
    some,
    time_of_day,
)
from steelyard.v1 import allocator_pb2 as pb

Severity = Literal["error", "warning"]

HEALTH_UNKNOWN = "No leader has worked it out yet. If this lasts, check that a replica leads."
# The states of a target that only a leader knows.
NEED_HEALTH = ("unscraped", "failing", "stale-size", "shared-load-key")
NOT_SINCE_START = "not since the allocator started"
_EXAMPLE_LENGTH = 400
_LOSSES_TOLD = _SHARES_TOLD = 3
_CHECK_LOST = "Check that it runs, and whether it was killed for its memory."
_CHECK_UNHEARD = (
    "Check that the collector runs, reaches this allocator, and sends that name as its "
    "collector_id."
)

_LOSS_CAUSES = {
    pb.LOSS_CAUSE_STOPPED_POLLING: "it stopped polling",
    pb.LOSS_CAUSE_NOT_READY: "its pod stayed unready",
    pb.LOSS_CAUSE_OOM_KILLED: "it ran out of memory",
    pb.LOSS_CAUSE_CRASHED: "it crashed",
}
# The rest of "N targets are unscraped: ", and what to do.
_CAUSES = {
    pb.UNSCRAPED_CAUSE_NOT_POLLED: (
        "the owner does not poll the job",
        "Check that the collector runs, and that its config has the job. A Prometheus needs a new "
        "config for each new job: see steelyard collector-config --watch.",
    ),
    pb.UNSCRAPED_CAUSE_NOT_REPORTED: (
        "the owner reports no scrape",
        "Check that the collector runs, keeps these targets, and can still send its reports.",
    ),
    pb.UNSCRAPED_CAUSE_JUST_MOVED: (
        "the new owner has had no time to scrape",
        "This should pass after its next poll and scrape.",
    ),
    pb.UNSCRAPED_CAUSE_REFUSED: (
        "the owner refuses data",
        "Give the collector more memory, or add collectors.",
    ),
    pb.UNSCRAPED_CAUSE_FAILING: (
        "scrapes fail",
        "Check that the target is up, and that the collector can reach it.",
    ),
}
# What one collector does, what several do, and what to check.
_FAULTS = {
    pb.COLLECTOR_FAULT_FAILS_SCRAPES: (
        "fails scrapes that work elsewhere",
        "fail scrapes that work elsewhere",
        "Check its network, credentials and log.",
    ),
    pb.COLLECTOR_FAULT_REFUSES_DATA: (
        "refuses data",
        "refuse data",
        "Check its memory limiter, and whether its exporters keep up.",
    ),
    pb.COLLECTOR_FAULT_STOPPED_REPORTING: (
        "has stopped reporting",
        "have stopped reporting",
        "Check that it runs, and look in its log for why its reports do not arrive.",
    ),
    pb.COLLECTOR_FAULT_SUSPECTED: (
        "fails most scrapes",
        "fail most scrapes",
        "A few of its targets are being tried elsewhere, to see which is at fault.",
    ),
}


class Finding(NamedTuple):
    severity: Severity
    title: str
    detail: str
    only: str = ""  # the state by which its targets can be listed
    collector: str = ""  # set if it is about just one


UNKNOWN = Finding("warning", "It is not known whether targets are scraped.", HEALTH_UNKNOWN)


class Verdict(NamedTuple):
    """What to say when there is no problem."""

    title: str
    detail: str
    is_confirmed: bool


def unscraped_count(fleet: pb.ListCollectorsResponse) -> int:
    return fleet.unassigned_targets + sum(each.targets for each in _owned(fleet))


def of_scrapes(fleet: pb.ListCollectorsResponse) -> Iterator[Finding]:
    """The unscraped targets, by cause."""
    owned = _owned(fleet)
    owners = sorted(fleet.collectors, key=lambda c: -c.unscraped_targets)
    where = _listed("Collector", [c.name for c in owners if c.unscraped_targets])
    if len(owned) > 1:
        title = f"{unscraped_count(fleet):,} of {fleet.targets:,} targets are unscraped."
        yield Finding(min(map(_severity, owned)), title, where.strip(), "unscraped")
        where = ""
    if fleet.unassigned_targets:
        yield _unassigned(fleet)
    not_polling = {c.name for c in fleet.collectors if c.missed_poll}
    for each in sorted(owned, key=_severity):
        why, advice = _CAUSES.get(each.cause, (enum_words(pb.UnscrapedCause, each.cause), ""))
        if each.cause in (pb.UNSCRAPED_CAUSE_NOT_POLLED, pb.UNSCRAPED_CAUSE_NOT_REPORTED):
            quiet = [name for name in each.collectors if name in not_polling]
            if quiet and len(quiet) == len(each.collectors):
                why, advice = "the owner polls nothing at all", _CHECK_UNHEARD
            elif quiet:
                verb = "polls" if len(quiet) == 1 else "poll"
                advice = f"{some(quiet)} {verb} nothing at all. For the rest: {advice}"
        title = f"{counted(each.targets, 'target is', 'targets are')} unscraped: {why}."
        # An older allocator does not say which collector has which cause.
        whose = _first_few("Collector", each.collectors) or where
        yield Finding(_severity(each), title, _jobs(each) + whose + advice, "unscraped")


def of_polls(
    collectors: Sequence[pb.Collector], fleet: pb.ListCollectorsResponse
) -> Iterator[Finding]:
    """Those of these collectors that are lost, or do not poll."""

    def finding(chosen: Sequence[pb.Collector], what: str, detail: str) -> Finding:
        held = sum(c.targets for c in chosen)
        stranded = f"{counted(held, 'target')} may go unscraped. " if held else ""
        severity: Severity = "error" if any(map(_has_stopped, chosen)) else "warning"
        title = f"{{}} {'has' if len(chosen) == 1 else 'have'} {what}."
        return _about(chosen, severity, title, stranded + detail + _what_follows(chosen))

    # Expect no polls from a drained collector, or from any collector while there are no jobs.
    expected = [c for c in collectors if not c.safe_to_stop and (fleet.jobs or c.lost)]
    yield from _of_lost([c for c in expected if c.lost], fleet.start_time.seconds)
    present = [c for c in expected if not c.lost]
    if silent := [c for c in present if _has_stopped(c) and c.HasField("last_poll_time")]:
        last = ago(max(c.last_poll_time.seconds for c in silent))
        yield finding(silent, "stopped polling", f"The last poll was {last}.")
    unheard = [c for c in present if not c.HasField("last_poll_time")]
    if unheard and not fleet.has_peers:
        since = f"not polled since the allocator started, {ago(fleet.start_time.seconds)}"
        yield finding(unheard, since, _CHECK_UNHEARD)


def of_idle(
    collectors: Sequence[pb.Collector], fleet: pb.ListCollectorsResponse
) -> Iterator[Finding]:
    """Those of these collectors that only rebalancing would fill, while it is off."""
    if fleet.rebalancing or fleet.strategy != "least-weighted":
        return
    crowded = {(c.pool, c.zone) for c in fleet.collectors if c.targets > 1}
    empty = [c for c in collectors if not c.targets and (c.pool, c.zone) in crowded]
    if chosen := list(filter(_takes_targets, empty)):
        title = f"{{}} {'stays' if len(chosen) == 1 else 'stay'} empty, as rebalancing is off."
        detail = (
            "Only new targets go to such a collector. To move some there, set "
            "steelyard.rebalance.enabled to true."
        )
        yield _about(chosen, "warning", title, detail)


def of_reports(
    collectors: Sequence[pb.Collector], fleet: pb.ListCollectorsResponse
) -> Iterator[Finding]:
    """What these collectors' reports show to be wrong with them, or with the reports."""
    yield from _of_faults(collectors, fleet.health.faults_are_widespread)
    if chosen := [c for c in collectors if c.reports.unmatched_example]:
        labels = chosen[0].reports.unmatched_example
        names = sorted(labels, key=lambda name: (name not in ("job", "instance"), name))
        example = _example(names, [labels[name] for name in names])
        detail = (
            f"One has {example}. If this lasts, check that the collector sends its own name as "
            "collector_id, that it changes no label before it reports, and that no two of its "
            "targets have the same labels."
        )
        yield _about(chosen, "warning", "Some reports from {} match no target.", detail)
    if chosen := [c for c in collectors if _is_untimely(c, fleet.health)]:
        detail = "Compare its clock with the allocator's, and check its queue for a backlog."
        yield _about(chosen, "warning", "Reports from {} are ignored for their time.", detail)


def of_crashes(crashes: Sequence[pb.CollectorLoss]) -> Iterator[Finding]:
    """One for each cause and suspect, since one target may kill several collectors in turn."""
    alike: dict[tuple[int, str], list[pb.CollectorLoss]] = {}
    for crash in crashes:
        alike.setdefault((crash.cause, crash.suspect.target_id), []).append(crash)
    for group in alike.values():
        latest, names = group[0], list(dict.fromkeys(crash.collector for crash in group))
        what = "ran out of memory" if latest.cause == pb.LOSS_CAUSE_OOM_KILLED else "crashed"
        often = f" {len(group):,} times in an hour, last" if len(group) > 1 else ""
        title = f"{some(names)} {what}{often} {ago(latest.loss_time.seconds)}."
        yield Finding("error", title, _crash_advice(latest))


def of_memory(outlook: pb.MemoryOutlook) -> Iterator[Finding]:
    """The targets that the largest collector will soon be unable to scrape, even alone."""
    basis = "as the collectors report" if outlook.learned else "a typical cost"
    for each in outlook.largest:
        is_past = each.needed_bytes > outlook.largest_limit_bytes
        verb = "has outgrown" if is_past else "is about to outgrow"
        title = f"{shortened(each.instance)} in job {shortened(each.job)} {verb} every collector."
        detail = (
            f"Its {each.samples:,} samples need about {mebibytes(each.needed_bytes)}, at "
            f"{outlook.bytes_per_sample:,.0f} bytes a sample ({basis}), and the largest limit is "
            f"{mebibytes(outlook.largest_limit_bytes)}. Raise the limit, or shard that exporter."
        )
        yield Finding("error" if is_past else "warning", title, detail)


def of_sizes(fleet: pb.ListCollectorsResponse) -> Iterator[Finding]:
    """The sizes that cannot be trusted."""
    health = fleet.health
    if count := health.shared_load_keys:
        example = _example(fleet.load_feed.key_labels, health.shared_key_example)
        detail = (
            f"Each weighs as much as the largest with its key, such as {example}. Add a label "
            "that tells them apart to the pipeline's query and mapping, or use reports instead."
        )
        title = f"{counted(count, 'target shares', 'targets share')} a load key with another."
        yield Finding("warning", title, detail, "shared-load-key")
    count = fleet.measured_targets - health.fresh_sizes
    if count > 0 and fleet.size_sources and fleet.HasField("health"):
        detail = (
            f"Nothing has come lately from {size_sources(fleet, 'or')}, so the last size stands. "
            "Check that source, unless the target is down."
        )
        title = f"{counted(count, 'target has', 'targets have')} a stale size."
        yield Finding("warning", title, detail, "stale-size")
    if count := health.sampling_errors:
        title = f"{counted(count, 'target')} could not be sampled."
        detail = "Each keeps the weight that it had, and its explanation says why."
        only = "unmeasured" if fleet.measured_targets < fleet.targets else ""
        yield Finding("warning", title, detail, only)


def verdict(fleet: pb.ListCollectorsResponse) -> Verdict:
    """How far it is known that the targets which are not unscraped are scraped."""
    health, doubts = fleet.health, []
    if health.too_new:
        doubts.append(f"{counted(health.too_new, 'target is', 'targets are')} too new to tell.")
    if health.known_by_polls:
        doubts.append(
            f"For {counted(health.known_by_polls, 'target')}, only polls are seen, and not whether "
            f"scrapes succeed. {how_to_get_reports(fleet)}"
        )
    if doubts:
        how = "that polls can show" if health.known_by_polls else "so far"
        return Verdict(f"No problems {how}.", " ".join(doubts), is_confirmed=False)
    detail = "Collectors report a recent scrape of every target." if fleet.targets else ""
    return Verdict("No problems.", detail, is_confirmed=True)


def how_to_get_reports(fleet: pb.ListCollectorsResponse) -> str:
    if pb.SIZE_SOURCE_REPORTS not in fleet.size_sources:
        return "To see that, turn on steelyard.reports."
    mute = [c.name for c in fleet.collectors if c.targets and not c.reports.matched]
    if not mute:
        return "Check that every collector still sends reports."
    return (
        f"No report from {some(mute)} has been taken: steelyard collector-config prints a config "
        "that sends them."
    )


def size_sources(fleet: pb.ListCollectorsResponse, conjunction: str) -> str:
    """`the pipeline target-load and reports`."""
    pipeline = f"the pipeline {fleet.load_feed.pipeline}"
    names = (
        pipeline if each == pb.SIZE_SOURCE_LOAD_PIPELINE else enum_words(pb.SizeSource, each)
        for each in fleet.size_sources
    )
    return f" {conjunction} ".join(names)


def weight_origin(target: pb.Target) -> str:
    """`reports, 12s ago` for a weight whose measurement is known, or else its kind of source."""
    if target.weight_source == pb.WEIGHT_SOURCE_MEASURED and target.size_source:
        return f"{enum_words(pb.SizeSource, target.size_source)}, {ago(target.size_time.seconds)}"
    return enum_words(pb.WeightSource, target.weight_source)


def load_unit(fleet: pb.ListCollectorsResponse) -> str:
    if not fleet.measured_targets:
        return "units of static weight"
    return (fleet.load_unit or "samples_per_scrape").replace("_", " ")


def last_poll(collector: pb.Collector) -> str:
    """Polls are not stored, but a loss keeps the last one before it."""
    seconds = collector.last_poll_time.seconds
    if not seconds and collector.loss.cause == pb.LOSS_CAUSE_STOPPED_POLLING:
        seconds = collector.loss.last_poll_time.seconds
    return ago(seconds) if seconds else NOT_SINCE_START


def fault_state(collector: pb.Collector) -> str:
    if collector.fault == pb.COLLECTOR_FAULT_SUSPECTED:  # which would read as a suspect target
        return "most scrapes fail"
    return enum_words(pb.CollectorFault, collector.fault)


def _has_stopped(collector: pb.Collector) -> bool:
    """One missed poll is no problem, unless targets go unscraped too."""
    return collector.silent or (collector.missed_poll and collector.unscraped_targets > 0)


def _what_follows(silent: Sequence[pb.Collector]) -> str:
    if not (due := max(c.loss_due_time.seconds if c.targets else 0 for c in silent)):
        return ""
    return (
        f" Unless a poll comes, the targets move soon after {time_of_day(due)}, when "
        "steelyard.lost_after and three polls have passed."
    )


def _of_lost(lost: Sequence[pb.Collector], started: float) -> Iterator[Finding]:
    """The latest few each get their story."""
    lost = sorted(lost, key=lambda c: -c.loss.loss_time.seconds)
    told = [c for c in lost[:_LOSSES_TOLD] if c.HasField("loss")]
    for collector in told:
        loss, at = collector.loss, collector.loss.loss_time.seconds
        when = f"{time_of_day(at)}, {ago(at)}"
        why = _LOSS_CAUSES.get(loss.cause) or enum_words(pb.LossCause, loss.cause)
        state, advice = f"was lost at {when}", _CHECK_LOST
        if at <= started:
            state = f"is still lost, since {when}"
        elif loss.cause == pb.LOSS_CAUSE_STOPPED_POLLING and not collector.last_poll_time.seconds:
            why, advice = "it has not polled since the allocator started", _CHECK_UNHEARD
        if loss.cause == pb.LOSS_CAUSE_NOT_READY:
            advice = "Check its pod's events, and its node."
        detail = f"{_aftermath(loss)} {advice}"
        if loss.cause == pb.LOSS_CAUSE_STOPPED_POLLING and (last := loss.last_poll_time.seconds):
            earlier = durations.spell(max(at - last, 0))
            detail = f"Its last poll was at {time_of_day(last)}, {earlier} earlier. {detail}"
        yield _about([collector], "error", f"{{}} {state}: {why}.", detail)
    if rest := lost[len(told) :]:
        title = f"{{}} {'is' if len(rest) == 1 else 'are'} lost{' too' if told else ''}."
        yield _about(rest, "error", title, _CHECK_LOST)


def _aftermath(loss: pb.CollectorLoss) -> str:
    """Where its targets went, in whole sentences, with the heaviest part first."""
    places, sentences = loss.destinations, []
    if places.collectors == len(places.heaviest) == 1:
        count = counted(places.heaviest[0].targets, "target")
        sentences.append(f"{count} went to {shortened(places.heaviest[0].collector)}.")
    elif places.collectors:
        named = [
            f"{each.targets:,} to {shortened(each.collector)} (load {each.load:,})"
            for each in places.heaviest[:_SHARES_TOLD]
        ]
        if rest := places.collectors - len(named):
            named.append(f"and the rest to {counted(rest, 'other')}")
        sentences.append(f"{places.targets:,} targets moved: {', '.join(named)}.")
    if count_left := loss.unassigned_targets:
        sentences.append(f"{counted(count_left, 'target has', 'targets have')} no new owner.")
    return " ".join(sentences) or "No target had to move."


def _takes_targets(c: pb.Collector) -> bool:
    is_held_back = c.on_probation or c.filtered_out or c.holds_suspects or c.fault
    is_going = c.lost or c.silent or c.draining or c.terminating
    return c.HasField("last_poll_time") and not (is_held_back or is_going)


def _crash_advice(crash: pb.CollectorLoss) -> str:
    limit = f" than {mebibytes(crash.memory_limit_bytes)}" if crash.memory_limit_bytes else ""
    larger = f"collectors a larger memory limit{limit}"
    first_step = (
        f"Give {larger}"
        if crash.cause == pb.LOSS_CAUSE_OOM_KILLED
        else f"Read its last log (kubectl logs --previous). If it lacked memory, give {larger}"
    )
    if not crash.HasField("suspect"):
        return f"Its load was {crash.load:,}, and no target stands out. {first_step}, or add some."
    suspect = crash.suspect
    return (
        f"The suspect is {shortened(suspect.instance)} in job {shortened(suspect.job)}, with "
        f"{suspect.weight:,} of its load of {crash.load:,}. {first_step}, or shard that exporter."
    )


def _owned(fleet: pb.ListCollectorsResponse) -> list[pb.Health.Unscraped]:
    return [each for each in fleet.health.unscraped if each.cause != pb.UNSCRAPED_CAUSE_UNASSIGNED]


def _severity(unscraped: pb.Health.Unscraped) -> Severity:
    # In a large fleet some target is always down. A collector that is to blame is its own error.
    return "warning" if unscraped.cause == pb.UNSCRAPED_CAUSE_FAILING else "error"


def _unassigned(fleet: pb.ListCollectorsResponse) -> Finding:
    causes = fleet.health.unscraped
    jobs = "".join(_jobs(each) for each in causes if each.cause == pb.UNSCRAPED_CAUSE_UNASSIGNED)
    detail = f"{jobs}No collector scrapes them."
    if fleet.advised_collectors:
        detail += f" The load needs {counted(fleet.advised_collectors, 'collector')}."
    title = f"{counted(fleet.unassigned_targets, 'target is', 'targets are')} unassigned."
    return Finding("error", title, detail, "unassigned")


def _jobs(unscraped: pb.Health.Unscraped) -> str:
    return _first_few("Job", unscraped.jobs)


def _first_few(noun: str, names: Sequence[str]) -> str:
    # The API names only the first few, so how many more there are is not known.
    return f"{noun}s: {some(names[:3])} and more. " if len(names) > 3 else _listed(noun, names)


def _listed(noun: str, names: Sequence[str]) -> str:
    return f"{noun}{'s' if len(names) > 1 else ''}: {some(names)}. " if names else ""


def _of_faults(collectors: Sequence[pb.Collector], widespread: bool) -> Iterator[Finding]:
    faulty = [c for c in collectors if c.fault]
    if widespread and faulty:
        detail = (
            "So many collectors fail scrapes, refuse data or have stopped reporting that none "
            "hands its targets on. Check what they share: the network, credentials or the backend."
        )
        yield _about(faulty, "error", "Faults are widespread: {}.", detail)
        return
    for fault in sorted({c.fault for c in faulty}):
        chosen = [c for c in faulty if c.fault == fault]
        unknown = enum_words(pb.CollectorFault, fault)
        one, several, advice = _FAULTS.get(
            fault, (f"has a fault: {unknown}", f"have a fault: {unknown}", "")
        )
        title = f"{{}} {one if len(chosen) == 1 else several}."
        if fault == pb.COLLECTOR_FAULT_SUSPECTED:
            yield _about(chosen, "warning", title, f"Such a collector gets nothing new. {advice}")
        elif fault == pb.COLLECTOR_FAULT_STOPPED_REPORTING:
            yield _about(chosen, "error", title, f"Such a collector gets nothing new. {advice}")
        else:
            detail = f"Such a collector gets nothing new, and hands its targets on. {advice}"
            yield _about(chosen, "error", title, detail)


def _is_untimely(collector: pb.Collector, health: pb.Health) -> bool:
    """The counts only grow, and a few repeats are normal. So this looks for the harm."""
    reports = collector.reports
    if reports.untimely > reports.matched:
        return True
    is_missed = any(each.cause == pb.UNSCRAPED_CAUSE_NOT_REPORTED for each in health.unscraped)
    return is_missed and 0 < collector.targets == collector.unscraped_targets <= reports.untimely


def _about(chosen: Sequence[pb.Collector], severity: Severity, title: str, detail: str) -> Finding:
    """`title` has a place for the names."""
    names = [c.name for c in chosen]
    sole = names[0] if len(names) == 1 else ""
    return Finding(severity, title.format(some(names)), detail, collector=sole)


def _example(names: Sequence[str], values: Sequence[str]) -> str:
    return shortened(label_set(names, values), _EXAMPLE_LENGTH)
