"""The stand-in kubelet, as the allocator's own reading of a pod sees it."""

import sys
import time

import msgspec
import pytest

from allocator.inputs.pod_details import DetailedPod, describe
from lab.kubelet import NODE, Kubelet
from lab.processes import wait_until


@pytest.fixture
def run_pod(namespace, start, tmp_path):
    start(Kubelet(tmp_path, namespace.api, namespace.name))

    def run_pod(code, grace=30, **fields):
        container = {"name": "c", "image": "c", "command": [sys.executable, "-c", code], **fields}
        spec = {"nodeName": NODE, "terminationGracePeriodSeconds": grace, "containers": [container]}
        namespace.create("pods", "p", spec=spec)
        return namespace.path("pods", "p")

    return run_pod


def test_a_container_over_its_limit_is_killed_restarted_and_then_backed_off(run_pod, namespace):
    code = "import time; kept = b'x' * 100_000_000; time.sleep(600)"
    path = run_pod(code, resources={"limits": {"memory": "64Mi"}})

    def backing_off():
        pod = msgspec.convert(namespace.api.call("GET", path), DetailedPod)
        return pod if any(each.state.waiting for each in pod.status.container_statuses) else None

    pod = wait_until(backing_off, "the backoff")
    assert (describe(pod).restarts, describe(pod).last_exit) == (2, "OOMKilled")
    assert pod.ready.status == "False"


def test_a_deleted_pod_gets_its_sleep_then_sigterm_then_sigkill(run_pod, namespace, tmp_path):
    code = (
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: print(time.time(), flush=True))\n"
        "print('up', flush=True); time.sleep(600)"
    )
    path = run_pod(code, grace=2, lifecycle={"preStop": {"sleep": {"seconds": 1}}})
    log = tmp_path / "p.log"
    wait_until(lambda: log.exists() and log.read_text(), "the container")
    deleted = time.time()
    namespace.api.call("DELETE", path)
    wait_until(lambda: namespace.api.get(path).status_code == 404, "the pod to go")
    assert float(log.read_text().split()[1]) >= deleted + 1
    assert time.time() >= deleted + 2
