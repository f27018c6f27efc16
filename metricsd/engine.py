"""The main loop: applies configurations, runs the pollers and evaluates the pipelines."""

import asyncio
import time
from collections.abc import Iterable, Mapping

import structlog

from metricsd.config.linked import Config, FilterStep, Pipeline
from metricsd.datasources.poller import Poller
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.replies import Result
from metricsd.evaluation import scoring
from metricsd.evaluation.mapping import Table
from metricsd.pipelines.state import PipelineState, ReservationListener
from metricsd.pipelines.usage import StepKey
from metricsd.records.recorder import Recorder
from metricsd.records.store import Retention
from steelyard.daemon import waiting

log = structlog.get_logger()

_Fresh = Mapping[str, Result]


class UnknownPipelineError(Exception):
    def __init__(self, what: str, config: Config) -> None:
        known = ", ".join(sorted(config.pipelines)) or "none"
        hint = "; some resources are refused, and `steelyard status` says why"
        super().__init__(f"{what}; the pipelines are: {known}{hint if config.refused else ''}")


class Engine:
    """Evaluates a pipeline again whenever one of its query results changes or goes stale.

    It belongs to the event loop. `run` is the only writer of `config`, `pollers`, `tables` and
    `pipeline_states`, so handlers read them without locks. Evaluations run in a worker thread, one
    at a time.
    """

    def __init__(
        self, config: Config, recorder: Recorder | None = None, *, at: float | None = None
    ) -> None:
        """With no `recorder`, it keeps no records. `at` is a past Unix time to query."""
        self.config = config
        self.recorder = recorder or Recorder(None, Retention(max_age=0, max_bytes=0))
        self.pollers: dict[str, Poller] = {}
        self.pipeline_states: dict[str, PipelineState] = {}
        self.tables: dict[str, Table | None] = {}
        self.ready = asyncio.Event()
        """Set once every query that decisions need has been tried. A reload leaves it set."""
        self.reload_errors: list[str] = []
        """Why the latest reload was refused, if it was."""
        self.peer_problems: dict[str, str] = {}
        """By address, what is wrong with each peer whose reservations cannot be seen."""
        self.cluster_problems: list[str] = []
        """Why the cluster's resources cannot be followed, or their status be written."""
        self.on_reservation: list[ReservationListener] = []
        """Told of each reservation that this replica makes."""
        self._wanted = config, asyncio.Event()
        self._wake = asyncio.Event()
        self._all_tried = asyncio.Event()
        self._pool = QueryPool(at)
        self._tasks: dict[Poller, asyncio.Task[None]] = {}
        self._inputs: dict[tuple[str, str], list[Result | None]] = {}
        self._adopt(config)

    def pipeline_state(self, pipeline: str) -> PipelineState:
        if pipeline not in self.pipeline_states:
            raise UnknownPipelineError(f"no pipeline is named {pipeline[:100]!r}", self.config)
        return self.pipeline_states[pipeline]

    async def reconfigure(self, config: Config) -> None:
        """Returns once `config` is in force.

        A datasource that has not changed keeps its data. A pipeline that gains a query keeps its
        old decisions until that has been tried, so that a reload never looks like stale data.
        """
        in_force = asyncio.Event()
        self._wanted = config, in_force
        self._wake.set()
        await in_force.wait()

    async def catch_up(self) -> None:
        """Returns once every result that is in has been evaluated."""
        await self.reconfigure(self._wanted[0])

    async def wait_for_queries(self) -> None:
        """Returns once every query, even a shadow step's, has been tried and evaluated."""
        self._all_tried.clear()
        self._wake.set()
        await self._all_tried.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.recorder.run(), name="recorder")
            while True:
                self._wake.clear()
                config, in_force = self._wanted
                if config is not self.config:
                    self._adopt(config)
                self._supervise_pollers(group)
                next_expiry = await self._evaluate()
                in_force.set()
                await waiting.set_or_after(
                    next_expiry and next_expiry - time.monotonic(), self._wake
                )

    def _adopt(self, config: Config) -> None:
        self.config = config
        for warning in config.warnings:
            log.warning("check the configuration", problem=str(warning))
        self._inputs.clear()
        self.pollers = {
            name: old if (old := self.pollers.get(name)) and old.datasource == new else Poller(new)
            for name, new in config.datasources.items()
        }
        self._pool.keep_only(config.datasources.values())
        for name in self.pipeline_states.keys() - config.pipelines.keys():
            self.pipeline_states[name].close()
        self.pipeline_states = {
            name: self.pipeline_states.get(name)
            or PipelineState(name, self.recorder, self.on_reservation)
            for name in config.pipelines
        }
        self.tables = {name: self.tables.get(name) for name in config.knowledges}

    def _supervise_pollers(self, group: asyncio.TaskGroup) -> None:
        for poller in self._tasks.keys() - self.pollers.values():
            self._tasks.pop(poller).cancel()
        for name, poller in self.pollers.items():
            if poller not in self._tasks:
                work = poller.run(self._pool, self._wake.set)
                self._tasks[poller] = group.create_task(work, name=f"poll {name}")

    async def _evaluate(self) -> float | None:
        """Recomputes what depends on a changed result. Returns the time of the next expiry."""
        now = time.monotonic()
        fresh = {name: r for name, p in self.pollers.items() if (r := p.fresh_result(now))}
        untried = {name for name, poller in self.pollers.items() if not poller.tried}
        next_expiry = min((self.pollers[name].expires_at for name in fresh), default=None)
        results = {name: result.series for name, result in fresh.items()}

        for name, knowledge in self.config.knowledges.items():
            if self._inputs_changed(("Knowledge", name), [knowledge.datasource or ""], fresh):
                self.tables[name] = await asyncio.to_thread(scoring.build_table, knowledge, results)
        for name, pipeline in self.config.pipelines.items():
            if pipeline.required & untried:
                continue
            if self._inputs_changed(("Pipeline", name), pipeline.datasources, fresh):
                state = self.pipeline_states[name]
                new = await asyncio.to_thread(
                    scoring.evaluate,
                    pipeline,
                    results,
                    self.tables,
                    state.evaluation,
                    self.config.hash,
                )
                _log_changes(state.evaluation, new)
                state.usage.follow_shadows(_shadow_forms(pipeline, self.config))
                await state.publish(new)
        pipelines = self.config.pipelines.values()
        for_shadows = set().union(*(p.datasources for p in pipelines))
        for_shadows.difference_update(*(p.required for p in pipelines))
        if untried <= for_shadows:
            self.ready.set()
        if not untried:
            self._all_tried.set()
        return next_expiry

    def _inputs_changed(
        self, resource: tuple[str, str], datasources: Iterable[str], fresh: _Fresh
    ) -> bool:
        before = self._inputs.get(resource)
        self._inputs[resource] = [fresh.get(name) for name in datasources]
        return self._inputs[resource] != before


