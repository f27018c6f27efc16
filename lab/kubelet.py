"""Stands in for a kubelet: runs each pod's first container as a process on this machine.

It does what collectors depend on, and writes the statuses that a kubelet would. It knows a preStop
sleep, the grace period, the memory limit, and restarts with backoff. It has no probes, so a
container is ready as soon as it has started. Each pod is told a loopback address of its own.
"""

import os
import signal
import threading
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Self

from lab import usage
from lab.kubernetes import ApiServer
from lab.pod_command import command_of
from lab.processes import Process
from steelyard.kubernetes.quantities import parse_bytes

NODE = "lab"  # give it as a pod's `nodeName`

_BACKOFF_SECONDS = (0, 10, 20, 40, 80, 160, 300)
_LIST_SECONDS = 0.25
_CHECK_SECONDS = 0.05
_MAX_PODS = 100


@dataclass(frozen=True)
class Kill:
    """A container went over its memory limit."""

    pod: str
    at: float


class Kubelet:
    """Runs the pods of one namespace for as long as its `with` block lasts."""

    def __init__(
        self, folder: Path, api: ApiServer, namespace: str, stand_ins: Mapping[str, str] = {}
    ) -> None:
        """Each pod's log and volumes are written under `folder`. `command_of` takes `stand_ins`."""
        self.stand_ins = stand_ins
        self.folder, self.api, self.pods_path = folder, api, f"/api/v1/namespaces/{namespace}/pods"
        self.kills: list[Kill] = []
        self.closing = threading.Event()
        self._threads = ThreadPoolExecutor(_MAX_PODS + 1)
        self._work: list[Future[None]] = []

    def __enter__(self) -> Self:
        self._work.append(self._threads.submit(self._follow_pods))
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self._work[0].exception()  # it must start no more pods
        self._threads.shutdown()
        for each in self._work:
            each.result()

    def _follow_pods(self) -> None:
        workers: dict[str, _PodWorker] = {}
        url = f"{self.api.url}{self.pods_path}?fieldSelector=spec.nodeName={NODE}"
        with self.api.session() as session:
            while not self.closing.wait(_LIST_SECONDS):
                for pod in session.get(url, timeout=30).json()["items"]:
                    uid = pod["metadata"]["uid"]
                    if uid not in workers:
                        workers[uid] = _PodWorker(self, pod)
                        self._work.append(self._threads.submit(workers[uid].run))
                    if "deletionTimestamp" in pod["metadata"]:
                        workers[uid].terminate(pod["metadata"]["deletionGracePeriodSeconds"])


class _PodWorker:
    def __init__(self, kubelet: Kubelet, pod: dict[str, Any]) -> None:
        self._kubelet, self._name = kubelet, pod["metadata"]["name"]
        self._path, self._uid = f"{kubelet.pods_path}/{self._name}", pod["metadata"]["uid"]
        self._container = container = pod["spec"]["containers"][0]
        self._limit = parse_bytes(container["resources"].get("limits", {}).get("memory", "0"))
        self._ip = pod["status"]["podIP"] = str(IPv4Address(b"\x7f" + os.urandom(2) + b"\x02"))
        root = kubelet.folder / self._uid
        command, env = command_of(kubelet.api, pod, root, kubelet.stand_ins)
        self._process = Process(*command, log=kubelet.folder / f"{self._name}.log", env=env)
        self._started = _timestamp()
        self._signals: list[tuple[float, signal.Signals]] = []  # those to come, and when
        self._is_terminating = threading.Event()

    def terminate(self, grace: float) -> None:
        if not self._is_terminating.is_set():
            hook = self._container.get("lifecycle", {}).get("preStop", {})
            now, sleep = time.monotonic(), hook.get("sleep", {}).get("seconds", 0)
            self._signals = [(now + sleep, signal.SIGTERM), (now + grace, signal.SIGKILL)]
            self._is_terminating.set()

    def run(self) -> None:
        restarts, last_state = 0, {}
        while True:
            status = {"restartCount": restarts, "containerID": f"process://{uuid.uuid4().hex}"}
            ended = self._run_container(status | {"lastState": last_state})
            if self._kubelet.closing.is_set():
                return
            if self._is_terminating.is_set():
                break
            self._write(status | {"state": ended, "lastState": last_state})
            last_state = ended
            if backoff := _BACKOFF_SECONDS[min(restarts, len(_BACKOFF_SECONDS) - 1)]:
                waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
                self._write(status | {"state": waiting, "lastState": ended})
                if not self._sit_out(backoff):
                    break
            restarts += 1
        phase = "Failed" if ended["terminated"]["exitCode"] else "Succeeded"
        self._write(status | {"state": ended}, phase)
        # The StatefulSet controller also deletes a pod that has ended, and then reuses its name.
        only_this = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
        self._kubelet.api.call("DELETE", self._path, only_this, allow=(404, 409))

    def _run_container(self, status: dict[str, Any]) -> dict[str, Any]:
        """Returns its state once it has ended."""
        began, is_oom = _timestamp(), False
        with self._process as process:
            self._write(status | {"state": {"running": {"startedAt": began}}})
            while process.child.poll() is None:
                is_oom = bool(self._limit) and usage.resident_bytes(process) > self._limit
                if is_oom:
                    self._kubelet.kills.append(Kill(self._name, time.time()))
                if is_oom or self._kubelet.closing.wait(_CHECK_SECONDS):
                    process.stop(signal.SIGKILL)
                elif self._signals and time.monotonic() >= self._signals[0][0]:
                    process.child.send_signal(self._signals.pop(0)[1])
        code = process.child.returncode
        terminated = {
            "exitCode": 128 - code if code < 0 else code,
            "reason": "OOMKilled" if is_oom else "Error" if code else "Completed",
            "containerID": status["containerID"],
            "startedAt": began,
            "finishedAt": _timestamp(),
        }
        return {"terminated": terminated}

    def _sit_out(self, seconds: float) -> bool:
        """Returns whether the container should be started again."""
        deadline = time.monotonic() + seconds
        while not (self._is_terminating.is_set() or self._kubelet.closing.wait(_CHECK_SECONDS)):
            if time.monotonic() >= deadline:
                return True
        return False

    def _write(self, container_status: dict[str, Any], phase: str = "Running") -> None:
        is_ready = "running" in container_status["state"]
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": _timestamp()}
        container = {key: self._container[key] for key in ("name", "image")}
        status = {
            "phase": phase,
            "podIP": self._ip,
            "startTime": self._started,
            "conditions": [ready],
            "containerStatuses": [container | container_status | {"ready": is_ready}],
        }
        self._kubelet.api.call("PATCH", f"{self._path}/status", {"status": status})


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
