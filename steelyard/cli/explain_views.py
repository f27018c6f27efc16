"""What became of a target, laid out for a terminal with the answer first."""

from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from steelyard import terminal
from steelyard.phrases import ago, counted, label_origin, some
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb

_Kept = pb.ExplainTargetResponse.Kept

_ROWS = 6
_MOST_IN_REPLY = 100  # of each kind
_ON_REQUEST = "--all explains each, with its labels. --job NAME looks in one job."


def everything(reply: pb.ExplainTargetResponse) -> RenderableType:
    tables = [_fact_table(_kept_facts(kept), "Labels", kept.target.labels) for kept in reply.kept]
    tables += [
        _fact_table(_dropped_facts(drop), "Discovered", drop.discovered_labels)
        for drop in reply.dropped
    ]
    return Group(*(part for facts in tables for part in (facts, "")))


def answer(reply: pb.ExplainTargetResponse) -> RenderableType:
    """Every monitor discovers every pod, so most matches are drops that nobody asked about."""
    kept, dropped = reply.kept, reply.dropped
    if len(kept) + len(dropped) == 1:
        return everything(reply)
    jobs = list(dict.fromkeys(drop.job for drop in dropped))
    drops = f"{_count(dropped, 'match is', 'matches are')} dropped, in {counted(len(jobs), 'job')}"
    if not kept:
        # The job whose rules it passed the most of is probably the one that was meant for it.
        furthest = max(dropped, key=lambda d: d.rule_index if d.rule else float("inf"))
        heading = f"Not scraped: {drops}. This one passed the most rules:"
        return Group(heading, "", _fact_table(_dropped_facts(furthest)), "", _ON_REQUEST)
    first = _fact_table(_kept_facts(kept[0], is_brief=True)) if len(kept) == 1 else _several(kept)
    rest = [printable(f"Besides, {drops}: {some(jobs)}.")] if dropped else []
    return Group(first, "", *rest, _ON_REQUEST)


def _several(kept: Sequence[_Kept]) -> RenderableType:
    """The unscraped come first."""
    table = terminal.table("Job", "Instance", "Weight", "Owner", "Scrapes", numeric=("Weight",))
    for each in sorted(kept, key=lambda each: not each.target.unscraped)[:_ROWS]:
        place, scrapes = each.target.assignment, each.scrape_explanation.partition("; ")[0]
        row = place.job, place.instance, f"{each.target.weight:,}", place.collector or "none"
        table.add_row(*map(printable, (*row, scrapes)))
    heading = f"{_count(kept, 'target is', 'targets are')} kept"
    if unscraped := sum(bool(each.target.unscraped) for each in kept):
        heading += f", and {counted(unscraped, 'is', 'are')} not scraped"
    more = [f"and {len(kept) - _ROWS:,} more"] if len(kept) > _ROWS else []
    return Group(f"{heading}.", table, *more)


def _count(matches: Sequence[object], one: str, several: str) -> str:
    at_least = "at least " if len(matches) >= _MOST_IN_REPLY else ""
    return at_least + counted(len(matches), one, several)


def _kept_facts(kept: _Kept, *, is_brief: bool = False) -> dict[str, str]:
    target, place = kept.target, kept.target.assignment
    has_url = kept.scrape_url and (target.unscraped or not is_brief)
    return {
        "Target": f"{place.instance} in job {place.job} (id {place.target_id})",
        **({"URL": kept.scrape_url} if has_url else {}),
        **({"Scrapes": kept.scrape_explanation} if kept.scrape_explanation else {}),
        **({"Sampling": kept.sampling_explanation} if kept.sampling_explanation else {}),
        "Weight": f"{target.weight:,}: {kept.weight_explanation}",
        "Owner": f"{place.collector or 'none'}, since {ago(place.since_time.seconds)}",
        "Placement": kept.placement_explanation,
    }


def _dropped_facts(drop: pb.DroppedTarget) -> dict[str, str]:
    return {
        "Target": f"{drop.discovered_labels['__address__']} in job {drop.job}",
        "Not scraped": drop.explanation,
        **({"Rule": drop.rule} if drop.rule else {}),
        **({"It read": _read_by_rule(drop)} if drop.read_labels else {}),
    }


def _fact_table(
    facts: Mapping[str, str], heading: str = "", labels: Mapping[str, str] | None = None
) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, fact in facts.items():
        grid.add_row(name, printable(fact))
    if labels:
        pairs = (f'{name}="{value}"' for name, value in sorted(labels.items()))
        grid.add_row(heading, "\n".join(map(printable, pairs)))
    return grid


def _read_by_rule(drop: pb.DroppedTarget) -> str:
    return "; ".join(
        f'{name}="{value}", {label_origin(value, drop.discovered_labels.get(name, ""))}'
        for name, value in sorted(drop.read_labels.items())
    )
