"""Turns a discovered label set into a target, or into the reason why it is not one."""

import functools
import hashlib
import re
import sys

import msgspec

from allocator.config.jobs import Job
from allocator.config.rules import Action, Rule
from allocator.targets import relabel
from allocator.targets.packing import Entry, Packed, pack
from allocator.targets.relabel import Labels
from allocator.targets.screen import Screen
from steelyard import durations

WEIGHT_ANNOTATION = "__meta_kubernetes_pod_annotation_opentelemetry_io_target_allocation_weight"
_VALID_WEIGHT = re.compile(r"\+?0*(100|[1-9][0-9]?)")
_NODE_NAMES = [f"__meta_kubernetes_{of}node_name" for of in ("pod_", "", "endpoint_")]
# prometheus-operator's sharding rule lets a target through when this label is set.
_NO_SHARDING = "__tmp_disable_sharding"
# Prometheus gives the rules each of these settings of a job as a label, named __SETTING__.
_HISTOGRAM_SETTINGS = (
    "scrape_native_histograms",
    "always_scrape_classic_histograms",
    "convert_classic_histograms_to_nhcb",
)

_NO_LABELS = pack({})


class Target(msgspec.Struct, frozen=True, gc=False):
    """A target that relabeling kept."""

    id: int  # 63 bits of a hash of the job's name and the final labels
    job: str
    entry: Entry | None = None  # None while only the stored state knows it
    packed_labels: Packed = _NO_LABELS
    interval: float = 60.0
    annotation: str | None = None  # the pod's weight annotation, as written
    node: str = ""
    workload: str = ""  # the pod's controller, container, port and path: a rollout keeps these
    replica_key: str = ""  # tells replicas apart: a StatefulSet pod's name, a DaemonSet's node

    @property
    def labels(self) -> Labels:
        """The final labels."""
        return self.packed_labels.labels()

    @property
    def annotated_weight(self) -> int | None:
        """The annotation's value, if it is an integer from 1 to 100."""
        match = _VALID_WEIGHT.fullmatch(self.annotation) if self.annotation else None
        return int(match[1]) if match else None

    @property
    def has_invalid_annotation(self) -> bool:
        return self.annotation is not None and self.annotated_weight is None


class Dropped(msgspec.Struct, frozen=True, gc=False):
    job: str
    entry: Entry | None
    reason: str
    rule: int | None = None  # None if no rule dropped it, but it cannot be scraped


def format_id(target_id: int) -> str:
    return f"{target_id:016x}"


def discovered_labels(target: Target | Dropped) -> Labels:
    return target.entry.labels() if target.entry else {}


class TargetBuilder:
    """Does to one job's discovered labels what its collectors will do."""

    def __init__(self, job: Job, *, relabels: bool = True) -> None:
        rules = job.relabel_configs if relabels else []
        self._job = job.job_name
        self._relabels = relabels
        self._chain = relabel.Chain(rules)
        self._interval = job.scrape_interval or 0
        self._seeds = {
            "job": job.job_name,
            "__scheme__": job.scheme,
            "__metrics_path__": job.metrics_path,
            "__scrape_interval__": durations.spell(self._interval),
            "__scrape_timeout__": durations.spell(job.scrape_timeout or 0),
            **{
                f"__param_{name}": values[0]
                for name, values in (job.params or {}).items()
                if values
            },
        }
        self._seeds = {name: value for name, value in self._seeds.items() if value}
        self._histogram_seeds = _histogram_seeds(job, rules)
        self._seeds |= self._histogram_seeds
        self._is_sharded = any(_NO_SHARDING in (rule.source_labels or ()) for rule in rules)
        self.screen = Screen(rules, self._seeds, preset=[_NO_SHARDING])
        self._id_prefix = job.job_name.encode() + b"\xff"

    def build(self, discovered: Labels, entry: Entry | None = None) -> Target | Dropped:
        labels = self._before_rules(discovered)
        try:
            rule = self._chain.apply(labels)
        except ValueError as error:
            return Dropped(self._job, entry, str(error))
        if rule is not None:
            return Dropped(
                self._job, entry, sys.intern(f"dropped by relabel_configs[{rule}]"), rule
            )
        if self._is_sharded:
            labels.pop(_NO_SHARDING, None)
        for name, seed in self._histogram_seeds.items():
            if labels.get(name) == seed and name not in discovered:
                del labels[name]  # the job's own setting is no part of a target's id

        try:
            interval = _check_scrapable(labels) if self._relabels else self._interval
        except ValueError as error:
            return Dropped(self._job, entry, f"cannot be scraped: {error}")

        for name in _meta_among(tuple(labels)):
            del labels[name]
        instance = labels.setdefault("instance", labels.get("__address__", ""))
        packed = pack(labels)
        digest = hashlib.sha256(self._id_prefix + packed.json()).digest()
        node = _node(discovered)
        workload, replica_key = _workload_of(discovered, labels, node)
        return Target(
            id=int.from_bytes(digest[:8]) >> 1,
            job=self._job,
            entry=entry,
            packed_labels=packed,
            interval=interval,
            annotation=discovered.get(WEIGHT_ANNOTATION),
            node=sys.intern(node),
            workload=sys.intern(workload),
            replica_key=replica_key or instance,
        )

    def labels_at_drop(self, discovered: Labels) -> Labels:
        """What the rule that drops this target is given, after the rules before it."""
        labels = self._before_rules(discovered)
        self._chain.apply(labels)
        return labels

    def _before_rules(self, discovered: Labels) -> Labels:
        labels = self._seeds.copy()
        for name in _relevant(self._chain, tuple(discovered)):
            if value := discovered[name]:
                labels[name] = value
        if self._is_sharded:
            labels[_NO_SHARDING] = "true"
        return labels


