"""The targets that Prometheus makes of each kind of Kubernetes object, label for label."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from allocator.discovery.source import host_port
from allocator.targets.relabel import Labels
from steelyard.kubernetes.objects import (
    Container,
    ContainerPort,
    Endpoints,
    EndpointSlice,
    Ingress,
    Key,
    Node,
    Object,
    OwnerReference,
    Pod,
    Reference,
    Service,
    key_of,
)

_ADDRESS_PREFERENCE = (
    "InternalIP",
    "InternalDNS",
    "ExternalIP",
    "ExternalDNS",
    "LegacyHostIP",
    "Hostname",
)

_Items = tuple[tuple[str, str], ...]
# Replicas come one after another. They share what such a function returns, so never change that.
_same_for_replicas = functools.lru_cache(maxsize=256)


class Related(NamedTuple):
    """What a role may add to an object's own labels."""

    find: Callable[[str, Key], Any]  # by kind and key; None unless it exists and is being read
    attaches: frozenset[str]  # the keys of `attach_metadata` that are on


def pod_targets(pod: Pod, related: Related) -> Iterator[Labels]:
    if not (ip := pod.status.pod_ip):
        return
    node = _attached_node(pod.spec.node_name, related)
    if "node" in related.attaches and not node:  # it is gone, or a selector leaves it out
        return
    shared = {**_pod(pod, related), **_namespace(pod, related), **node}
    statuses = *pod.status.container_statuses, *pod.status.init_container_statuses
    ids = {status.name: status.container_id for status in statuses}
    for container, labels in _containers(pod):
        labels = shared | labels
        if container_id := ids.get(container.name):
            labels[_name("pod_container_id")] = container_id
        if not container.ports:
            yield labels | {"__address__": ip}
        for port in container.ports:
            yield {**labels, **_container_port(port), **_address(ip, port.container_port)}


def service_targets(service: Service, related: Related) -> Iterator[Labels]:
    spec, metadata = service.spec, service.metadata
    assigned = ",".join(each.ip for each in service.status.load_balancer.ingress if each.ip)
    balancer_ips = assigned or spec.load_balancer_ip
    shared = _namespace(service, related) | _object("service", service)
    shared |= _meta(
        service_type=spec.type,
        service_cluster_ip=spec.cluster_ip,
        service_external_name=spec.external_name if spec.type == "ExternalName" else None,
        service_loadbalancer_ip=balancer_ips if spec.type == "LoadBalancer" else None,
    )
    for port in spec.ports:
        labels = _meta(
            service_port_name=port.name,
            service_port_number=port.port,
            service_port_protocol=port.protocol,
        )
        yield shared | labels | _address(f"{metadata.name}.{metadata.namespace}.svc", port.port)


def endpoints_targets(endpoints: Endpoints, related: Related) -> Iterator[Labels]:
    shared = _namespace(endpoints, related) | _object("endpoints", endpoints)
    shared |= _object("service", related.find("service", endpoints.metadata.key))
    pods = _BackingPods(related)
    for subset in endpoints.subsets:
        for is_ready, addresses in ((True, subset.addresses), (False, subset.not_ready_addresses)):
            for address in addresses:
                target = address.target_ref
                labels = shared | _attached_node(address.node_name or _node_name(target), related)
                labels |= _meta(
                    endpoint_ready=is_ready,
                    endpoint_hostname=address.hostname,
                    endpoint_node_name=address.node_name,
                    endpoint_address_target_kind=target.kind,
                    endpoint_address_target_name=target.name,
                )
                for port in subset.ports:
                    yield (
                        labels
                        | _meta(endpoint_port_name=port.name, endpoint_port_protocol=port.protocol)
                        | pods.behind(target, port.port, port.protocol)
                        | _address(address.ip, port.port)
                    )
    yield from (shared | labels for labels in pods.other_ports())


