import random
from collections import Counter

import pytest

from allocator.config.settings import WeightOverride
from allocator.placement import events
from allocator.placement.model import Reason
from lab.simulation import Simulation


def names(count, prefix="t"):
    return [f"{prefix}{n}" for n in range(count)]


def placed(collectors, loads, **settings):
    """The loads are known before the targets are placed."""
    simulation = Simulation(collectors, **settings)
    simulation.measure(loads)
    simulation.discover(loads)
    return simulation


def company(simulation, instance):
    return simulation.assignment(instance).owner.target_count - 1


def test_with_no_weights_it_balances_counts():
    simulation = Simulation(3)
    simulation.discover(names(100))
    assert simulation.loads() == {"c0": 34, "c1": 33, "c2": 33}


def test_a_giant_is_alone():
    simulation = placed(2, {"giant": 500_000} | dict.fromkeys(names(100), 5000))
    assert company(simulation, "giant") == 0


def test_equal_shards_get_a_collector_each():
    simulation = placed(20, dict.fromkeys(names(20), 80_000))
    assert set(simulation.loads().values()) == {80_000}


def test_new_targets_are_spread_and_nothing_moves():
    old = dict.fromkeys(names(40), 10_000)
    simulation = placed(4, old)
    loads = old | dict.fromkeys(names(4, "new"), 50_000)
    simulation.measure(loads)
    simulation.discover(loads)
    simulation.run(600)
    assert set(simulation.loads().values()) == {150_000}
    assert simulation.moves() == 0


def test_a_tie_goes_to_the_fewest_of_that_job_then_to_the_lowest_name():
    simulation = Simulation(2, jobs=["a", "b"])
    simulation.discover(["a0"], "a")
    simulation.discover(["b0"], "b")
    simulation.discover(["a0", "a1"], "a")
    assert simulation.owners() == {"a0": "c0", "b0": "c1", "a1": "c1"}


def test_the_order_of_discovery_does_not_matter():
    rng = random.Random(1)
    loads = {name: rng.choice([10, 10, 500]) for name in names(200)}
    shuffled = dict(rng.sample(list(loads.items()), len(loads)))
    assert placed(7, loads).owners() == placed(7, shuffled).owners()


def test_load_follows_capacity():
    collectors = [{"name": "big", "capacity": 3}, "small"]
    assert placed(collectors, dict.fromkeys(names(100), 10)).loads() == {"big": 750, "small": 250}


def test_the_heaviest_target_starts_on_the_largest_collector():
    simulation = placed(["a", {"name": "b", "capacity": 10}], {"big": 20, "x": 1, "y": 1})
    assert simulation.loads() == {"a": 2, "b": 20}


def test_targets_found_before_any_collector_are_placed_when_one_is_listed():
    simulation = Simulation(0)
    simulation.discover(names(10))
    assert simulation.published.latest.summary.unassigned == 10
    simulation.configure(collectors=2)
    assert simulation.loads() == {"c0": 5, "c1": 5}
    assert simulation.published.latest.summary.unassigned == 0


def test_a_change_of_meta_labels_is_served_and_moves_nothing():
    def pods(ready):
        return [{"__address__": name, "__meta_kubernetes_pod_ready": ready} for name in names(9)]

    simulation = Simulation(3)
    simulation.discover(pods("false"))
    before = simulation.owners()
    simulation.discover(pods("true")[::-1])
    assert simulation.owners() == before
    assert [g["labels"]["__meta_kubernetes_pod_ready"] for g in simulation.groups("c1")] == [
        "true"
    ] * 3


def test_ports_rewritten_to_one_address_are_one_target_until_the_last_is_gone():
    rule = {
        "source_labels": ["__address__"],
        "regex": "(.*):.*",
        "replacement": "$1:9100",
        "target_label": "__address__",
    }
    simulation = Simulation(1, jobs=[{"job_name": "app", "relabel_configs": [rule]}])
    for ports in ["pod:80", "pod:443", "pod:9100"], ["pod:80", "pod:443"], ["pod:80"]:
        simulation.discover(ports)
        assert simulation.owners() == {"pod:9100": "c0"}
        assert simulation.served("c0") == {ports[-1]}
    simulation.discover([])
    assert simulation.owners() == {}


def test_one_address_in_two_jobs_is_two_targets_and_rules_see_the_job():
    keep = [{"source_labels": ["job"], "regex": "a|b", "action": "keep"}]
    simulation = Simulation(1, jobs=[{"job_name": job, "relabel_configs": keep} for job in "abc"])
    for job in "abc":
        simulation.discover(["shared"], job)
    assert [simulation.served("c0", job) for job in "abc"] == [{"shared"}, {"shared"}, set()]
    assert simulation.loads() == {"c0": 2}


