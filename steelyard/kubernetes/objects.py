"""The resources that the allocator reads, cut down to the fields that it uses."""

import functools
import sys
from collections.abc import Hashable
from datetime import datetime

import msgspec
from msgspec.structs import force_setattr

from steelyard.kubernetes.api import Resource

PODS = Resource("", "v1", "pods")
SERVICES = Resource("", "v1", "services")
ENDPOINTS = Resource("", "v1", "endpoints")
NODES = Resource("", "v1", "nodes")
NAMESPACES = Resource("", "v1", "namespaces")
SECRETS = Resource("", "v1", "secrets")
CONFIG_MAPS = Resource("", "v1", "configmaps")
ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices")
INGRESSES = Resource("networking.k8s.io", "v1", "ingresses")
REPLICA_SETS = Resource("apps", "v1", "replicasets")
JOBS = Resource("batch", "v1", "jobs")

Key = str  # namespace/name, or the name alone for an object that has no namespace


def key_of(namespace: str, name: str) -> Key:
    return f"{namespace}/{name}" if namespace else name


class Fields(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """Part of an object. These form no cycles, so the garbage collector need not track them."""


# Replicas are listed one after another, and have many parts in common. These give one copy of each.
@functools.lru_cache(maxsize=256)
def _shared(part: Hashable) -> Hashable:
    return part


@functools.lru_cache(maxsize=256)
def _shared_dict(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return dict(items)


class OwnerReference(Fields, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class ObjectMeta(Fields, frozen=True):
    """Has no resourceVersion, so that an object is equal to itself after an unrelated write."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: datetime | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "namespace", sys.intern(self.namespace))
        force_setattr(self, "labels", _shared_dict(tuple(self.labels.items())))
        force_setattr(self, "annotations", _shared_dict(tuple(self.annotations.items())))
        force_setattr(self, "owner_references", _shared(self.owner_references))

    @property
    def key(self) -> Key:
        return key_of(self.namespace, self.name)

    @property
    def controller(self) -> OwnerReference:
        """Its kind and name are empty if there is none."""
        for each in self.owner_references:
            if each.controller:
                return each
        return OwnerReference()


class Object(Fields, frozen=True):
    """Any object, where its metadata is enough."""

    metadata: ObjectMeta


class ContainerPort(Fields, frozen=True):
    container_port: int
    name: str = ""
    protocol: str = ""


class Container(Fields, frozen=True):
    name: str
    image: str = ""
    ports: tuple[ContainerPort, ...] = ()


class PodSpec(Fields, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "node_name", sys.intern(self.node_name))
        force_setattr(self, "containers", _shared(self.containers))
        force_setattr(self, "init_containers", _shared(self.init_containers))


class Condition(Fields, frozen=True):
    type: str
    status: str = ""
    last_transition_time: datetime | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "type", sys.intern(self.type))
        force_setattr(self, "status", sys.intern(self.status))


class ContainerStatus(Fields, frozen=True):
    name: str
    container_id: str = msgspec.field(default="", name="containerID")


class PodStatus(Fields, frozen=True):
    phase: str = ""
    start_time: datetime | None = None
    pod_ip: str = msgspec.field(default="", name="podIP")
    host_ip: str = msgspec.field(default="", name="hostIP")
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "phase", sys.intern(self.phase))
        force_setattr(self, "host_ip", sys.intern(self.host_ip))


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> Condition | None:
        for each in self.status.conditions:
            if each.type == "Ready":
                return each
        return None


class ServicePort(Fields, frozen=True):
    port: int
    name: str = ""
    protocol: str = ""


class ServiceSpec(Fields, frozen=True):
    type: str = ""
    ports: tuple[ServicePort, ...] = ()
    external_name: str = ""
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    load_balancer_ip: str = msgspec.field(default="", name="loadBalancerIP")
    ip_family_policy: str = ""
    ip_families: tuple[str, ...] = ()


class LoadBalancerIngress(Fields, frozen=True):
    ip: str = ""


class LoadBalancerStatus(Fields, frozen=True):
    ingress: tuple[LoadBalancerIngress, ...] = ()


class ServiceStatus(Fields, frozen=True):
    load_balancer: LoadBalancerStatus = LoadBalancerStatus()


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()
    status: ServiceStatus = ServiceStatus()


class Reference(Fields, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "kind", sys.intern(self.kind))
        force_setattr(self, "namespace", sys.intern(self.namespace))


class EndpointPort(Fields, frozen=True):
    port: int | None = None
    name: str = ""
    protocol: str = ""
    app_protocol: str = ""


class EndpointAddress(Fields, frozen=True):
    ip: str
    hostname: str = ""
    node_name: str = ""
    target_ref: Reference = Reference()


class EndpointSubset(Fields, frozen=True):
    addresses: tuple[EndpointAddress, ...] = ()
    not_ready_addresses: tuple[EndpointAddress, ...] = ()
    ports: tuple[EndpointPort, ...] = ()


class Endpoints(Object, frozen=True):
    subsets: tuple[EndpointSubset, ...] = ()


class EndpointConditions(Fields, frozen=True):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class SliceEndpoint(Fields, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: EndpointConditions = EndpointConditions()
    hostname: str = ""
    node_name: str = ""
    zone: str = ""
    target_ref: Reference = Reference()
    deprecated_topology: dict[str, str] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "conditions", _shared(self.conditions))
        force_setattr(self, "node_name", sys.intern(self.node_name))
        force_setattr(self, "zone", sys.intern(self.zone))


class EndpointSlice(Object, frozen=True):
    address_type: str = ""
    # The server writes null for these when a service has no pods.
    endpoints: tuple[SliceEndpoint, ...] | None = None
    ports: tuple[EndpointPort, ...] | None = None


class NodeSpec(Fields, frozen=True):
    provider_id: str = msgspec.field(default="", name="providerID")


class NodeAddress(Fields, frozen=True):
    type: str
    address: str


class DaemonEndpoint(Fields, frozen=True):
    port: int = msgspec.field(default=0, name="Port")


class DaemonEndpoints(Fields, frozen=True):
    kubelet_endpoint: DaemonEndpoint = DaemonEndpoint()


class NodeStatus(Fields, frozen=True):
    addresses: tuple[NodeAddress, ...] = ()
    conditions: tuple[Condition, ...] = ()
    daemon_endpoints: DaemonEndpoints = DaemonEndpoints()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class IngressPath(Fields, frozen=True):
    path: str = ""


class IngressPaths(Fields, frozen=True):
    paths: tuple[IngressPath, ...] = ()


class IngressRule(Fields, frozen=True):
    host: str = ""
    http: IngressPaths = IngressPaths((IngressPath(),))


class IngressTls(Fields, frozen=True):
    hosts: tuple[str, ...] = ()


class IngressSpec(Fields, frozen=True):
    ingress_class_name: str = ""
    rules: tuple[IngressRule, ...] = ()
    tls: tuple[IngressTls, ...] = ()


class Ingress(Object, frozen=True):
    spec: IngressSpec = IngressSpec()
