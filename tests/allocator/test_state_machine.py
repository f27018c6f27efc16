"""Drives targets, collectors, weights, polls, time, restarts and failovers in any order."""

import contextlib
import dataclasses
import itertools
import json
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from allocator.config.settings import WeightOverride
from allocator.placement import events, what_if
from allocator.placement.health import scrape_status, survey
from allocator.placement.model import Collector, Handoff, Reason
from allocator.placement.outcomes import Unscraped
from allocator.placement.peaks import LONGEST_CYCLE
from allocator.placement.placer import Refused
from allocator.state.records import reason_in_schema_1
from lab.simulation import Simulation

WITHOUT_REPORTS = Simulation(0).config
JOBS = ["a", "b"]
POOL = {"name": "p", "targets": {"instance": "b[0-5]"}, "collectors": {"id": "c[34]"}}
CONTROLLER = "__meta_kubernetes_pod_controller_name"
NOWHERE = (
    Reason.NO_COLLECTOR,
    Reason.NO_ROOM,
    Reason.AWAITING_TRIAL,
    Reason.AWAITING_COLLECTOR,
    Reason.NO_COLLECTOR_IN_POOL,
)
LEARNED_AGAIN = (
    "load_key",
    "has_load",
    "override",
    "first_since",
    "size_source",
    "measured_at",
    "sampled_at",
    "sampling_error",
    "outcome",
    "avoided",
    "highest",
    "former_owners",
    "home",
    "pool_key",
)
LEADERS_OWN = (
    "job_polls",
    "reports",
    "fault",
    "crashed_at",
    "on_probation",
    "zone",
    "labels",
    "pool_key",
)

collector_names = st.sampled_from([f"c{n}" for n in range(5)])
fleets = st.dictionaries(collector_names, st.sampled_from([1, 1, 2])).map(
    lambda fleet: [
        {"name": name, "capacity": capacity, "zone": "xy"[int(name[1]) % 2], "labels": {"id": name}}
        for name, capacity in fleet.items()
    ]
)
target_sets = st.integers(0, 2**16 - 1).map(lambda bits: [n for n in range(16) if bits >> n & 1])


def records_of(table):
    """Every field but those that a new leader works out again, so that a new one is not missed."""

    def plain(value):
        if isinstance(value, Collector):
            return value.name
        return fields(value) if isinstance(value, Handoff) else value

    def fields(record, *but):
        names = type(record).__annotations__  # which a dataclass and a Struct both have
        return {name: plain(getattr(record, name)) for name in names if name not in but}

    return (
        {i: fields(s, *LEARNED_AGAIN) for i, s in table.assignments.items()},
        {name: fields(c, "owned", "leaving", *LEADERS_OWN) for name, c in table.collectors.items()},
        table.overrides,
        table.history.entries,
    )


def stored_fields_of(table):
    """Leaves out only what a restart learns again, so that a new field must be stored or named."""
    assignments, collectors, *rest = records_of(table)
    for fields in assignments.values():
        target = fields["target"]
        fields["target"] = target.job, target.interval, target.workload, target.replica_key
        fields["reason"] = reason_in_schema_1(fields["reason"], has_owner=bool(fields["owner"]))
        if fields["handoff"]:
            del fields["handoff"]["revision"]
    for fields in collectors.values():
        fields["unfetched"] = {job: u.scrape_interval for job, u in fields["unfetched"].items()}
        del fields["node"], fields["capacity"], fields["last_poll"]
    return assignments, collectors, *rest


def entries(target_list):
    return sorted(json.loads(target_list.body), key=str)