def _shadow_forms(pipeline: Pipeline, config: Config) -> dict[StepKey, object]:
    """Each shadow step with its query, so that an edit to either can be noticed."""
    return {
        ("filter" if isinstance(step, FilterStep) else "weigher", step.id): (
            step,
            config.datasources[step.datasource].spec.query,
        )
        for step in pipeline.steps
        if step.shadow
    }


def _log_changes(old: scoring.Evaluation | None, new: scoring.Evaluation) -> None:
    about = log.bind(pipeline=new.decisions.pipeline)
    if (stale := new.decisions.stale_steps) != (old.decisions.stale_steps if old else []):
        if stale:
            about.warning("steps are stale and follow their onStale", steps=stale)
        else:
            about.info("no step is stale any more")
    suspended = old.decisions.suspended_filters if old else []
    for step in new.filters:
        if step.suspended and not step.shadow and step.id not in suspended:
            counts = {"excluded": step.excluded, "known": len(new.known)}
            about.warning(
                "a filter is past its maxExcluded, and is suspended", step=step.id, **counts
            )
        elif step.id in suspended and not step.suspended:
            about.info("a filter is no longer suspended", step=step.id)
    if new.excludes_all != bool(old and old.excludes_all):
        if new.excludes_all:
            about.warning("the pipeline excludes every host that it knows")
        else:
            about.info("the pipeline no longer excludes every host")
