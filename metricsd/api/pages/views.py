"""Gathers what each page shows. Decisions and results never change, so a thread may read them."""

from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import TypeVar

from metricsd.api import status
from metricsd.api.pages import hosts, problems
from metricsd.api.pages.steps import Step, steps_of
from metricsd.engine import Engine
from metricsd.pipelines.state import NotReadyError
from steelyard import attributes
from steelyard.daemon import schema
from steelyard.daemon.pages.parts import Problem, Slice
from steelyard.daemon.pages.site import Page, PageError, Query, off_loop
from steelyard.decisions import Decisions
from steelyard.v1 import metricsd_pb2 as pb

_MOST_HOSTS = 200
_MOST_CHARACTERS = 60_000
_USE_THE_CLI = "For more, use steelyard rank."
_SAMPLE_SERIES = 10

Named = TypeVar("Named", pb.PipelineStatus, pb.DatasourceStatus)


class Views:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def overview(self, query: Query) -> Page:
        report = status.describe(self._engine)
        context = {
            "problems": self._problems(report),
            "config_hash": report.config_hash,
            "pipelines": Slice(report.pipelines, query, parameter="pipelines"),
            "datasources": Slice(report.datasources, query, parameter="datasources"),
            "knowledges": Slice(report.knowledges, query, parameter="knowledges"),
        }
        return Page("overview.html", context)

    async def problems(self, query: Query) -> Page:
        found = self._problems(status.describe(self._engine))
        return Page("problems.html", {"problems": Slice(found, query)})

    async def pipeline(self, query: Query) -> Page:
        report = status.describe(self._engine)
        pipeline = _named("pipeline", report.pipelines, query.get("name", ""))
        decisions, steps = self._decisions(pipeline.name), self._steps([pipeline])
        used = self._engine.config.pipelines[pipeline.name].datasources
        found = [
            *problems.of_datasources([each for each in report.datasources if each.name in used]),
            *problems.of_pipeline(pipeline, steps),
        ]
        search, only = query.get("search", "").strip(), query.get("only", "")
        keys = Slice(await off_loop(hosts.select, decisions, search, only == "excluded"), query)
        context = {
            "pipeline": pipeline,
            "decisions": decisions,
            "problems": problems.worst_first(found),
            "steps": steps,
            "chosen": {"name": pipeline.name, "search": search, "only": only},
            "keys": keys,
            "rows": [hosts.row(decisions, key) for key in keys.rows],
        }
        return Page("pipeline.html", context)

    async def rank(self, query: Query) -> Page:
        """Calls `Decisions.rank` directly, so that a page view is not counted as a Rank call."""
        report = status.describe(self._engine)
        pipeline = _named("pipeline", report.pipelines, query.get("pipeline", ""))
        decisions = self._decisions(pipeline.name)
        placements = dict(self._engine.pipeline_state(pipeline.name).placements())
        names, request = query.get("hosts", ""), query.get("attributes", "")
        if len(names) + len(request) > _MOST_CHARACTERS:
            message = f"The form takes at most {_MOST_CHARACTERS:,} characters. {_USE_THE_CLI}"
            raise PageError(HTTPStatus.BAD_REQUEST, message)
        typed = hosts.parse(names, decisions)
        pairs = [line.strip() for line in request.splitlines() if line.strip()]
        form = {"pipeline": pipeline, "typed": "\n".join(typed), "attributes": "\n".join(pairs)}

        def refused(why: str) -> Page:
            found = [Problem("error", "Nothing was ranked.", why)]
            context = {"decisions": decisions, "problems": found, "rows": []}
            return Page("rank.html", form | context, HTTPStatus.BAD_REQUEST)

        if len(typed) > _MOST_HOSTS:
            limit = f"The form ranks at most {_MOST_HOSTS} hosts, and these are {len(typed):,}."
            return refused(f"{limit} {_USE_THE_CLI}")
        try:
            decisions = await off_loop(decisions.for_request, attributes.parse(pairs))
            ranking = await off_loop(decisions.rank, typed, (), placements)
        except ValueError as error:
            return refused(str(error))
        context = {
            "decisions": decisions,
            "problems": list(problems.of_ranking(ranking, decisions)),
            "rows": hosts.ranked_rows(decisions, ranking, placements),
        }
        return Page("rank.html", form | context)

    async def datasource(self, query: Query) -> Page:
        report = status.describe(self._engine)
        source = _named("datasource", report.datasources, query.get("name", ""))
        steps = [s for s in self._steps(report.pipelines) if s.status.datasource == source.name]
        knowledges = [each for each in report.knowledges if each.datasource == source.name]
        found = [
            *problems.of_datasources([source]),
            *problems.of_knowledges(knowledges),
            *(problem for step in steps for problem in problems.of_step(step)),
        ]
        result = self._engine.pollers[source.name].result
        context = {
            "source": source,
            "problems": problems.worst_first(found),
            "steps": Slice(steps, query),
            "knowledges": knowledges,
            "series": result.series[:_SAMPLE_SERIES] if result else (),
        }
        return Page("datasource.html", context)

    def _problems(self, report: pb.GetStatusResponse) -> list[Problem]:
        return problems.find(report, self._steps(report.pipelines))

    def _steps(self, pipelines: Iterable[pb.PipelineStatus]) -> list[Step]:
        return [step for pipeline in pipelines for step in steps_of(pipeline, self._engine)]

    def _decisions(self, pipeline: str) -> Decisions:
        try:
            return self._engine.pipeline_state(pipeline).decisions
        except NotReadyError as error:
            raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None


def _named(kind: str, resources: Sequence[Named], name: str) -> Named:
    by_name = {each.name: each for each in resources}
    if name not in by_name:
        message = f"no {kind} is named {name[:100]!r}{schema.suggest(name[:100], by_name)}"
        raise PageError(HTTPStatus.NOT_FOUND, message)
    return by_name[name]
