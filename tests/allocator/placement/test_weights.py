import pytest

from allocator.config.settings import WeightOverride
from allocator.placement import events
from allocator.placement.model import Reason, WeightSource
from allocator.placement.placer import Refused
from allocator.targets.target import WEIGHT_ANNOTATION
from lab.simulation import Simulation


def annotated(address, value):
    return {"__address__": address, WEIGHT_ANNOTATION: value}


def pod(address, controller, kind="ReplicaSet", **meta):
    meta = {
        "namespace": "shop",
        "pod_controller_kind": kind,
        "pod_controller_name": controller,
    } | meta
    return {"__address__": address} | {f"__meta_kubernetes_{k}": v for k, v in meta.items()}


def weighed(simulation, instance):
    assignment = simulation.assignment(instance)
    return assignment.weight, assignment.source


@pytest.mark.parametrize("value", ["10", "1", "100"])
def test_a_valid_annotation_is_the_weight(value):
    simulation = Simulation(1)
    simulation.discover([annotated("a", value)])
    assert weighed(simulation, "a") == (int(value), WeightSource.ANNOTATION)
    assert simulation.published.latest.summary.invalid_annotations == 0


@pytest.mark.parametrize("value", ["0", "-5", "101", "2.5", "heavy", "1_0", "", " 5", "5\n", "٥"])  # noqa: RUF001
def test_an_invalid_annotation_counts_as_absent_and_is_reported(value):
    simulation = Simulation(1)
    simulation.discover([annotated("a", value), "none"])
    assert weighed(simulation, "a") == weighed(simulation, "none") == (1, WeightSource.DEFAULT)
    assert simulation.published.latest.summary.invalid_annotations == 1

    simulation.discover([annotated("a", "7"), "none"])
    assert simulation.published.latest.summary.invalid_annotations == 0


def test_measurement_beats_rpc_beats_file_beats_annotation():
    simulation = Simulation(1)
    simulation.discover([annotated("a", "5")])
    assert weighed(simulation, "a") == (5, WeightSource.ANNOTATION)

    first, second = ({"match": {"instance": "a"}, "weight": weight} for weight in (500, 600))
    simulation.configure(weight_overrides=[{"match": {"job": "ap"}, "weight": 9}, first, second])
    assert weighed(simulation, "a") == (500, WeightSource.OVERRIDE)

    by_rpc = WeightOverride.model_validate({"match": {"job": "a.*"}, "weight": 700})
    simulation.emit(events.OverrideRequested(by_rpc.patterns, by_rpc))
    assert weighed(simulation, "a") == (700, WeightSource.OVERRIDE)

    simulation.measure({"a": 42})
    assert weighed(simulation, "a") == (42, WeightSource.MEASURED)


def test_clearing_an_override_that_was_never_set_is_refused():
    with pytest.raises(Refused, match="no override"):
        Simulation(1).emit(events.OverrideRequested({"job": "app"}, None))


def test_a_unit_of_static_weight_is_worth_the_median_target():
    simulation = Simulation(1, jobs=["app", "new"])
    simulation.discover(["a", "b", "c"])
    simulation.discover([annotated("big", "10"), "plain"], "new")
    simulation.measure({"a": 100, "b": 300, "c": 90_000})
    assert weighed(simulation, "big") == (3000, WeightSource.ANNOTATION)
    assert weighed(simulation, "plain") == (300, WeightSource.DEFAULT)


@pytest.mark.parametrize("later", [{"a": 0}, {}], ids=["down", "missing or stale"])
def test_an_unknown_load_keeps_the_last_good_one(later):
    simulation = Simulation(1)
    simulation.discover(["a"])
    simulation.measure({"a": 5000})
    simulation.measure(later)
    assert weighed(simulation, "a") == (5000, WeightSource.MEASURED)


def test_loads_are_forgotten_when_the_load_pipeline_is_removed():
    simulation = Simulation(1)
    simulation.discover(["a"])
    simulation.measure({"a": 5000})
    simulation.configure(metricsd={})
    assert weighed(simulation, "a") == (1, WeightSource.DEFAULT)


def test_loads_join_on_final_labels_and_a_missing_label_is_empty():
    job = {"job_name": "app", "relabel_configs": [{"target_label": "job", "replacement": "shop"}]}
    simulation = Simulation(1, jobs=[job])
    simulation.discover(["a:80"])
    simulation.emit(
        events.LoadsReported(("job", "instance", "metrics_path"), {("shop", "a:80", ""): 7})
    )
    assert weighed(simulation, "a:80") == (7, WeightSource.MEASURED)


