"""What needs attention, and what to check: dead collectors, unscraped targets, then the worst."""

from collections.abc import Iterator, Sequence

from steelyard import findings
from steelyard.daemon.pages.parts import Problem, address
from steelyard.phrases import UNREADY_JOBS, counted, label_set, some
from steelyard.v1 import allocator_pb2 as pb

_LEADING_SENTENCES = 3  # a thousand failing jobs must not bury the other problems


def find(fleet: pb.ListCollectorsResponse, jobs: Sequence[pb.Job]) -> list[Problem]:
    places = {said: address("job", name=job.name) for job in jobs for said in job.problems}
    sentences = [_reported(said, places.get(said)) for said in fleet.problems]
    polls = list(map(_linked, findings.of_polls(fleet.collectors, fleet)))
    dead = [problem for problem in polls if problem.severity == "error"]
    others = [
        *_of_crashes(fleet.recent_crashes),
        *(problem for problem in polls if problem not in dead),
        *_of_collectors(fleet.collectors, fleet),
        *_of_targets(fleet),
        *_of_measurements(fleet),
        *map(_linked, findings.of_sizes(fleet)),
        *map(_linked, findings.of_memory(fleet.health.memory)),
        *_of_waiting_jobs(jobs),
        *_of_empty_jobs(jobs),
    ]
    others.sort(key=lambda problem: problem.severity != "error")
    unscraped = list(map(_linked, findings.of_scrapes(fleet)))
    if not fleet.HasField("health"):
        unscraped.append(_linked(findings.UNKNOWN))
    return [
        *dead,
        *unscraped,
        *sentences[:_LEADING_SENTENCES],
        *others,
        *sentences[_LEADING_SENTENCES:],
    ]


def of_collector(collector: pb.Collector, fleet: pb.ListCollectorsResponse) -> list[Problem]:
    crashes = [each for each in fleet.recent_crashes if each.collector == collector.name]
    polls = map(_linked, findings.of_polls([collector], fleet))
    found = [*_of_crashes(crashes), *polls, *_of_collectors([collector], fleet)]
    if count := collector.unscraped_targets:
        title = f"{count:,} of its targets {'is' if count == 1 else 'are'} unscraped."
        place = address("targets", collector=collector.name, only="unscraped")
        found.insert(0, Problem("error", title, "", place))
    return found


def of_job(job: pb.Job) -> list[Problem]:
    found = [_reported(said) for said in job.problems]
    if not job.known:
        found.insert(0, Problem("error", "Its targets are not known yet.", UNREADY_JOBS))
    return found


def _of_crashes(crashes: Sequence[pb.CollectorLoss]) -> Iterator[Problem]:
    for finding in findings.of_crashes(crashes):
        yield Problem(finding.severity, finding.title, finding.detail, address("moves"))


def _of_collectors(
    collectors: Sequence[pb.Collector], fleet: pb.ListCollectorsResponse
) -> Iterator[Problem]:
    if not collectors:
        advice = (
            "List them under steelyard.collectors, or check collector_selector or collectors_from."
        )
        yield Problem("error", "There are no collectors.", advice)
    yield from map(_linked, findings.of_idle(collectors, fleet))
    yield from map(_linked, findings.of_reports(collectors, fleet))


def _linked(finding: findings.Finding) -> Problem:
    place = None
    if finding.only:
        place = address("targets", only=finding.only)
    elif finding.collector:
        place = address("collector", name=finding.collector)
    return Problem(finding.severity, finding.title, finding.detail, place)


def _reported(sentence: str, place: str | None = None) -> Problem:
    """Splits a problem from the API, usually "where: cause", into a title and a detail."""
    where, colon, cause = sentence.partition(": ")
    return Problem("error", where + colon.strip(), cause, place)


def _of_targets(fleet: pb.ListCollectorsResponse) -> Iterator[Problem]:
    if count := fleet.suspect_targets:
        title = f"{counted(count, 'target is', 'targets are')} suspected of crashing collectors."
        detail = (
            "Suspects are tried on a collector of their own, and are not scraped between trials. "
            "Once the cause is fixed, steelyard clear-suspects ends the wait."
        )
        yield Problem("error", title, detail, address("targets", only="suspect"))
    if count := fleet.oversize_targets:
        title = f"{counted(count, 'target is', 'targets are')} larger than max_load."
        detail = "A target is never split, so it needs a larger collector or fewer series."
        yield Problem("warning", title, detail, address("targets", only="oversize"))
    if count := fleet.invalid_annotations:
        title = f"{counted(count, 'target has', 'targets have')} an invalid weight annotation."
        detail = "Anything but an integer from 1 to 100 is ignored."
        yield Problem("warning", title, detail, address("targets", only="invalid-annotation"))


def _of_measurements(fleet: pb.ListCollectorsResponse) -> Iterator[Problem]:
    feed, count = fleet.load_feed, fleet.targets - fleet.measured_targets
    if not ((feed.pipeline or fleet.size_sources) and count):
        return
    place = address("targets", only="unmeasured")
    if fleet.measured_targets or not feed.pipeline:
        # New targets are no problem, and those that sampling failed on have one of their own.
        if count > fleet.health.too_new + fleet.health.sampling_errors:
            title = f"{counted(count, 'target has', 'targets have')} no measurement."
            detail = (
                f"Each has a static weight or an estimate until its size comes from "
                f"{findings.size_sources(fleet, 'or')}. A target that is down has no size."
            )
            if pb.SIZE_SOURCE_REPORTS in fleet.size_sources and fleet.health.known_by_polls:
                detail += f" {findings.how_to_get_reports(fleet)}"
            yield Problem("warning", title, detail, place)
    elif feed.loads:
        example = label_set(feed.key_labels, feed.example_key)
        detail = (
            f"The pipeline {feed.pipeline} gives {counted(feed.loads, 'load')}, such as "
            f"{example}, but none matches a target's final labels. Check its mapping."
        )
        yield Problem("error", "No target has a measurement.", detail, place)
    else:
        detail = f"The pipeline {feed.pipeline} gives no loads. metricsd's page may say why."
        yield Problem("warning", "No target has a measurement.", detail, place)


def _of_waiting_jobs(jobs: Sequence[pb.Job]) -> Iterator[Problem]:
    discovered = (job for job in jobs if job.HasField("discovered_targets"))
    if waiting := [job for job in discovered if not (job.known or job.problems)]:
        title = f"Still waiting for discovery: {some([job.name for job in waiting])}."
        yield Problem("warning", title, UNREADY_JOBS, _place_of(waiting))


def _of_empty_jobs(jobs: Sequence[pb.Job]) -> Iterator[Problem]:
    discovered = (job for job in jobs if job.HasField("discovered_targets"))
    empty = [job for job in discovered if not (job.kept_targets or job.problems)]
    kinds = {
        "Discovery finds nothing": [j for j in empty if j.known and not j.discovered_targets],
        "Every discovered target is dropped": [
            j for j in empty if j.known and j.discovered_targets
        ],
    }
    for cause, chosen in kinds.items():
        if chosen:
            title = f"{counted(len(chosen), 'job has', 'jobs have')} no targets."
            detail = f"{cause}: {some([job.name for job in chosen])}."
            yield Problem("warning", title, detail, _place_of(chosen))


def _place_of(jobs: Sequence[pb.Job]) -> str | None:
    return address("job", name=jobs[0].name) if len(jobs) == 1 else address("jobs")
