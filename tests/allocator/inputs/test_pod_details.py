import msgspec
import pytest

from allocator.inputs.pod_details import DetailedPod, describe, has_finished
from allocator.placement.model import CollectorPod

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
RUNNING, BACKOFF = {"running": {}}, {"waiting": {"reason": "CrashLoopBackOff"}}


def limit(memory):
    return {"resources": {"limits": {"memory": memory, "cpu": "1"}}}


def ended(reason, container_id):
    return {"terminated": {"reason": reason, "containerID": container_id}}


def pod(*containers, statuses=(), phase="Running", spec=None, **metadata):
    fields = {
        "metadata": {"name": "c0", "uid": "u", **metadata},
        "spec": {"containers": containers or [{"name": "main"}], **(spec or {})},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", **s} for s in statuses]},
    }
    return msgspec.convert(fields, DetailedPod)


def test_a_bare_pod_has_no_limit_hook_or_exit():
    assert describe(pod()) == CollectorPod("u")


def test_a_stateful_sets_pod_that_is_being_deleted():
    main = {"name": "main", "lifecycle": {"preStop": {"sleep": {"seconds": 25}}}, **limit("1Gi")}
    owner = {"kind": "StatefulSet", "name": "c", "controller": True}
    assert describe(pod(main, ownerReferences=[owner], **DELETED)) == CollectorPod(
        "u", keeps_name=True, terminating=True, has_pre_stop=True, memory_limit=2**30
    )


def test_other_owners_and_hooks_do_not_count():
    owners = [{"kind": "ReplicaSet", "controller": True}, {"kind": "StatefulSet"}]
    main = {"name": "main", "lifecycle": {"postStart": {"sleep": {"seconds": 1}}}}
    sidecar = {"name": "proxy", "lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}
    assert describe(pod(main, sidecar, ownerReferences=owners)) == CollectorPod("u")


@pytest.mark.parametrize(
    ("name", "image", "default"),
    [
        ("otc-container", "registry.example/our-build:1", "reloader"),
        ("main", "otel/opentelemetry-collector-contrib:0.165.0", "reloader"),
        ("main", "registry.example:5000/acme-otelcol", ""),
        ("prometheus-server", "quay.io/prometheus/prometheus:v3.5.0", ""),
        ("main", "prometheus@sha256:00", ""),
        ("main", "registry.example/our-build:1", "main"),
    ],
)
def test_the_scraper_is_told_from_its_sidecars(name, image, default):
    found = pod(
        {"name": "reloader", "image": "prometheus/prometheus-config-reloader:1", **limit("1")},
        {"name": name, "image": image, **limit("2")},
        {"name": "istio-proxy", "image": "istio/proxyv2:1", **limit("3")},
        statuses=[{"name": "istio-proxy", "restartCount": 9}, {"name": name, "restartCount": 1}],
        annotations={"kubectl.kubernetes.io/default-container": default},
    )
    assert (describe(found).memory_limit, describe(found).restarts) == (2, 1)


def test_the_limit_is_the_lowest_that_is_in_force():
    main = {"name": "main", **limit("500")}
    assert describe(pod(spec=limit("900"))).memory_limit == 900
    assert describe(pod(main, spec=limit("900"))).memory_limit == 500
    assert describe(pod(main, statuses=[limit("300")])).memory_limit == 300, "not yet resized"


def test_each_exit_counts_once_through_every_status_that_a_kubelet_writes():
    first, second = ended("OOMKilled", "a"), ended("Error", "b")
    steps = [
        ({"waiting": {"reason": "ContainerCreating"}}, {}, "", 0, (0, "")),
        (RUNNING, {}, "a", 0, (0, "")),
        (first, {}, "a", 0, (1, "OOMKilled")),
        (BACKOFF, first, "a", 0, (1, "OOMKilled")),
        ({"waiting": {}}, first, "b", 1, (1, "OOMKilled")),  # created, and about to start
        (RUNNING, first, "b", 1, (1, "OOMKilled")),
        (second, first, "b", 1, (2, "Error")),
        (BACKOFF, second, "b", 1, (2, "Error")),
    ]
    for state, last, container_id, count, expected in steps:
        status = {"state": state, "lastState": last, "containerID": container_id}
        found = describe(pod(statuses=[{**status, "restartCount": count}]))
        assert (found.restarts, found.last_exit) == expected, status


def test_a_pod_has_finished_once_it_is_deleted_and_its_scraper_has_ended():
    stopped, sidecar = {"state": ended("Completed", "a")}, {"name": "proxy", "state": RUNNING}
    assert has_finished(pod(statuses=[stopped, sidecar], **DELETED))
    assert has_finished(pod(phase="Failed", **DELETED))
    assert not has_finished(pod(statuses=[stopped]))
    assert not has_finished(pod(statuses=[{"state": RUNNING}, sidecar | stopped], **DELETED))