def test_one_change_rebuilds_one_list():
    simulation = Simulation(5)
    simulation.discover(names(50))
    simulation.discover(names(51))
    assert list(simulation.published.latest.lists) == [("app", "c0")]


class TestDedicated:
    OVERRIDES = [{"match": {"instance": "d.*"}, "dedicated": True}]

    def test_it_gets_a_collector_to_itself_even_without_rebalancing(self):
        simulation = Simulation(3, metricsd={})
        simulation.discover([*names(30), "d0"])
        simulation.configure(weight_overrides=self.OVERRIDES)
        simulation.discover([*names(60), "d0"])
        assert sorted(simulation.loads().values()) == [1, 30, 30]
        assert company(simulation, "d0") == 0

    def test_one_collector_is_always_left_for_the_rest(self):
        simulation = Simulation(2, weight_overrides=self.OVERRIDES)
        simulation.discover([*names(5), *names(3, "d")])
        assert sorted(simulation.loads().values()) == [1, 7]

    def test_noise_does_not_change_which_of_them_share(self):
        loads = dict.fromkeys(names(4, "d"), 5000) | dict.fromkeys(names(50), 100)
        simulation, rng = placed(4, loads, weight_overrides=self.OVERRIDES), random.Random(1)
        for _ in range(20):
            simulation.measure({name: n * rng.uniform(0.95, 1.05) for name, n in loads.items()})
            simulation.run(60)
        assert simulation.moves() == 0


class TestMaxLoad:
    def test_oversize_targets_are_flagged_and_the_advice_stays_bounded(self):
        loads = dict.fromkeys(names(10, "huge"), 10**9) | dict.fromkeys(names(5), 100)
        simulation = placed(4, loads, max_load=1000)
        summary = simulation.published.latest.summary
        assert (summary.oversize, summary.unassigned, summary.advised_collectors) == (10, 7, 11)
        assert sorted(simulation.loads().values()) == [500, 10**9, 10**9, 10**9]

    @pytest.mark.parametrize("measured_first", [True, False])
    def test_a_lone_collector_is_not_handed_everything(self, measured_first):
        loads = dict.fromkeys(names(80), 100)
        simulation = Simulation(10, max_load=1000)
        simulation.silent = set(names(10, "c")[1:])
        simulation.measure(loads if measured_first else {})
        simulation.discover(loads)
        simulation.run(300)
        simulation.measure(loads)

        summary = simulation.published.latest.summary
        assert simulation.loads()["c0"] == 1000
        assert (summary.unassigned, summary.advised_collectors) == (70, 8)
        assert {assignment.reason for assignment in simulation.table.unassigned} == {Reason.NO_ROOM}

        simulation.silent.clear()
        simulation.run(30)
        assert simulation.published.latest.summary.unassigned == 0

    def test_a_collector_that_outgrows_it_hands_on_what_fits_elsewhere(self):
        simulation = placed(
            2, dict.fromkeys("abcd", 100), max_load=500, rebalance={"enabled": False}
        )
        grown = next(name for name, owner in simulation.owners().items() if owner == "c0")
        simulation.measure({grown: 450})
        assert simulation.loads() == {"c0": 450, "c1": 300}
        assert simulation.table.moves == {Reason.OVER_MAX_LOAD: 1}

    @pytest.mark.parametrize("drained", ["c0", "c1"])
    def test_a_drain_waits_rather_than_drop_an_oversize_target(self, drained):
        simulation = placed(2, {"huge": 1500, "small": 100}, max_load=1000)
        before = simulation.owners()
        simulation.drain(drained)
        assert simulation.owners() == before
        simulation.configure(collectors=3)
        assert simulation.loads()[drained] == simulation.published.latest.summary.unassigned == 0

    def test_an_override_frees_a_target_that_one_spike_has_shut_out(self):
        simulation = placed(1, {"spiked": 1500, "small": 100}, max_load=1000)
        simulation.measure({"small": 100})
        assert simulation.owners()["spiked"] is None
        override = WeightOverride.model_validate({"match": {"instance": "spiked"}, "weight": 2})
        simulation.emit(events.OverrideRequested(override.patterns, override))
        assert simulation.loads() == {"c0": 300}


