"""Real OpenTelemetry collectors as the pods of a StatefulSet, with an allocator that finds them."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lab import stack
from lab.exporters import Exporter, Sink
from lab.kubelet import NODE, Kubelet
from lab.kubernetes import ControllerManager, ControlPlane
from lab.otelcol import find_otelcol
from lab.processes import wait_until
from lab.servers import Daemon, HttpServer
from lab.target_allocator import TargetAllocator
from steelyard.cli.collector_config import otel
from steelyard.cli.collector_config.model import Choices, Setup

_NAME, _JOB = "collector", "app"
_CONFIG = "targetallocator.yaml"
_LABELS = {"app": _NAME}
_numbers = itertools.count()


@dataclass(frozen=True)
class Spec:
    replicas: int
    scrape_seconds: int
    poll_seconds: int = 10  # as `steelyard collector-config` has it
    pre_stop_seconds: int = 0
    memory_limit: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # the `steelyard:` section
    max_replicas: int = 0  # if it is to be scaled above `replicas`
    uses_target_allocator: bool = False  # in Steelyard's place


def controller(folder: Path, plane: ControlPlane) -> ControllerManager:
    return ControllerManager(folder, plane.kubeconfig, "statefulset-controller")


@contextlib.contextmanager
def cluster(folder: Path) -> Iterator[ControlPlane]:
    """A control plane with the StatefulSet controller, which several sets can share."""
    with ControlPlane(folder) as plane, controller(folder, plane):
        yield plane


@dataclass(frozen=True)
class CollectorSet:
    plane: ControlPlane
    path: str  # of the StatefulSet
    kubelet: Kubelet
    allocator: HttpServer
    config_file: Path  # the allocator's

    def set_targets(self, exporters: Sequence[Exporter]) -> None:
        config = yaml.safe_load(self.config_file.read_text())
        (job,) = config["config"]["scrape_configs"]
        job["static_configs"] = [{"targets": [exporter.address for exporter in exporters]}]
        stack.write_yaml(self.config_file.with_suffix(".new"), config).replace(self.config_file)

    def lists(self) -> dict[str, set[str]]:
        """The addresses that each pod is served now."""
        pods = self.plane.api.call("GET", self.kubelet.pods_path)["items"]
        # With no `collector_id`, which would count as that collector's poll.
        served = self.allocator.get(f"/jobs/{_JOB}/targets").json()
        return {
            name: {group["targets"][0] for group in served.get(name, {}).get("targets") or ()}
            for name in (pod["metadata"]["name"] for pod in pods)
        }

    def roll(self, pods: int) -> None:
        """Has the controller replace the last `pods` of them, and waits for that."""
        kept = self.plane.api.call("GET", self.path)["spec"]["replicas"] - pods
        template = {"metadata": {"annotations": {"restartedAt": str(time.time())}}}
        strategy = {"rollingUpdate": {"partition": kept}}
        self._change({"template": template, "updateStrategy": strategy}, updatedReplicas=pods)

    def scale(self, replicas: int) -> None:
        self._change({"replicas": replicas})

    def _change(self, spec: Mapping[str, Any], **wanted: int) -> None:
        changed = self.plane.api.call("PATCH", self.path, {"spec": spec})
        wanted |= dict.fromkeys(("replicas", "readyReplicas"), changed["spec"]["replicas"])
        wanted["observedGeneration"] = changed["metadata"]["generation"]
        wait_until(
            lambda: wanted.items() <= self.plane.api.call("GET", self.path)["status"].items(),
            f"the StatefulSet to have {wanted}",
            timeout=600,
            pause=1,
        )


@contextlib.contextmanager
def running(
    folder: Path, plane: ControlPlane, spec: Spec, exporters: Sequence[Exporter]
) -> Iterator[CollectorSet]:
    """In a namespace of its own. Yields once every exporter has been scraped."""
    folder.mkdir(parents=True, exist_ok=True)
    namespace = f"collectors-{next(_numbers)}"
    sets = f"/apis/apps/v1/namespaces/{namespace}/statefulsets"
    plane.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    with contextlib.ExitStack() as started:
        sink = started.enter_context(Sink())
        allocator = started.enter_context(_allocator(folder, plane, namespace, spec, exporters))
        for name in (f"{_NAME}-{n}" for n in range(spec.max_replicas or spec.replicas)):
            choices = Choices(
                name, allocator.url, spec.poll_seconds, otlp_url=sink.url, telemetry_port=0
            )
            setup = Setup({}, reports="reports" in spec.settings)
            config = otel.render(choices, setup, None).config
            config["processors"]["batch"] = {"timeout": "5s"}  # fewer requests for the sink
            stack.write_yaml(folder / f"{name}.yaml", config)
        kubelet = started.enter_context(Kubelet(folder, plane.api, namespace))
        wait_until(lambda: allocator.answers("/readyz"), "the allocator")
        plane.api.call("POST", sets, _stateful_set(folder, spec))
        wait_until(lambda: all(e.scraped_at for e in exporters), "the first scrapes", timeout=180)
        yield CollectorSet(plane, f"{sets}/{_NAME}", kubelet, allocator, folder / _CONFIG)


def _allocator(
    folder: Path, plane: ControlPlane, namespace: str, spec: Spec, exporters: Sequence[Exporter]
) -> HttpServer:
    jobs = {_JOB: [exporter.address for exporter in exporters]}
    config = stack.allocator_config(jobs, [], f"{spec.scrape_seconds}s") | {
        "collector_namespace": namespace,
        "collector_selector": {"matchlabels": _LABELS},
        "steelyard": dict(spec.settings),
    }
    path = folder / _CONFIG
    if spec.uses_target_allocator:
        del config["steelyard"]
        return TargetAllocator(stack.write_yaml(path, config), plane.kubeconfig)
    kubeconfig = f"--kubeconfig-path={plane.kubeconfig}"
    return Daemon("allocator", stack.write_yaml(path, config), kubeconfig)


def _stateful_set(folder: Path, spec: Spec) -> dict[str, Any]:
    """In outline, what the OpenTelemetry operator makes."""
    container: dict[str, Any] = {
        "name": "otc-container",
        "image": "otelcol",
        "command": [find_otelcol(), f"--config={folder}/$(POD_NAME).yaml"],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    }
    if spec.pre_stop_seconds:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": spec.pre_stop_seconds}}}
    if spec.memory_limit:
        container["resources"] = {"limits": {"memory": spec.memory_limit}}
    pod = {
        "nodeName": NODE,
        "terminationGracePeriodSeconds": spec.pre_stop_seconds + 30,
        "containers": [container],
    }
    return {
        "metadata": {"name": _NAME},
        "spec": {
            "replicas": spec.replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": _LABELS},
            "template": {"metadata": {"labels": _LABELS}, "spec": pod},
        },
    }