def _histogram_seeds(job: Job, rules: list[Rule]) -> Labels:
    """Only those that a rule reads, so that one which a rule merely sets stays in the id."""
    seeds = {f"__{key}__": "true" if getattr(job, key) else "false" for key in _HISTOGRAM_SETTINGS}
    return {name: seed for name, seed in seeds.items() if any(_reads(r, name) for r in rules)}


def _reads(rule: Rule, name: str) -> bool:
    if rule.action is Action.LABELMAP:
        return rule.regex.matches(name)
    compares = rule.action in (Action.KEEPEQUAL, Action.DROPEQUAL)
    return name in (rule.source_labels or ()) or (compares and name == rule.target_label)


def _is_meta(name: str) -> bool:
    return name.startswith("__meta_")


# A fleet has few distinct sets of label names, so these two caches nearly always hit.
@functools.lru_cache(maxsize=1024)
def _relevant(chain: relabel.Chain, names: tuple[str, ...]) -> list[str]:
    """Leaves out the `__meta_` labels that no rule reads, which is most of them."""
    return [name for name in names if not _is_meta(name) or chain.reads(name)]


@functools.lru_cache(maxsize=1024)
def _meta_among(names: tuple[str, ...]) -> list[str]:
    return list(filter(_is_meta, names))


def _check_scrapable(labels: Labels) -> float:
    """Returns the scrape interval, or raises ValueError where a collector would refuse."""
    address = labels.get("__address__")
    if not address:
        raise ValueError("it has no address")
    if "/" in address:
        raise ValueError("its address is a URL or a path, not a host and port")
    return _interval(labels.get("__scrape_interval__", ""), labels.get("__scrape_timeout__", ""))


@functools.lru_cache(maxsize=256)
def _interval(interval_text: str, timeout_text: str) -> float:
    interval, timeout = map(durations.parse_prometheus, (interval_text, timeout_text))
    if not 0 < timeout <= interval:
        raise ValueError(f"a timeout of {timeout_text} does not fit an interval of {interval_text}")
    return interval


def _node(discovered: Labels) -> str:
    for name in _NODE_NAMES:
        if node := discovered.get(name):
            return node
    if discovered.get("__meta_kubernetes_endpointslice_address_target_kind") == "Node":
        return discovered.get("__meta_kubernetes_endpointslice_address_target_name", "")
    return ""


def _workload_of(discovered: Labels, final: Labels, node: str) -> tuple[str, str]:
    """A pod's workload and replica key. Outside Kubernetes, a whole job is one workload."""
    controller = discovered.get("__meta_kubernetes_pod_controller_name")
    if not controller:
        return "", ""
    kind = discovered.get("__meta_kubernetes_pod_controller_kind")
    replica_key = ""
    if kind in ("ReplicaSet", "Job"):
        # Each rollout, or each run of a CronJob, has a new suffix.
        controller = controller.rpartition("-")[0] or controller
    elif kind == "StatefulSet":
        replica_key = discovered.get("__meta_kubernetes_pod_name", "")
    elif kind == "DaemonSet":
        replica_key = node
    namespace = discovered.get("__meta_kubernetes_namespace", "")
    container = discovered.get("__meta_kubernetes_pod_container_name", "")
    port = discovered.get("__meta_kubernetes_pod_container_port_name")
    if not port:
        _, colon, number = discovered["__address__"].rpartition(":")
        port = number if colon and number.isdigit() else ""
    path = final.get("__metrics_path__", "")
    return f"{namespace}/{controller}/{container}:{port}{path}", replica_key
