"""For each kind of monitor: its jobs as Prometheus would spell them, before they are validated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from allocator.config.monitors import KeyOf, ScrapeClass
from allocator.monitors import clients, delegated_specs, relabeling, specs
from allocator.monitors.clients import Keys, Read, same_names
from steelyard.daemon.documents import KeyPath
from steelyard.daemon.schema import InvalidKey

ScrapeConfigKeys = tuple[KeyPath, Keys]  # with the place in the spec that it comes from

_ESCAPING = {
    "AllowUTF8": "allow-utf-8",
    "Underscores": "underscores",
    "Dots": "dots",
    "Values": "values",
}


@dataclass(frozen=True)
class Context:
    namespace: str
    name: str
    scrape_class: ScrapeClass
    read: Read

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def class_rules(self) -> list[Keys]:
        return relabeling.written(self.scrape_class.relabelings)


def service_monitor(monitor: specs.ServiceMonitor, context: Context) -> Iterator[ScrapeConfigKeys]:
    role = monitor.service_discovery_role.lower()
    discovery = _workload_discovery(monitor, [role, "service"], context)
    for index, endpoint in enumerate(monitor.endpoints):
        name = f"serviceMonitor/{context.key}/{index}"
        rules = list(relabeling.service_monitor(monitor, endpoint))
        yield ("endpoints", index), _endpoint(name, monitor, endpoint, rules, context) | discovery


def pod_monitor(monitor: specs.PodMonitor, context: Context) -> Iterator[ScrapeConfigKeys]:
    discovery = _workload_discovery(monitor, ["pod"], context)
    for index, endpoint in enumerate(monitor.pod_metrics_endpoints):
        name = f"podMonitor/{context.key}/{index}"
        rules = list(relabeling.pod_monitor(monitor, endpoint, job=context.key))
        job = _endpoint(name, monitor, endpoint, rules, context) | discovery
        yield ("podMetricsEndpoints", index), job


def probe(monitor: specs.Probe, context: Context) -> Iterator[ScrapeConfigKeys]:
    targets = monitor.targets.static_config or monitor.targets.ingress
    if isinstance(targets, specs.ProbedAddresses):
        labels = {"namespace": context.namespace} | targets.labels
        discovery: Keys = {"static_configs": [{"targets": targets.static, "labels": labels}]}
    elif targets:
        ingresses = {"role": "ingress", "namespaces": _namespaces(targets, context)}
        discovery = {"kubernetes_sd_configs": [ingresses]}
    else:
        raise InvalidKey("targets", "needs staticConfig or ingress")
    rules = [
        *relabeling.probe(monitor, targets),
        *context.class_rules,
        *relabeling.written(targets.relabeling_configs),
        *relabeling.shard(by="__param_target"),
    ]
    params = {each.name: each.values for each in monitor.params}
    if monitor.module:
        params["module"] = [monitor.module]
    prober = monitor.prober
    job = _job(f"probe/{context.key}", monitor, monitor, rules, context) | discovery
    job |= {"metrics_path": prober.path, "scheme": prober.scheme, "params": params or None}
    yield (), job | clients.proxy(prober, context.read)


def scrape_config(
    monitor: delegated_specs.ScrapeConfig, context: Context
) -> Iterator[ScrapeConfigKeys]:
    rules = [
        *context.class_rules,
        *relabeling.assign("job", monitor.job_name),
        *relabeling.written(monitor.relabelings),
    ]
    job = _job(f"scrapeConfig/{context.key}", monitor, monitor, rules, context) | {
        "params": monitor.params,
        "metric_name_validation_scheme": monitor.name_validation_scheme,
        "metric_name_escaping_scheme": _ESCAPING.get(monitor.name_escaping_scheme or ""),
        "static_configs": [same_names(each, specs.StaticConfig) for each in monitor.static_configs],
        "file_sd_configs": [
            same_names(each, specs.FileDiscovery) for each in monitor.file_sd_configs
        ],
        "dns_sd_configs": [same_names(each, specs.DnsDiscovery) for each in monitor.dns_sd_configs],
        "http_sd_configs": [_http(each, context) for each in monitor.http_sd_configs],
        "kubernetes_sd_configs": [
            _kubernetes(each, context) for each in monitor.kubernetes_sd_configs
        ],
    }
    for key in delegated_specs.Kinds.model_fields:
        if configs := getattr(monitor, key):
            job[key] = [_delegated(each, context) for each in configs]
    yield (), job


def _job(
    name: str, monitor: specs.Monitor, scrape: specs.Scrape, rules: list[Keys], context: Context
) -> Keys:
    defaults = context.scrape_class
    fallback = monitor.fallback_scrape_protocol or defaults.fallback_scrape_protocol
    metric_rules = [*defaults.metric_relabelings, *scrape.metric_relabelings]
    return {
        "job_name": name,
        **same_names(monitor, specs.Limits),
        **same_names(scrape, specs.Request),
        **clients.client(scrape, context.read, defaults),
        "fallback_scrape_protocol": fallback,
        "relabel_configs": [relabeling.remember_job_name(), *rules],
        "metric_relabel_configs": relabeling.written(metric_rules),
    }


def _endpoint(
    name: str, monitor: specs.Monitor, endpoint: specs.Endpoint, first: list[Keys], context: Context
) -> Keys:
    rules = [
        *first,
        *context.class_rules,
        *relabeling.written(endpoint.relabelings),
        *relabeling.shard(by="__address__"),
    ]
    return _job(name, monitor, endpoint, rules, context) | {"params": endpoint.params}


def _workload_discovery(monitor: specs.WorkloadMonitor, roles: list[str], context: Context) -> Keys:
    """The first role is discovered. With RoleSelector, the API server filters all of them."""
    metadata = monitor.attach_metadata or context.scrape_class.attach_metadata
    config: Keys = {
        "role": roles[0],
        "namespaces": _namespaces(monitor, context),
        "attach_metadata": {"node": metadata.node},
    }
    if monitor.selector_mechanism == "RoleSelector":
        config["selectors"] = [{"role": role, "label": monitor.selector.query} for role in roles]
    return {"kubernetes_sd_configs": [config]}


def _namespaces(selection: specs.Selection, context: Context) -> Keys:
    selector = selection.namespace_selector
    return {"names": [] if selector.any else selector.match_names or [context.namespace]}


def _http(spec: specs.HttpDiscovery, context: Context) -> Keys:
    own = {"url": spec.url, "refresh_interval": spec.refresh_interval}
    return clients.client(spec, context.read) | own


def _delegated(spec: delegated_specs.Discovery, context: Context) -> Any:
    own = same_names(spec, delegated_specs.Settings)
    own |= {key: context.read(value) for key, value in own.items() if isinstance(value, KeyOf)}
    own["filters"] = spec.filters and [same_names(f, delegated_specs.Filter) for f in spec.filters]
    return _only_set(clients.client(spec, context.read) | own)


def _only_set(value: Any) -> Any:
    """Prometheus refuses a key that the kind does not have, even with no value."""
    if not isinstance(value, dict):
        return value
    return {key: _only_set(item) for key, item in value.items() if item is not None}


def _kubernetes(spec: specs.KubernetesDiscovery, context: Context) -> Keys:
    return clients.client(spec, context.read) | {
        "role": spec.role,
        "api_server": spec.api_server,
        "namespaces": same_names(spec.namespaces, specs.Namespaces),
        "selectors": [same_names(each, specs.RoleSelector) for each in spec.selectors],
        "attach_metadata": {"node": spec.attach_metadata.node},
    }
