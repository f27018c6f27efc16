"""The relabel rules that prometheus-operator puts around a monitor's own.

Dashboards and alerts rely on the labels that they set, and users' rules on their order. They are
spelt as the Target Allocator spells them, so a collector sees no change in a migration.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from allocator.config.monitors import Relabeling
from allocator.monitors import specs
from steelyard.kubernetes.selectors import LabelSelector

RuleKeys = dict[str, Any]

_META = "__meta_kubernetes_"


def service_monitor(monitor: specs.ServiceMonitor, endpoint: specs.Endpoint) -> Iterator[RuleKeys]:
    is_slice = monitor.service_discovery_role == "EndpointSlice"
    meta = _META + ("endpointslice_" if is_slice else "endpoint_")
    if monitor.selector_mechanism == "RelabelConfig":
        yield from _select("service", monitor.selector)
    if endpoint.port:
        yield _keep([meta + "port_name"], endpoint.port)
    elif endpoint.target_port:
        yield _keep_container_port(endpoint.target_port)
    for kind in ("Node", "Pod"):
        target = [meta + "address_target_kind", meta + "address_target_name"]
        yield _rewrite(target, f"{kind};(.*)", kind.lower())
    yield _copy(_META + "namespace", "namespace")
    yield _copy(_META + "service_name", "service")
    yield _copy(_META + "pod_name", "pod")
    yield _copy(_META + "pod_container_name", "container")
    if endpoint.filter_running:
        yield _drop_finished_pods()
    yield from (_copy_label("service", key) for key in monitor.target_labels)
    yield from (_copy_label("pod", key) for key in monitor.pod_target_labels)
    yield _copy(_META + "service_name", "job") | {"replacement": "${1}"}
    if monitor.job_label:
        yield _copy_label("service", monitor.job_label, to="job")
    yield from assign("endpoint", endpoint.port or endpoint.target_port)


def pod_monitor(
    monitor: specs.PodMonitor, endpoint: specs.Endpoint, job: str
) -> Iterator[RuleKeys]:
    if endpoint.filter_running:
        yield _drop_finished_pods()
    if monitor.selector_mechanism == "RelabelConfig":
        yield from _select("pod", monitor.selector)
    if port := endpoint.port or endpoint.port_number or endpoint.target_port:
        yield _keep_container_port(port)
    yield _copy(_META + "namespace", "namespace")
    yield _copy(_META + "pod_container_name", "container")
    yield _copy(_META + "pod_name", "pod")
    yield from (_copy_label("pod", key) for key in monitor.pod_target_labels)
    yield from assign("job", job)
    if monitor.job_label:
        yield _copy_label("pod", monitor.job_label, to="job")
    yield from assign("endpoint", endpoint.port or endpoint.target_port)


def probe(
    monitor: specs.Probe, targets: specs.ProbedAddresses | specs.ProbedIngresses
) -> Iterator[RuleKeys]:
    yield from assign("job", monitor.job_name)
    if isinstance(targets, specs.ProbedAddresses):
        yield _copy("__address__", "__param_target")
    else:
        yield from _select("ingress", targets.selector)
        url = [_META + "ingress_scheme", "__address__", _META + "ingress_path"]
        yield _rewrite(url, "(.+);(.+);(.+)", "__param_target", "${1}://${2}${3}")
        yield _copy(_META + "namespace", "namespace")
        yield _copy(_META + "ingress_name", "ingress")
        yield _rewrite(["__address__"], "(.*)", "__tmp_ingress_address", "$1")
    yield _copy("__param_target", "instance")
    yield from assign("__address__", monitor.prober.url)


def remember_job_name() -> RuleKeys:
    return _copy("job", "__tmp_prometheus_job_name")


def written(relabelings: Iterable[Relabeling]) -> list[RuleKeys]:
    return [each.as_rule() for each in relabelings]


def shard(by: str) -> Iterator[RuleKeys]:
    """There is one shard. Each collector puts its own number in place of `$(SHARD)`."""
    yield _rewrite([by, "__tmp_hash"], "(.+);", "__tmp_hash", "$1")
    yield _copy("__tmp_hash", "__tmp_hash") | {"action": "hashmod", "modulus": 1}
    yield _keep(["__tmp_hash", "__tmp_disable_sharding"], "$(SHARD);|.+;.+")


def assign(label: str, value: str | int | None) -> list[RuleKeys]:
    return [{"target_label": label, "replacement": str(value)}] if value else []


def _select(kind: str, selector: LabelSelector) -> Iterator[RuleKeys]:
    def value_and_presence(key: str) -> list[str]:
        return [f"{_META}{kind}_{part}_{_label_name(key)}" for part in ("label", "labelpresent")]

    for key, value in sorted(selector.match_labels.items()):
        yield _keep(value_and_presence(key), f"({value});true")
    for requirement in selector.match_expressions:
        sources = value_and_presence(requirement.key)
        rule = _keep if requirement.operator in ("In", "Exists") else _drop
        if requirement.values:
            yield rule(sources, f"({'|'.join(requirement.values)});true")
        else:
            yield rule(sources[1:], "true")


def _keep_container_port(port: int | str) -> RuleKeys:
    by = "number" if isinstance(port, int) else "name"
    return _keep([f"{_META}pod_container_port_{by}"], str(port))


def _drop_finished_pods() -> RuleKeys:
    return _drop([_META + "pod_phase"], "(Failed|Succeeded)")


def _copy_label(kind: str, key: str, to: str | None = None) -> RuleKeys:
    """Leaves the label alone if the object does not have that key."""
    name = _label_name(key)
    return _rewrite([f"{_META}{kind}_label_{name}"], "(.+)", to or name)


def _label_name(key: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]", "_", key)


def _keep(sources: list[str], regex: str) -> RuleKeys:
    return {"action": "keep", "source_labels": sources, "regex": regex}


def _drop(sources: list[str], regex: str) -> RuleKeys:
    return {"action": "drop", "source_labels": sources, "regex": regex}


def _copy(source: str, to: str) -> RuleKeys:
    return {"source_labels": [source], "target_label": to}


def _rewrite(sources: list[str], regex: str, to: str, replacement: str = "${1}") -> RuleKeys:
    return {
        "source_labels": sources,
        "regex": regex,
        "target_label": to,
        "replacement": replacement,
    }