def test_a_new_target_is_estimated_from_its_workload_else_its_job():
    simulation = Simulation(2)
    known = [pod("db1", "db-abc"), pod("w1", "web-abc"), pod("w2", "web-abc")]
    simulation.discover(known)
    simulation.measure({"db1": 9000, "w1": 100, "w2": 120})
    simulation.discover([*known, pod("db2", "db-xyz"), pod("other", "cache-abc")])
    assert weighed(simulation, "db2") == (9000, WeightSource.ESTIMATE)
    assert weighed(simulation, "other") == (120, WeightSource.ESTIMATE)


def test_a_successor_inherits_its_predecessors_size_and_owner():
    simulation = Simulation(3)
    small = [pod(f"w{n}", "web-abc") for n in range(200)]
    simulation.discover([*small, pod("old", "metrics-abc")])
    simulation.measure({f"w{n}": 1000 for n in range(200)} | {"old": 150_000})
    simulation.run(600)
    owners, moves = simulation.owners(), simulation.moves()

    simulation.discover(small)
    simulation.run(90)  # a round of rebalancing falls in the gap
    simulation.discover([*small, pod("new", "metrics-xyz")])
    simulation.run(600)

    assert weighed(simulation, "new") == (150_000, WeightSource.ESTIMATE)
    assert simulation.assignment("new").reason is Reason.PREDECESSOR
    assert simulation.owners()["new"] == owners["old"]
    assert simulation.moves() == moves


@pytest.mark.parametrize(
    ("kind", "replica_key"), [("StatefulSet", "pod_name"), ("DaemonSet", "pod_node_name")]
)
def test_a_whole_rollout_keeps_each_replica_in_its_place(kind, replica_key):
    def replicas(generation):
        return [pod(f"{generation}{n}", "db", kind, **{replica_key: f"s{n}"}) for n in range(40)]

    simulation = Simulation(4)
    simulation.discover(replicas("old"))
    simulation.measure({f"old{n}": 1000 + 50 * n for n in range(40)})
    simulation.run(600)
    before = simulation.owners()
    simulation.discover(replicas("new")[::-1])

    assert [simulation.owners()[f"new{n}"] for n in range(40)] == [
        before[f"old{n}"] for n in range(40)
    ]
    assert simulation.assignment("new39").weight == 2950


def test_a_predecessor_is_forgotten_in_time():
    simulation = Simulation(1)
    simulation.discover(["old"])
    simulation.measure({"old": 5000})
    simulation.discover([])
    simulation.measure({})
    simulation.run(900)
    simulation.discover(["new"])
    assert weighed(simulation, "new") == (1, WeightSource.DEFAULT)


@pytest.mark.parametrize("overrides", [[], [{"match": {"instance": "old|new"}, "dedicated": True}]])
def test_a_giant_whose_successor_starts_first_costs_no_move(overrides):
    simulation = Simulation(3, weight_overrides=overrides)
    small = [pod(f"w{n}", "web-abc") for n in range(200)]
    old, new = pod("old", "metrics-abc"), pod("new", "metrics-xyz")
    simulation.discover([*small, old])
    simulation.measure({f"w{n}": 1000 for n in range(200)} | {"old": 150_000})
    simulation.run(1200)
    home, moves = simulation.owners()["old"], simulation.moves()

    simulation.discover([*small, old, new])
    simulation.run(90)
    simulation.discover([*small, new])
    simulation.run(600)
    assert (simulation.owners()["new"], simulation.moves()) == (home, moves)


@pytest.mark.parametrize("kind", ["StatefulSet", "ReplicaSet", "DaemonSet"])
@pytest.mark.parametrize("order", [1, -1])
def test_each_port_of_a_replaced_pod_keeps_its_size(kind, order):
    def ports(host):
        same = {"pod_name": "db-0", "pod_node_name": "n1"}
        return [pod(f"{host}:{port}", "db-x", kind, **same) for port in (9187, 8008)]

    simulation = Simulation(2)
    simulation.discover(ports("old"))
    simulation.measure({"old:9187": 50_000, "old:8008": 100})
    simulation.discover(ports("new")[::order])
    assert weighed(simulation, "new:9187") == (50_000, WeightSource.ESTIMATE)
    assert weighed(simulation, "new:8008") == (100, WeightSource.ESTIMATE)
