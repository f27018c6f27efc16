"""The allocator as a process, while a real cluster changes and fails."""

import signal

import pytest

from lab import stack
from lab.kubernetes import ControllerManager
from lab.processes import wait_until
from lab.servers import run
from steelyard.v1 import allocator_pb2 as pb
from tests.support.tools import require


def targets(daemon):
    found = daemon.call("ListTargets", pb.ListTargetsRequest()).targets
    return {target.assignment.instance: target for target in found}


def problems(daemon):
    return "\n".join(daemon.call("ListCollectors", pb.ListCollectorsRequest()).problems)


def served(daemon):
    """The addresses that c0 gets when it polls, or None while the answer is 503."""
    reply = daemon.get("/jobs/app/targets", collector_id="c0")
    return {group["targets"][0] for group in reply.json()} if reply.ok else None


def wait_to_serve(daemon, *numbers):
    wait_until(lambda: served(daemon) == addresses(*numbers), f"the pods {numbers}")


@pytest.fixture
def discover(control_plane, namespace, tmp_path, start_allocator):
    """discover(role) starts an allocator whose job `app` finds that role in the namespace."""

    def discover(role, token=None, ready=True, **job):
        kubeconfig = control_plane.api.write_kubeconfig(tmp_path / "kubeconfig", token)
        discovery = {
            "role": role,
            "kubeconfig_file": kubeconfig.name,
            "namespaces": {"names": [namespace.name]},
        }
        config = stack.allocator_config({"app": []}, ["c0"], "15s")
        config["config"]["scrape_configs"][0] |= {"kubernetes_sd_configs": [discovery], **job}
        return start_allocator(config, ready=ready)

    return discover


def addresses(*numbers):
    return {f"198.51.100.{n}:9100" for n in numbers}


def add_pods(namespace, *numbers):
    for n in numbers:
        namespace.pod(f"pod-{n}", f"198.51.100.{n}")


def subsets(namespace, *numbers):
    pod = {"kind": "Pod", "namespace": namespace.name}
    found = [{"ip": f"198.51.100.{n}", "targetRef": pod | {"name": f"pod-{n}"}} for n in numbers]
    return [{"addresses": found, "ports": [{"port": 9100}]}]


def crash_and_restart(api):
    api.stop(signal.SIGKILL)
    api.start()


@pytest.mark.parametrize("role", ["pod", "endpoints"])
def test_kubectl_annotate_changes_a_pods_weight(role, discover, control_plane, namespace, tmp_path):
    kubectl = require("kubectl", "run scripts/get-kubernetes")
    add_pods(namespace, 1, 2)
    namespace.create("endpoints", "app", subsets=subsets(namespace, 1, 2))
    daemon = discover(role)

    def weights():
        return [target.weight for _, target in sorted(targets(daemon).items())]

    assert weights() == [1, 1]
    for change, expected in (("=40", [40, 1]), ("-", [1, 1])):
        annotated = run(
            kubectl,
            f"--kubeconfig={control_plane.kubeconfig}",
            f"--cache-dir={tmp_path / 'cache'}",
            f"--namespace={namespace.name}",
            *("annotate", "pod", "pod-1", f"opentelemetry.io/target-allocation-weight{change}"),
        )
        assert annotated.returncode == 0, annotated.stderr
        wait_until(lambda expected=expected: weights() == expected, f"the weights {expected}")


def test_a_pods_weight_arrives_through_the_slices_that_kubernetes_makes(
    discover, control_plane, namespace, start, tmp_path
):
    start(ControllerManager(tmp_path, control_plane.kubeconfig, "endpointslice-controller"))
    # The controller leaves out pods whose node it does not know.
    control_plane.api.call("POST", "/api/v1/nodes", {"metadata": {"name": namespace.name}})
    try:
        annotations = {"opentelemetry.io/target-allocation-weight": "25"}
        metadata = {"labels": {"app": "web"}, "annotations": annotations}
        namespace.pod("web", "198.51.100.1", metadata, nodeName=namespace.name)
        namespace.create(
            "services", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 9100}]}
        )
        daemon = discover("endpointslice")
        wait_to_serve(daemon, 1)
        assert [target.weight for target in targets(daemon).values()] == [25]
        namespace.delete("pods", "web")
        wait_to_serve(daemon)
    finally:
        control_plane.api.call("DELETE", f"/api/v1/nodes/{namespace.name}")