class TestCollectorPipeline:
    def test_waiting_targets_are_placed_when_the_filter_lets_go(self):
        simulation = Simulation(2, max_load=2, metricsd={})
        simulation.emit(events.CollectorsFiltered({"c0"}))
        simulation.discover(names(4))
        simulation.emit(events.CollectorsFiltered(()))
        simulation.run(60)
        assert simulation.loads() == {"c0": 2, "c1": 2}

    def test_a_filtered_collector_keeps_its_targets_and_gets_no_more(self):
        simulation = Simulation(2)
        simulation.discover(names(4))
        simulation.emit(events.CollectorsFiltered({"c0"}))
        simulation.discover(names(20))
        simulation.run(600)
        assert simulation.loads() == {"c0": 2, "c1": 18}

    def test_unless_all_are_filtered(self):
        simulation = Simulation(2)
        simulation.emit(events.CollectorsFiltered({"c0", "c1"}))
        simulation.discover(names(20))
        assert simulation.loads() == {"c0": 10, "c1": 10}


class TestUnweighted:
    HASHING = {"allocation_strategy": "consistent-hashing"}
    NODES = [{"name": "c0", "node": "n0"}, {"name": "c1", "node": "n1"}]

    def test_hashing_ignores_weights_and_history(self):
        fresh = Simulation(4, top_level=self.HASHING)
        fresh.discover(names(400))
        worn = placed(
            2, {name: 1 + n**2 for n, name in enumerate(names(400))}, top_level=self.HASHING
        )
        worn.configure(collectors=4)
        worn.run(600)
        assert worn.owners() == fresh.owners()
        assert min(Counter(fresh.owners().values()).values()) > 70

    def test_under_hashing_an_edit_to_labels_moves_nothing(self):
        simulation = Simulation(4, top_level=self.HASHING)
        simulation.discover(names(100))
        before = simulation.owners()
        simulation.discover({"__address__": name, "__scrape_timeout__": "5s"} for name in before)
        assert simulation.owners() == before

    @pytest.mark.parametrize("label", ["__metrics_path__", "__param_module"])
    def test_under_hashing_the_urls_of_one_host_and_port_are_spread(self, label):
        simulation = Simulation(3, top_level=self.HASHING)
        simulation.discover({"__address__": "gateway:80", label: f"/{n}"} for n in range(24))
        shares = Counter(each.owner.name for each in simulation.table.assignments.values())
        assert (len(shares), shares.total()) == (3, 24)
        assert max(shares.values()) <= 12

    def test_under_hashing_a_newcomer_takes_only_its_share_and_by_handoff(self):
        simulation = Simulation(4, top_level=self.HASHING)
        simulation.discover(names(1000))
        before = simulation.owners()
        simulation.configure(collectors=5)
        moved = {
            name: owner for name, owner in simulation.owners().items() if owner != before[name]
        }
        assert set(moved.values()) == {"c4"}
        assert 150 < len(moved) == len(simulation.table.handoffs) < 250

    @pytest.mark.parametrize("fallback", [None, "consistent-hashing", "least-weighted"])
    def test_per_node_falls_back_only_for_targets_with_no_node(self, fallback):
        options = {"per_node": {"fallback_strategy": fallback and {"name": fallback}}}
        strategy = {"allocation_strategy": "per-node", "allocation_strategy_config": options}
        simulation = Simulation(self.NODES, top_level=strategy)
        kubernetes = "__meta_kubernetes_"
        simulation.discover(
            [
                {"__address__": "pod", kubernetes + "pod_node_name": "n1"},
                {
                    "__address__": "kubelet",
                    kubernetes + "endpointslice_address_target_kind": "Node",
                    kubernetes + "endpointslice_address_target_name": "n0",
                },
                {"__address__": "elsewhere", kubernetes + "pod_node_name": "n9"},
                "nodeless",
            ]
        )
        owners = simulation.owners()
        assert (owners.pop("nodeless") is not None) == bool(fallback)
        assert owners == {"pod": "c1", "kubelet": "c0", "elsewhere": None}
        assert simulation.assignment("elsewhere").reason is Reason.NO_COLLECTOR_ON_NODE


@pytest.mark.parametrize(("filter_strategy", "kept"), [("relabel-config", 0), ("", 2)])
def test_filter_strategy_decides_whether_rules_run(filter_strategy, kept):
    job = {"job_name": "app", "relabel_configs": [{"action": "drop", "source_labels": ["job"]}]}
    simulation = Simulation(1, jobs=[job], top_level={"filter_strategy": filter_strategy})
    simulation.discover(["a", "https://a.example/probe"])
    assert len(simulation.served("c0")) == kept
