"""What a collector's pod says of the container that scrapes: its limit, its hook and its exits.

Only collectors are decoded in this detail. Discovery's pods, which are far more, are not.
"""

import re

import msgspec

from allocator.placement.model import CollectorPod
from steelyard.kubernetes import objects
from steelyard.kubernetes.objects import Fields
from steelyard.kubernetes.quantities import parse_bytes

_OPERATORS_CONTAINER = "otc-container"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
# The last part of an image's name. A sidecar such as prometheus-config-reloader must not match.
_SCRAPER_IMAGE = re.compile(r"otelcol|otel-collector|opentelemetry-collector|^prometheus($|[:@])")


class Limits(Fields, frozen=True):
    memory: str = "0"


class Resources(Fields, frozen=True):
    limits: Limits = Limits()


class Lifecycle(Fields, frozen=True):
    pre_stop: Fields | None = None


class Container(objects.Container, frozen=True):
    resources: Resources = Resources()
    lifecycle: Lifecycle = Lifecycle()


class Spec(objects.PodSpec, frozen=True):
    containers: tuple[Container, ...] = ()
    resources: Resources = Resources()  # shared by all of its containers


class Exit(Fields, frozen=True):
    reason: str = ""
    container_id: str = msgspec.field(default="", name="containerID")


class State(Fields, frozen=True):
    waiting: Fields | None = None
    terminated: Exit | None = None


class ContainerStatus(objects.ContainerStatus, frozen=True):
    restart_count: int = 0
    state: State = State()
    last_state: State = State()
    resources: Resources | None = None  # in force; during a resize, the spec is ahead of it

    @property
    def has_ended(self) -> bool:
        """Whether it has run, and has not been started again."""
        # During a restart's backoff, the kubelet shows the same container's exit as its last state.
        last = self.last_state.terminated
        backs_off = self.state.waiting and last and last.container_id == self.container_id
        return bool(self.state.terminated or backs_off)


class Status(objects.PodStatus, frozen=True):
    container_statuses: tuple[ContainerStatus, ...] = ()


class DetailedPod(objects.Pod, frozen=True):
    spec: Spec = Spec()
    status: Status = Status()


def describe(pod: DetailedPod) -> CollectorPod:
    container, status = _scraper(pod)
    limits = (status.resources or container.resources).limits, pod.spec.resources.limits
    last_exit = status.state.terminated or status.last_state.terminated or Exit()
    owners = pod.metadata.owner_references
    return CollectorPod(
        uid=pod.metadata.uid,
        keeps_name=any(owner.controller and owner.kind == "StatefulSet" for owner in owners),
        terminating=pod.metadata.deletion_timestamp is not None,
        has_pre_stop=container.lifecycle.pre_stop is not None,
        memory_limit=min(filter(None, (parse_bytes(each.memory) for each in limits)), default=0),
        restarts=status.restart_count + status.has_ended,
        last_exit=last_exit.reason,
    )


def has_finished(pod: DetailedPod) -> bool:
    """Whether it is being deleted and has stopped scraping, though its sidecars may still run."""
    _, status = _scraper(pod)
    has_ended = status.has_ended or pod.status.phase in ("Succeeded", "Failed")
    return pod.metadata.deletion_timestamp is not None and has_ended


def _scraper(pod: DetailedPod) -> tuple[Container, ContainerStatus]:
    """The container that is known to scrape, else the pod's default one, else its first."""

    def likelihood(container: Container) -> tuple[bool, bool, bool]:
        return (
            container.name == _OPERATORS_CONTAINER,
            bool(_SCRAPER_IMAGE.search(container.image.rpartition("/")[2])),
            container.name == pod.metadata.annotations.get(_DEFAULT_CONTAINER),
        )

    container = max(pod.spec.containers, key=likelihood, default=Container(""))
    statuses = (each for each in pod.status.container_statuses if each.name == container.name)
    return container, next(statuses, ContainerStatus(container.name))
