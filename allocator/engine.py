"""Connects the allocator's inputs to the writer, and swaps them when the config changes."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import structlog

from allocator.config import prometheus_check
from allocator.config.jobs import Job
from allocator.config.settings import Sampling
from allocator.config.top_level import ConfigFile
from allocator.discovery.delegated.supervisor import Supervisor
from allocator.inputs.adoption import Adoption
from allocator.inputs.collector_pods import CollectorPods
from allocator.inputs.discovered_collectors import DiscoveredCollectors
from allocator.inputs.generated_jobs import GeneratedJobs
from allocator.inputs.jobs import Context, JobDiscovery
from allocator.inputs.last_served import LastServed
from allocator.inputs.metricsd import MetricsdWatcher, watchers_for
from allocator.inputs.node_zones import NodeZones
from allocator.inputs.own_replicas import OwnReplicas
from allocator.inputs.sampling import Sampler, fetch_counter
from allocator.inputs.sampling_gate import Gate
from allocator.inputs.sizing import SizingLoop
from allocator.placement import events
from allocator.state.core import Core, RoleChanged
from allocator.state.leadership import Leadership
from allocator.state.writer import Writer
from steelyard.daemon import clock, schema
from steelyard.kubernetes.clusters import Clusters
from steelyard.phrases import some

# The first placement waits this long for every job and for the loads, so that it sees the
# heaviest targets first. One slow source must not hold up the rest for longer. Sampling's
# placement_wait is added to it.
_WARM_UP_SECONDS = 5.0
_READY_SECONDS = 30.0  # the longest that a slow source may keep the pod unready
_DRY_RUN_SAMPLING_SECONDS = 60.0  # the least placement_wait under `waits_for_inputs`
_ADOPTION_SECONDS = 300.0  # after that, what the other allocator served is out of date
_RECENT_SECONDS = 90.0  # how long a poll under an unknown name, or a refusal, stays a problem

log = structlog.get_logger()


class Input(Protocol):
    @property
    def attempted(self) -> asyncio.Event:
        """Set once it has had its first answer, or has failed to get one."""

    @property
    def problems(self) -> list[str]:
        """What is wrong now, for the pages and the CLI."""

    def run(self) -> Coroutine[Any, Any, None]:
        """Emits events until it is cancelled."""


class Engine:
    """Starts and stops the inputs. It belongs to the event loop."""

    def __init__(
        self,
        core: Core,
        folder: Path,
        adoption: Adoption | None = None,
        *,
        leadership: Leadership | None = None,
        state_dir: Path | None = None,
        prometheus: str = prometheus_check.DEFAULT_PROGRAM,
        waits_for_inputs: bool = False,
    ) -> None:
        """`folder` is the config file's. `waits_for_inputs` lifts the start-up deadlines, and
        serves a job as soon as each of its sources has answered or failed.

        Close `writer` once nothing can ask it anything.
        """
        config = core.allocation.config
        self.writer = Writer(core, leadership)
        self.leads = False  # a follower has no inputs but its jobs
        self.jobs: dict[str, JobDiscovery] = {}
        self.watchers: list[MetricsdWatcher] = []
        self.generated: GeneratedJobs | None = None
        self.sizing: SizingLoop | None = None
        self.sampling_fetches = fetch_counter()
        self.refused_reload: str | None = None
        self.refused_reports: dict[str, tuple[float, str]] = {}  # when and why, by collector
        self.started = asyncio.Event()  # the first placement has been published
        self.ready = asyncio.Event()  # every input's first answer has been published
        self._config, self._folder, self._adoption = config, folder, adoption
        self._waits_for_inputs = waits_for_inputs
        self._generated_jobs: Sequence[Job] | None = None
        self._pods: CollectorPods | None = None
        self._discovered: DiscoveredCollectors | None = None
        self._replicas: OwnReplicas | None = None
        self._nodes: NodeZones | None = None
        self._is_elected = leadership is not None
        self._sampler: Sampler | None = None
        self._tasks: dict[Input, asyncio.Task[None]] = {}
        self._group = asyncio.TaskGroup()
        self._switching = asyncio.Lock()
        kubeconfig = config.kube_config_file_path
        self._clusters = Clusters(Path(kubeconfig) if kubeconfig else None)
        self._last_served = LastServed(self.writer, state_dir)
        self._context = Context(
            folder,
            self._clusters,
            Supervisor(prometheus, folder),
            self._last_served.labels,
            lambda: self._config.steelyard.discovery,
            skips_deadline=waits_for_inputs,
        )

    async def run(self) -> None:
        """As the only replica."""
        async with self.opened():
            await self.lead()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Clusters]:
        async with self._clusters, self._group:
            self._group.create_task(self._last_served.run())
            self._group.create_task(self._context.prometheus.run())
            yield self._clusters

    async def lead(self) -> None:
        """Discovers and places, until it is cancelled."""
        async with self._switching:  # monitors that arrive meanwhile must wait for the adoption
            self.leads = True
            self.started.clear()
            if not self.writer.published.latest.known_jobs:
                self.ready.clear()
            await self.writer.emit(RoleChanged(leads=True))
            if self._adoption and self.writer.published.latest.summary.jobs:
                # Otherwise each restart would go back to what a forgotten old allocator serves.
                log.info("not adopting, since there is stored state")
                self._adoption = None
            if self._adoption:
                await self._adoption.fetch()
            await self._switch()
        sampling_wait = self._sampler.settings.placement_wait if self._sampler else 0
        await self._inputs_attempted(_WARM_UP_SECONDS + sampling_wait)
        await self.writer.flush()
        async with asyncio.TaskGroup() as group:
            group.create_task(self.writer.run(), name="writer")
            self.started.set()
            await self._inputs_attempted(_READY_SECONDS)
            await self.writer.flush()
            self.ready.set()
            await asyncio.sleep(_ADOPTION_SECONDS)
            self._adoption = None

    async def follow(self) -> None:
        """Stops discovering and placing. Call it once `lead` has ended."""
        self.leads = False
        async with self._switching:
            self._stop_discovery()
            self._stop(self._pods, self._discovered, self._nodes, self.sizing, *self.watchers)
            self._pods = self._discovered = self._nodes = self.sizing = None
            self.watchers = []
            await self.writer.emit(RoleChanged(leads=False))
            await self._switch()
        self.started.set()
        self.ready.set()

    async def reconfigure(self, config: ConfigFile) -> None:
        await self.started.wait()
        async with self._switching:
            old, self._config = self._config, config
            self._stop_outdated(old)
            await self._switch(config)

    def why_not_placing(self) -> str | None:
        reason = self.writer.leadership.why_not_placing()
        return reason or (None if self.leads else "not leading yet")

    def problems(self) -> list[str]:
        found = [problem for each in self._tasks for problem in each.problems]
        found += self._adoption.problems if self._adoption else ()
        own = *self.writer.leadership.problems(), self._unstored(), self.refused_reload
        return list(filter(None, [*own, *found, self._unlisted_collector(), *self._refusals()]))

    def input_problem_counts(self) -> dict[str, int]:
        """For the inputs that have no other metric."""

        def count(*inputs: Input | None) -> int:
            return sum(len(each.problems) for each in inputs if each)

        return {
            "collectors": count(self._pods, self._discovered),
            "zones": count(self._nodes),
            "monitors": count(self.generated),
        }

    def _unstored(self) -> str | None:
        error = self.writer.store_error
        return error and f"{error}; placing goes on, but a restart would lose the latest changes"

    def _unlisted_collector(self) -> str | None:
        poll = self.writer.last_unlisted_poll
        fleet = self.writer.published.latest.summary.collectors
        if not poll or poll.collector in fleet or clock.now() - poll.at > _RECENT_SECONDS:
            return None
        hint = schema.suggest(poll.collector, fleet)
        return f"{poll.collector!r} polls, but is not a listed collector and gets no targets{hint}"

    def _refusals(self) -> Iterator[str]:
        by_reason: dict[str, list[str]] = {}
        for name, (at, reason) in sorted(self.refused_reports.items()):
            if clock.now() - at <= _RECENT_SECONDS:
                by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            yield f"reports from {some(names)} are refused: {reason}"

    def _stop_outdated(self, old: ConfigFile) -> None:
        def differs(*keys: str) -> bool:
            return any(getattr(old, key) != getattr(self._config, key) for key in keys)

        selection = "selects_collectors", "collector_selector", "collector_not_ready_grace_period"
        if differs("collector_namespace", *selection):
            self._stop(self._pods, self._replicas)
            self._pods = self._replicas = None
        if DiscoveredCollectors.reads(old) != DiscoveredCollectors.reads(self._config):
            self._stop(self._discovered)
            self._discovered = None
        if differs("selects_collectors") or not self._config.steelyard.zones.enabled:
            self._stop(self._nodes)
            self._nodes = None
        if not self._config.steelyard.sizing.target_load:
            self._stop(self.sizing)
            self.sizing = None
        if self._replicas:
            self._replicas.config = self._config
        limits_differ = old.steelyard.discovery.limits != self._config.steelyard.discovery.limits
        if limits_differ or differs("collector_namespace", "prometheus_cr"):
            self._stop(self.generated)
            self.generated = None
        if old.steelyard.metricsd != self._config.steelyard.metricsd:
            self._stop(*self.watchers)
            self.watchers = []
        before, after = old.steelyard.sampling, self._config.steelyard.sampling
        if before != after and (before.enabled or after.enabled):
            self._stop_discovery()  # a new sampler learns the targets as they are listed again

    def _stop_discovery(self) -> None:
        for name in list(self.jobs):
            self._stop_job(name)
        self._stop(self._sampler)
        self._sampler = None

    def _stop_job(self, name: str) -> None:
        self._stop(self.jobs.pop(name))
        if self._sampler:
            self._sampler.close_gate(name)

    async def _start_sampler(self, settings: Sampling) -> None:
        if self._waits_for_inputs:
            wait = max(settings.placement_wait, _DRY_RUN_SAMPLING_SECONDS)
            settings = settings.model_copy(update={"placement_wait": wait})
        sampler = Sampler(settings, self.writer, self.started, self.sampling_fetches)
        await sampler.read_state()
        self._sampler = sampler
        self._tasks[sampler] = self._group.create_task(sampler.run())

    def _start_job(self, job: Job, relabels: bool) -> None:
        gate = self._sampler.gate(job, relabels=relabels) if self._sampler else None
        emit = gate.emit if gate else self.writer.emit
        found = JobDiscovery(job, self._context, emit, relabels=relabels)
        self.jobs[job.job_name] = found
        self._tasks[found] = self._group.create_task(self._discover(found, gate))

    def _start_missing(self) -> None:
        config = self._config
        if self.leads and config.selects_collectors and not self._pods:
            self._pods = CollectorPods(config, self._clusters.default(), self.writer.emit)
            if not self._is_elected:
                name = os.environ.get("HOSTNAME") or socket.gethostname()
                cluster = self._clusters.default()
                self._replicas = OwnReplicas(config, name, cluster, self.writer.emit)
        if self.leads and config.steelyard.collectors_from and not self._discovered:
            self._discovered = DiscoveredCollectors(config, self._context, self.writer)
        if self._pods and config.steelyard.zones.enabled and not self._nodes:
            self._nodes = NodeZones(self._clusters.default(), self.writer.emit)
        if self.leads and config.steelyard.sizing.target_load and not self.sizing:
            self.sizing = SizingLoop(self.writer, self.started, self._is_discovery_failing)
        if config.prometheus_cr.enabled and not self.generated:
            self.generated = GeneratedJobs(
                config, self._clusters, self._regenerate, lambda: self._config.can_serve_secrets
            )
        if self.leads and not self.watchers:
            self.watchers = watchers_for(config.steelyard, self._folder, self.writer.emit)
        for each in (
            self._pods,
            self._discovered,
            self._replicas,
            self._nodes,
            self.sizing,
            self.generated,
            *self.watchers,
        ):
            if each and each not in self._tasks:
                self._tasks[each] = self._group.create_task(each.run())

    def _is_discovery_failing(self) -> bool:
        return any(job.problems for job in self.jobs.values())

    async def _regenerate(self, jobs: Sequence[Job]) -> None:
        async with self._switching:
            self._generated_jobs = jobs
            await self._switch()

    async def _switch(self, new_config: ConfigFile | None = None) -> None:
        """Bring the jobs up to date, in one step with `new_config` if there is one.

        A removed job's discovery is stopped first, so that no late event brings its targets back.
        A job that changed keeps its old targets until its new ones are all known.
        """
        jobs, relabels = self._wanted_jobs(), self._config.relabels
        for name, running in list(self.jobs.items()):
            if jobs is not None and (running.job, running.relabels) != (jobs.get(name), relabels):
                self._stop_job(name)

        changes: list[events.Event] = [events.ConfigChanged(new_config)] if new_config else []
        if jobs is not None:
            changes.append(events.JobsChanged(jobs.values()))
        await self.writer.emit(*changes)
        if not self.leads:
            await self.writer.flush()
        elif self._config.steelyard.sampling.enabled and not self._sampler:
            await self._start_sampler(self._config.steelyard.sampling)
        for name, job in (jobs or {}).items():
            if self.leads and name not in self.jobs:
                self._start_job(job, relabels)
                await asyncio.sleep(0)  # let probes be answered while 1,000 jobs start
        self._start_missing()

    def _wanted_jobs(self) -> dict[str, Job] | None:
        """None until the monitors have been listed once."""
        generated = self._generated_jobs if self._config.prometheus_cr.enabled else ()
        if generated is None:
            return None
        return {job.job_name: job for job in (*generated, *self._config.config.jobs())}

    async def _discover(self, discovery: JobDiscovery, gate: Gate | None) -> None:
        name, adoption = discovery.job.job_name, self._adoption
        if adoption and name in adoption.lists:
            self._last_served.adopted[name] = await asyncio.to_thread(adoption.labels, name)
            served = await asyncio.to_thread(adoption.take, discovery.job, discovery.relabels)
            await self.writer.emit(events.TargetsAdopted(served))
        async with asyncio.TaskGroup() as group:
            if gate:
                group.create_task(gate.run())
            await discovery.run()

    def _stop(self, *inputs: Input | None) -> None:
        for each in filter(None, inputs):
            self._tasks.pop(each).cancel()
            each.attempted.set()

    async def _inputs_attempted(self, at_most: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if self._waits_for_inputs else at_most):
                while True:
                    async with self._switching:
                        waiting = [each for each in self._tasks if not each.attempted.is_set()]
                    if not waiting:
                        return
                    await waiting[0].attempted.wait()
