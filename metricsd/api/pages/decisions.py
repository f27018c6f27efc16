"""The page that searches the records of past rankings."""

import time
from http import HTTPStatus

from metricsd.engine import Engine
from steelyard import instants
from steelyard.cli.decision_views import step_columns
from steelyard.daemon.pages.parts import ROWS, Problem
from steelyard.daemon.pages.site import Page, Query
from steelyard.v1 import metricsd_pb2 as pb

_IN_FULL = 5
_FIELDS = ("id", "host", "pipeline", "since", "until")


async def view(engine: Engine, query: Query) -> Page:
    """It lists the matches. With an id, or with a record's time as `at`, it gives their reasons."""
    chosen = {name: query.get(name, "").strip() for name in _FIELDS}
    at = query.get("at", "")
    in_full = bool(chosen["id"] or at)
    wanted = pb.ListDecisionsRequest(
        id=chosen["id"],
        host=chosen["host"],
        pipeline=chosen["pipeline"],
        limit=_IN_FULL if in_full else ROWS,
    )
    try:
        for field, text in (
            (wanted.since, at or chosen["since"]),
            (wanted.until, at or chosen["until"]),
        ):
            if text:
                field.FromMicroseconds(round(instants.parse(text, time.time()) * 1e6))
    except ValueError as error:
        reply, status = pb.ListDecisionsResponse(), HTTPStatus.BAD_REQUEST
        problems = [Problem("error", "Nothing was searched.", str(error))]
    else:
        reply, status = await engine.recorder.search(wanted), HTTPStatus.OK
        problems = [Problem("warning", "Records may be missing.", each) for each in reply.problems]
    context = {
        "reply": reply,
        "problems": problems,
        "has_error": status is not HTTPStatus.OK,
        "chosen": chosen,
        # A pipeline that has been removed still has its records.
        "pipelines": sorted({*engine.pipeline_states, chosen["pipeline"]} - {""})[: 4 * ROWS],
        "in_full": in_full,
        "columns_of": step_columns,
        "spell": instants.spell,
    }
    return Page("decisions.html", context, status)
