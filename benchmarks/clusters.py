"""What `cold_start` has both allocators discover."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from allocator.config.monitors import PrometheusCr
from allocator.config.settings import Discovery
from allocator.monitors.generation import KINDS, Monitor
from benchmarks import large_fleet
from benchmarks.large_fleet import SEED
from lab import fleet, pod_server
from lab.pod_server import Manifest

COLLECTORS, COLLECTOR_NAMESPACE = large_fleet.names(20), "collectors"
COLLECTOR_LABELS = {"app": "collector"}
_REPLICAS = 10


class Cluster(NamedTuple):
    jobs: list[dict[str, Any]]  # a Kubernetes source among them has no address yet
    kept: int
    pods: Sequence[fleet.Target] = ()
    others: dict[str, list[Manifest]] = {}


def in_a_file(targets: int, folder: Path) -> Cluster:
    return Cluster([large_fleet.job_from_file(targets, folder)], targets)


def of_pods(targets: int) -> Cluster:
    job = large_fleet.job(kubernetes_sd_configs=[{"role": "pod"}])
    return Cluster([job], targets, fleet.fleet(targets, SEED))


def of_services(monitors: int, endpoints: int) -> Cluster:
    """Each Service has ten pods. Each monitor looks in every namespace, and selects one Service."""
    pods = [
        dataclasses.replace(pod, app=f"app-{n // _REPLICAS}")
        for n, pod in enumerate(fleet.fleet(endpoints, SEED))
    ]
    apps = [pods[start : start + _REPLICAS] for start in range(0, endpoints, _REPLICAS)]
    others = {
        "/api/v1/services": list(map(_service, apps)),
        "/apis/discovery.k8s.io/v1/endpointslices": list(map(_endpoint_slice, apps)),
    }
    jobs = [_monitor_job(app[0].app) for app in apps[:monitors]]
    return Cluster(jobs, monitors * _REPLICAS, pods, others)


def collector_pods() -> dict[str, list[Manifest]]:
    metadata = {"namespace": COLLECTOR_NAMESPACE, "labels": COLLECTOR_LABELS}
    pods = [
        {
            "metadata": {"name": name, **metadata},
            "spec": {"nodeName": "node-0"},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }
        for name in COLLECTORS
    ]
    return {f"/api/v1/namespaces/{COLLECTOR_NAMESPACE}/pods": pods}


def _metadata(pod: fleet.Target) -> dict[str, Any]:
    namespace = pod_server.manifest(pod)["metadata"]["namespace"]
    labels = {"app.kubernetes.io/name": pod.app, "app.kubernetes.io/managed-by": "Helm"}
    return {"name": pod.app, "namespace": namespace, "labels": labels}


def _service(pods: Sequence[fleet.Target]) -> Manifest:
    return {"metadata": _metadata(pods[0]), "spec": {"ports": [{"name": "metrics", "port": 9100}]}}


def _endpoint_slice(pods: Sequence[fleet.Target]) -> Manifest:
    metadata = _metadata(pods[0])
    metadata["labels"]["kubernetes.io/service-name"] = pods[0].app
    endpoints = [
        {
            "addresses": [pod.address.partition(":")[0]],
            "conditions": {"ready": True, "serving": True, "terminating": False},
            "nodeName": pod.node,
            "targetRef": {"kind": "Pod", "namespace": metadata["namespace"], "name": pod.pod},
        }
        for pod in pods
    ]
    ports = [{"name": "metrics", "port": 9100, "protocol": "TCP"}]
    return {"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports}


def _monitor_job(app: str) -> dict[str, Any]:
    spec = {
        "selector": {"matchLabels": {"app.kubernetes.io/name": app}},
        "namespaceSelector": {"any": True},
        "serviceDiscoveryRole": "EndpointSlice",
        "endpoints": [{"port": "metrics"}],
    }
    [job] = (
        Monitor(KINDS[0], "monitoring", app, spec, PrometheusCr(), Discovery()).generate({}).jobs
    )
    return {
        "job_name": job.job_name,
        "kubernetes_sd_configs": [{"role": "endpointslice"}],
        "relabel_configs": [rule.as_written() for rule in job.relabel_configs],
    }
