"""The pod that kube-scheduler asks about: its attributes, and whether it has a choice of nodes."""

import msgspec

from steelyard.kubernetes import quantities

_HOSTNAME = "kubernetes.io/hostname"
_ZONE = "topology.kubernetes.io/zone"
# Each attribute's resource, and its unit in cores or bytes.
_SIZES = {
    "vcpus": ("cpu", 1),
    "memory_mb": ("memory", 2**20),
    "disk_gb": ("ephemeral-storage", 2**30),
}


class _Part(msgspec.Struct, rename="camel", frozen=True):
    pass


class _Owner(_Part, frozen=True):
    kind: str = ""
    controller: bool | None = None


class _Metadata(_Part, frozen=True):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[_Owner] | None = None


class _Resources(_Part, frozen=True):
    requests: dict[str, str | float] | None = None

    def of(self, resource: str) -> float:
        return _amount(self.requests, resource)


class _Container(_Part, frozen=True):
    image: str = ""
    restart_policy: str | None = None
    resources: _Resources = _Resources()


class _Requirement(_Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None


class _Term(_Part, frozen=True):
    match_fields: list[_Requirement] | None = None
    match_expressions: list[_Requirement] | None = None

    def only_node(self) -> str | None:
        for each in (*(self.match_fields or ()), *(self.match_expressions or ())):
            match each:
                case _Requirement(key, "In", [node]) if key in ("metadata.name", _HOSTNAME):
                    return node
        return None


class _NodeSelector(_Part, frozen=True):
    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(_Part, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeSelector = _NodeSelector()


class _Affinity(_Part, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _Spec(_Part, frozen=True):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Resources = _Resources()
    overhead: dict[str, str | float] | None = None
    priority_class_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: _Affinity = _Affinity()

    def requested(self, resource: str) -> float:
        """As the scheduler counts it: the most that is needed at any time in the pod's life."""
        sidecars = peak = 0.0
        for container in self.init_containers or ():
            peak = max(peak, sidecars + container.resources.of(resource))
            if container.restart_policy == "Always":
                sidecars += container.resources.of(resource)
        running = sidecars + sum(each.resources.of(resource) for each in self.containers or ())
        whole = self.resources.of(resource) or max(peak, running)
        return whole + _amount(self.overhead, resource)


class Pod(_Part, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()

    def is_pinned(self) -> bool:
        """Whether it names one node, as a DaemonSet's pod does."""
        affinity = self.spec.affinity.node_affinity
        terms = affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
        nodes = {term.only_node() for term in terms or ()}  # Any one term admits a node.
        return _HOSTNAME in (self.spec.node_selector or ()) or (len(nodes) == 1 and all(nodes))

    def attributes(self) -> dict[str, str]:
        """Raises ValueError for a malformed quantity."""
        metadata, spec = self.metadata, self.spec
        owners = (owner.kind for owner in metadata.owner_references or () if owner.controller)
        found = {
            "operation": "create",
            "namespace": metadata.namespace,
            "owner_kind": next(owners, ""),
            "priority_class": spec.priority_class_name,
            "availability_zone": (spec.node_selector or {}).get(_ZONE, ""),
            "image": spec.containers[0].image if spec.containers else "",
        }
        for name, (resource, unit) in _SIZES.items():
            found[name] = f"{spec.requested(resource) / unit:.12g}" if spec.containers else ""
        return found | {f"labels.{key}": value for key, value in (metadata.labels or {}).items()}


def _amount(amounts: dict[str, str | float] | None, resource: str) -> float:
    return quantities.parse(str((amounts or {}).get(resource, 0)))
