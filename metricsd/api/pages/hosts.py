"""Builds the pages' table that has a row for each subject and a column for each step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from steelyard.decisions import Contribution, Decisions, Filter, Key, Ranking


class Check(NamedTuple):
    """What one filter says of one subject."""

    rule: Filter
    value: float | None
    reason: str | None  # set if it excludes the subject


@dataclass(frozen=True)
class Row:
    key: Key
    verdict: str
    tone: str
    score: float
    checks: list[Check]
    contributions: list[Contribution]
    penalty: float = 0.0


def select(decisions: Decisions, search: str, only_excluded: bool) -> list[Key]:
    """The subjects that match `search`: excluded ones first, then by descending score."""
    wanted = search.casefold()
    keys = [key for key in decisions.scores if any(wanted in part.casefold() for part in key)]
    excluded = set(filter(decisions.excludes, keys)) if decisions.filters else set()
    return sorted(
        excluded if only_excluded else keys,
        key=lambda key: (key not in excluded, -decisions.scores[key], key),
    )


def row(decisions: Decisions, key: Key) -> Row:
    checks = [Check(rule, rule.values.get(key), rule.reason(key)) for rule in decisions.filters]
    against = [check.rule for check in checks if check.reason]
    verdict = "kept", "fine"
    if against:
        verdict = ("avoided", "warning") if all(f.soft for f in against) else ("excluded", "error")
    score = decisions.scores.get(key, decisions.unknown_score)
    return Row(key, *verdict, score, checks, decisions.explain(key))


def ranked_rows(
    decisions: Decisions, ranking: Ranking, placements: Mapping[str, float]
) -> list[Row]:
    passed = [
        replace(
            row(decisions, (host,)),
            verdict=f"#{place}",
            tone="fine" if place == 1 else "",
            score=score,
            penalty=decisions.penalty_amount * placements.get(host, 0),
        )
        for place, (host, score) in enumerate(zip(ranking.hosts, ranking.scores, strict=True), 1)
    ]
    refused = (row(decisions, (rejection.host,)) for rejection in ranking.rejected)
    rows = passed + [replace(each, verdict="refused", tone="error") for each in refused]
    unknown = set(ranking.unknown_hosts)
    return [_as_unknown(each) if each.key[0] in unknown else each for each in rows]


def _as_unknown(ranked: Row) -> Row:
    """It keeps its place, which is what a scheduler would be told, but must not look like a win."""
    tone = "error" if ranked.tone == "error" else "warning"
    return replace(ranked, verdict=f"{ranked.verdict}, unknown host", tone=tone)


def parse(typed: str, decisions: Decisions) -> list[str]:
    """Splits typed host names at commas and white space. A line that is a known name is kept."""
    names = []
    for line in map(str.strip, typed.splitlines()):
        names += [line] if (line,) in decisions.scores else line.replace(",", " ").split()
    return list(dict.fromkeys(names))