def endpointslice_targets(piece: EndpointSlice, related: Related) -> Iterator[Labels]:
    service_name = piece.metadata.labels.get("kubernetes.io/service-name", "")
    service = related.find("service", key_of(piece.metadata.namespace, service_name))
    if service and _is_secondary_family(piece, service):
        return
    shared = _namespace(piece, related) | _object("endpointslice", piece)
    shared |= _object("service", service)
    shared |= _meta(endpointslice_address_type=piece.address_type)
    pods = _BackingPods(related)
    for endpoint in piece.endpoints or ():
        target = endpoint.target_ref
        labels = shared | _attached_node(_node_name(target) or endpoint.node_name, related)
        labels |= _meta(
            endpointslice_endpoint_conditions_ready=endpoint.conditions.ready,
            endpointslice_endpoint_conditions_serving=endpoint.conditions.serving,
            endpointslice_endpoint_conditions_terminating=endpoint.conditions.terminating,
            endpointslice_endpoint_hostname=endpoint.hostname,
            endpointslice_endpoint_node_name=endpoint.node_name,
            endpointslice_endpoint_zone=endpoint.zone,
            endpointslice_address_target_kind=target.kind,
            endpointslice_address_target_name=target.name,
        )
        labels |= _pairs("endpointslice_endpoint_topology", endpoint.deprecated_topology, "_")
        for port in piece.ports or ():
            on_port = pods.behind(target, port.port) | _meta(
                endpointslice_port=port.port,
                endpointslice_port_name=port.name,
                endpointslice_port_protocol=port.protocol,
                endpointslice_port_app_protocol=port.app_protocol,
            )
            yield from (labels | on_port | _address(ip, port.port) for ip in endpoint.addresses)
    yield from (shared | labels for labels in pods.other_ports())


def node_targets(node: Node, _: Related) -> Iterator[Labels]:
    first = {each.type: each.address for each in reversed(node.status.addresses)}
    if host := next((first[kind] for kind in _ADDRESS_PREFERENCE if kind in first), None):
        states = {each.type.lower(): each.status.lower() for each in node.status.conditions}
        yield (
            _object("node", node)
            | _meta(node_provider_id=node.spec.provider_id)
            | _meta(**{f"node_address_{kind}": address for kind, address in first.items()})
            | _meta(**{f"node_condition_{kind}": state for kind, state in states.items()})
            | _address(host, node.status.daemon_endpoints.kubelet_endpoint.port)
            | {"instance": node.metadata.name}
        )


def ingress_targets(ingress: Ingress, related: Related) -> Iterator[Labels]:
    shared = _namespace(ingress, related) | _object("ingress", ingress)
    shared |= _meta(ingress_class_name=ingress.spec.ingress_class_name)
    secured = {host for tls in ingress.spec.tls for host in tls.hosts}
    for rule in ingress.spec.rules:
        is_secured = rule.host in secured or f"*.{rule.host.partition('.')[2]}" in secured
        for each in rule.http.paths:
            labels = _meta(
                ingress_scheme="https" if is_secured else "http",
                ingress_host=rule.host,
                ingress_path=each.path or "/",
            )
            yield shared | labels | {"__address__": rule.host}


def origin(labels: Labels) -> tuple[str | None, str | None]:
    """The role and the namespace that gave a target."""
    # In this order, because a target may also have the labels of the later kinds.
    kinds = "endpointslice", "endpoints", "ingress", "service", "pod", "node"
    role = next((kind for kind in kinds if _name(f"{kind}_name") in labels), None)
    return role, labels.get(_name("namespace"))


class _BackingPods:
    """The pods behind one service. Pod ports that the service does not list are targets too."""

    def __init__(self, related: Related) -> None:
        self._related = related
        self._seen: dict[Key, tuple[Pod, set[int | None]]] = {}

    def behind(self, target: Reference, number: int | None, protocol: str = "") -> Labels:
        key = key_of(target.namespace, target.name)
        if target.kind != "Pod" or not (pod := self._related.find("pod", key)):
            return {}
        self._seen.setdefault(key, (pod, set()))[1].add(number)
        found: Labels = {}
        for container, labels in _containers(pod):  # the last with this port wins
            if port := next((p for p in container.ports if p.container_port == number), None):
                found = labels | _container_port(port) | _meta(pod_container_port_protocol=protocol)
        return _pod(pod, self._related) | found

    def other_ports(self) -> Iterator[Labels]:
        for pod, named in self._seen.values():
            for container, labels in _containers(pod) if pod.status.pod_ip else ():
                for port in container.ports:
                    if port.container_port not in named:
                        address = _address(pod.status.pod_ip, port.container_port)
                        yield _pod(pod, self._related) | labels | _container_port(port) | address


def _is_secondary_family(piece: EndpointSlice, service: Service) -> bool:
    """A dual-stack service lists each pod twice: in a slice of each IP family."""
    spec = service.spec
    is_dual_stack = spec.ip_family_policy in ("PreferDualStack", "RequireDualStack")
    return is_dual_stack and bool(spec.ip_families) and piece.address_type != spec.ip_families[0]