class Allocator(RuleBasedStateMachine):
    @initialize(
        strategy=st.sampled_from(["least-weighted"] * 3 + ["consistent-hashing", "per-node"])
    )
    def start(self, strategy):
        self.folder = tempfile.TemporaryDirectory(
            dir="/dev/shm" if Path("/dev/shm").is_dir() else None
        )
        self.simulation = Simulation(
            3,
            jobs=JOBS,
            top_level={
                "allocation_strategy": strategy,
                "allocation_fallback_strategy": "least-weighted",
            },
            state_dir=Path(self.folder.name),
            reports={"enabled": True},
            rebalance={"cooldown": "2m", "max_moved": 0.3},
        )
        self.expected = {}
        for job in JOBS:
            self.discover(job, range(8))

    def teardown(self):
        if hasattr(self, "simulation"):
            self.simulation.close()
            self.folder.cleanup()

    @rule(job=st.sampled_from(JOBS), numbers=target_sets, shift=st.sampled_from([0, 0, 1]))
    def discover(self, job, numbers, shift=0):
        self.expected[job] = {f"{job}{n}" for n in numbers}
        pods = [
            {"__address__": f"{job}{n}", CONTROLLER: f"app{(n + shift) % 3}" if n % 2 else ""}
            | {"zone": ("x", "x", "y", "")[n % 4]}
            for n in numbers
        ]
        self.simulation.discover(pods, job)

    @rule(random=st.randoms(use_true_random=True), top=st.sampled_from([10, 100, 3000]))
    def measure(self, random, top):
        names = [f"{job}{n}" for job in JOBS for n in range(16) if random.random() < 0.8]
        self.simulation.measure({name: round(top ** random.random()) - 1 for name in names})

    @rule(collectors=fleets)
    def list_collectors(self, collectors):
        self.simulation.configure(collectors=collectors)

    @rule(
        max_load=st.sampled_from([None, None, 50, 2000]),
        dedicated=st.sampled_from(["none", "a1", "[ab][12]"]),
        handoff=st.sampled_from(["overlap", "overlap", "immediate"]),
    )
    def configure(self, max_load, dedicated, handoff):
        overrides = [{"match": {"instance": dedicated}, "dedicated": True}]
        self.simulation.configure(max_load=max_load, weight_overrides=overrides, handoff=handoff)

    @rule(zones=st.booleans(), pools=st.sampled_from([[], [], [POOL]]))
    def partition(self, zones, pools):
        self.simulation.configure(zones={"enabled": zones, "target_label": "zone"}, pools=pools)

    @rule()
    def measuring_is_turned_off_and_on(self):
        self.simulation.configure(metricsd={}, reports={})
        self.simulation.configure(metricsd={"load_pipeline": "load"}, reports={"enabled": True})

    @rule(broken=st.sets(collector_names, max_size=2), down=st.sampled_from(["none", "a1", "b"]))
    def scrape(self, broken, down):
        def size(collector, instance):
            return None if collector in broken or instance.startswith(down) else 10 + len(instance)

        self.simulation.scrape(60, size)

    @rule(name=collector_names, draining=st.booleans())
    def drain(self, name, draining):
        table = self.simulation.table
        if name in table.collectors:
            scraped = {s for s in table.assignments.values() if s.owner and not s.suspect}
            with contextlib.suppress(Refused):
                self.simulation.drain(name, draining)
            assert not draining or not scraped & table.unassigned, "a drain dropped a target"

    @rule(names=st.sets(collector_names))
    def filter_collectors(self, names):
        self.simulation.emit(events.CollectorsFiltered(names))

    @rule(pattern=st.sampled_from(["a.*", "b[0-3]"]), weight=st.sampled_from([1, 30]))
    def override(self, pattern, weight):
        override = WeightOverride.model_validate({"match": {"instance": pattern}, "weight": weight})
        self.simulation.emit(events.OverrideRequested(override.patterns, override))

    @rule()
    def a_forecast_changes_nothing(self):
        simulation, rule = self.simulation, WeightOverride(match={"job": ".*"}, weight=9)
        before = records_of(simulation.table), self.snapshot()
        copy = simulation.leader.core.snapshot(simulation.now)
        what_if.forecast(copy, [events.OverrideRequested(rule.patterns, rule)])
        assert (records_of(simulation.table), self.snapshot()) == before

    @rule(name=collector_names)
    def poll(self, name):
        self.simulation.poll(name)

    @rule(seconds=st.sampled_from([1, 30, 700]))
    def wait(self, seconds):
        self.simulation.wait(seconds)

    @rule(silent=st.sets(collector_names, max_size=2), seconds=st.sampled_from([30, 150]))
    def run(self, silent, seconds):
        self.simulation.silent = silent
        self.simulation.run(seconds)

    @rule(blow=st.sampled_from([Simulation.restart, Simulation.fail_over]))
    def a_restart_or_a_failover_changes_nothing(self, blow):
        self.simulation.emit(
            events.CollectorsFiltered(())
        )  # metricsd says it again after a restart
        self.forget_reports()  # the collectors send them again
        self.simulation.wait(60)
        self.simulation.measure({})  # estimates are brought up to date by each word from metricsd
        for _ in range(3):  # a move between zones makes room for others
            self.simulation.wait(0)
        before = self.snapshot()
        blow(self.simulation)
        assert self.snapshot() == before

    @rule()
    def rebalancing_ends(self):
        simulation = self.simulation
        simulation.silent = set()
        simulation.run(30)
        simulation.wait(LONGEST_CYCLE)  # for probations, and for peaks that are held
        simulation.run(3000)
        settled = self.snapshot()
        assert not simulation.table.handoffs
        simulation.run(600)
        assert self.snapshot() == settled

    def forget_reports(self):
        self.simulation.configure(reports={})
        self.simulation.configure(reports={"enabled": True})

    def snapshot(self):
        simulation = self.simulation
        served = {
            (c, j): simulation.served(c, j) for c in simulation.table.collectors for j in JOBS
        }
        return simulation.owners(), simulation.loads(), served

    @invariant()
    def each_target_is_served_to_its_owner_and_during_a_handoff_to_one_more(self):
        simulation, table = self.simulation, self.simulation.table
        owners, _, served = self.snapshot()
        assert owners.keys() == set().union(*self.expected.values())
        assert set().union(*served.values()) <= owners.keys()
        for assignment in table.assignments.values():
            instance = assignment.target.labels["instance"]
            scrapers = sorted(c for (c, _), listed in served.items() if instance in listed)
            holders = [assignment.owner, assignment.handoff and assignment.handoff.previous]
            assert scrapers == sorted(holder.name for holder in holders if holder)
            assert (assignment.owner is None) == (assignment.reason in NOWHERE) == (not scrapers)
        assert simulation.published.latest.summary.unassigned == list(owners.values()).count(None)

    @invariant()
    def a_follower_holds_and_serves_the_same(self):
        leader, follower = self.simulation.leader, self.simulation.follower()
        served, mirrored = leader.published, follower.published
        assert records_of(follower.table) == records_of(leader.table)
        assert mirrored.latest.number == served.latest.number
        assert mirrored.latest.known_jobs == served.latest.known_jobs
        for key in itertools.product(JOBS, leader.table.collectors):
            assert entries(mirrored.target_list(*key)) == entries(served.target_list(*key))

    @invariant()
    def what_is_stored_equals_what_is_in_memory(self):
        for replica in self.simulation.leader, self.simulation.follower():
            assert stored_fields_of(replica.store.load()) == stored_fields_of(replica.table)

    @invariant()
    def a_target_is_unscraped_only_for_cause(self):
        table, config = self.simulation.table, self.simulation.config
        served_pools = {c.pool_key.pool for c in table.collectors.values() if c.in_service}
        for assignment in table.assignments.values():
            in_service = assignment.home.pool in served_pools
            if assignment.owner and not table.handoffs:
                assert assignment.owner.pool_key.pool == assignment.home.pool
            assert (
                assignment.owner
                or assignment.suspect
                or assignment.reason is Reason.AWAITING_COLLECTOR
                or config.steelyard.max_load
                or not in_service
            )
            assert not (assignment.owner and assignment.owner.lost)

    @invariant()
    def the_survey_agrees_with_each_target(self):
        allocation, now = self.simulation.allocation, self.simulation.now
        found = Counter(
            scrape_status(a, allocation, now) for a in allocation.table.assignments.values()
        )
        by_polls = dataclasses.replace(allocation, config=WITHOUT_REPORTS)
        has_reports = any(c.reports for c in allocation.table.collectors.values())
        if not (has_reports or any(a.outcome for a in allocation.table.assignments.values())):
            allocation = by_polls  # which lets it judge whole groups at once
        health = survey(allocation, now, faults_are_widespread=False)
        counts = {cause: sum(jobs.values()) for cause, jobs in health.unscraped.items()}
        assert counts == {cause: n for cause, n in found.items() if isinstance(cause, Unscraped)}

    @invariant()
    def loads_are_the_sum_of_weights(self):
        table = self.simulation.table
        for collector in table.collectors.values():
            owned = [
                assignment
                for assignment in table.assignments.values()
                if assignment.owner is collector
            ]
            assert collector.load == sum(assignment.weight for assignment in owned)
            assert collector.leaving_load == sum(a.weight for a in collector.leaving_assignments())

    @invariant()
    def max_load_is_passed_only_by_a_target_alone(self):
        config = self.simulation.config
        if config.steelyard.max_load and config.allocation_strategy == "least-weighted":
            for c in self.simulation.table.collectors.values():
                assert c.load <= config.steelyard.max_load or c.target_count == 1 or c.quarantine


# Shrinking a failure takes minutes, so it is left out.
TestAllocator = Allocator.TestCase
TestAllocator.settings = settings(max_examples=100, stateful_step_count=30, phases=[Phase.generate])