def test_a_restart_and_a_410_remove_only_what_was_deleted_in_the_gap(
    discover, control_plane, namespace
):
    api = control_plane.api
    add_pods(namespace, 1, 2, 3)
    daemon = discover("pod")
    before = targets(daemon)

    api.stop(signal.SIGKILL)
    try:
        wait_until(lambda: "no connection to 127.0.0.1" in problems(daemon), "the outage to show")
        assert served(daemon) == addresses(1, 2, 3)
        daemon.child.send_signal(signal.SIGSTOP)
    finally:
        api.start()
    namespace.delete("pods", "pod-2")
    add_pods(namespace, 4)
    crash_and_restart(api)  # it now has no history from before the deletion
    daemon.child.send_signal(signal.SIGCONT)

    wait_to_serve(daemon, 1, 3, 4)
    assert daemon.events("watch expired")
    wait_until(lambda: not problems(daemon), "the problem to clear")
    # A target that had left the list, however briefly, would have been placed anew.
    after = targets(daemon)
    assert all(after[each].assignment == before[each].assignment for each in addresses(1, 3))
    namespace.delete("pods", "pod-1")
    wait_to_serve(daemon, 3, 4)


def test_a_403_on_one_resource_is_named_and_shrinks_nothing(discover, control_plane, namespace):
    add_pods(namespace, 1, 2)
    namespace.create("services", "app", spec={"ports": [{"port": 9100}]})
    namespace.create("endpoints", "app", subsets=subsets(namespace, 1, 2))
    token = namespace.account("reader", "endpoints", "pods")
    # With no services to read, this rule would drop every target.
    rule = {"action": "keep", "source_labels": ["__meta_kubernetes_service_name"], "regex": "app"}
    daemon = discover("endpoints", token, ready=False, relabel_configs=[rule])
    refusal = f"missing permission to list services in namespace {namespace.name}"

    wait_until(lambda: refusal in problems(daemon), "the refusal")
    assert daemon.get("/jobs/app/targets", collector_id="c0").status_code == 503
    assert any(refusal in event["error"] for event in daemon.events("discovery failed"))
    namespace.allow("reader", "endpoints", "pods", "services")
    wait_to_serve(daemon, 1, 2)
    before = targets(daemon)

    namespace.allow("reader", "endpoints", "pods")
    crash_and_restart(control_plane.api)  # permissions are checked only when a watch opens
    wait_until(lambda: refusal in problems(daemon), "the second refusal")
    assert served(daemon) == addresses(1, 2)
    namespace.patch("endpoints", "app", subsets=subsets(namespace, 1))
    wait_to_serve(daemon, 1)
    assert targets(daemon)["198.51.100.1:9100"] == before["198.51.100.1:9100"]
    assert token not in daemon.output()


def test_a_dropped_pod_is_counted_and_explained_and_can_be_kept_later(discover, namespace):
    add_pods(namespace, 1, 2)
    rule = {"action": "keep", "source_labels": ["__meta_kubernetes_pod_label_on"], "regex": "yes"}
    daemon = discover("pod", relabel_configs=[rule])

    assert served(daemon) == set()
    assert daemon.metric("opentelemetry_allocator_targets", job_name="app") == 2
    [dropped] = daemon.call("ExplainTarget", pb.ExplainTargetRequest(target="pod-2")).dropped
    assert dropped.explanation == "dropped by relabel_configs[0]"
    assert dropped.discovered_labels["__address__"] == "198.51.100.2:9100"
    found = daemon.call("ListDroppedTargets", pb.ListDroppedTargetsRequest(search="od-2"))
    assert dropped.read_labels == {"__meta_kubernetes_pod_label_on": ""}
    dropped.ClearField("read_labels")  # ListDroppedTargets leaves this field out
    assert list(found.targets) == [dropped]

    namespace.patch("pods", "pod-2", metadata={"labels": {"on": "yes"}})
    wait_to_serve(daemon, 2)
    assert daemon.metric("opentelemetry_allocator_targets", job_name="app") == 2
    namespace.patch("pods", "pod-2", metadata={"labels": {"on": "no"}})
    wait_to_serve(daemon)
    assert daemon.stop() == 0