def _pod(pod: Pod, related: Related) -> Labels:
    owner = pod.metadata.controller
    return _object("pod", pod) | _meta(
        pod_uid=pod.metadata.uid,
        pod_ip=pod.status.pod_ip,
        pod_host_ip=pod.status.host_ip,
        pod_node_name=pod.spec.node_name,
        pod_phase=pod.status.phase,
        pod_ready=ready.status.lower() if (ready := pod.ready) else "unknown",
        pod_controller_kind=owner.kind,
        pod_controller_name=owner.name,
        **_attached_workload(owner, pod.metadata.namespace, related),
    )


def _attached_workload(owner: OwnerReference, namespace: str, related: Related) -> dict[str, str]:
    """The names of the Deployment, or the Job and CronJob, that a pod with this owner is of."""

    def controller_name(kind: str) -> str:
        found: Object | None = related.find(owner.kind.lower(), key_of(namespace, owner.name))
        controller = found.metadata.controller if found else OwnerReference()
        return controller.name if controller.kind == kind else ""

    if owner.kind == "ReplicaSet":
        return {"pod_deployment_name": controller_name("Deployment")}
    if owner.kind == "Job":
        return {
            "pod_job_name": owner.name if "job" in related.attaches else "",
            "pod_cronjob_name": controller_name("CronJob"),
        }
    return {}


def _containers(pod: Pod) -> Iterable[tuple[Container, Labels]]:
    for is_init, containers in ((False, pod.spec.containers), (True, pod.spec.init_containers)):
        for each in containers:
            yield each, _container(each.name, each.image, is_init)


@_same_for_replicas
def _container(name: str, image: str, is_init: bool) -> Labels:
    return _meta(pod_container_name=name, pod_container_image=image, pod_container_init=is_init)


@_same_for_replicas
def _container_port(port: ContainerPort) -> Labels:
    return _meta(
        pod_container_port_name=port.name,
        pod_container_port_number=port.container_port,
        pod_container_port_protocol=port.protocol,
    )


def _namespace(of: Object, related: Related) -> Labels:
    name = of.metadata.namespace
    namespace = related.find("namespace", name)
    labels = _meta(namespace=name)
    return labels | _metadata("namespace", namespace) if namespace else labels


def _attached_node(name: str, related: Related) -> Labels:
    return _object("node", related.find("node", name))


def _node_name(target: Reference) -> str:
    return target.name if target.kind == "Node" else ""


def _object(role: str, found: Object | None) -> Labels:
    return {_name(f"{role}_name"): found.metadata.name} | _metadata(role, found) if found else {}


def _metadata(role: str, found: Object) -> Labels:
    labels, annotations = found.metadata.labels, found.metadata.annotations
    return _labels_and_annotations(role, tuple(labels.items()), tuple(annotations.items()))


@_same_for_replicas
def _labels_and_annotations(role: str, labels: _Items, annotations: _Items) -> Labels:
    return _pairs(f"{role}_label", dict(labels)) | _pairs(f"{role}_annotation", dict(annotations))


def _pairs(prefix: str, pairs: Mapping[str, str], joint: str = "") -> Labels:
    if not pairs:
        return {}
    names, presence = _pair_names(prefix, joint, tuple(pairs))
    return {
        name: value for name, value in zip(names, pairs.values(), strict=True) if value
    } | presence


@functools.lru_cache(maxsize=1024)
def _pair_names(prefix: str, joint: str, keys: tuple[str, ...]) -> tuple[list[str], Labels]:
    presence = {_name(f"{prefix}{joint}present_{key}"): "true" for key in keys}
    return [_name(f"{prefix}_{key}") for key in keys], presence


def _address(host: str, port: int | None) -> Labels:
    return {"__address__": host if port is None else host_port(host, port)}


def _meta(**values: str | int | None) -> Labels:
    """Leaves out what is empty, since to Prometheus that is the same as no label."""
    labels = {}
    for name, value in values.items():
        if isinstance(value, str):
            if value:
                labels[_name(name)] = value
        elif value is not None:
            labels[_name(name)] = str(value).lower()
    return labels


# Cached, so that thousands of targets share one copy of each label name.
@functools.lru_cache(maxsize=8192)
def _name(suffix: str) -> str:
    return "__meta_kubernetes_" + re.sub(r"[^a-zA-Z0-9_]", "_", suffix)
