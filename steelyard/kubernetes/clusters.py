"""Hands out clusters, and subscriptions to their objects.

with clusters.default().subscribe(Query(PODS, "monitoring"), Pod) as pods:
    async for batch in pods:
        ...
"""

import asyncio
import contextlib
import functools
import weakref
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import msgspec

from steelyard.daemon.http_client import HttpClient
from steelyard.kubernetes import access
from steelyard.kubernetes.api import Api, ApiError, Query, Resource, new_session
from steelyard.kubernetes.informer import Informer
from steelyard.kubernetes.objects import Key


class _Runnable(Protocol):
    async def run(self) -> None: ...


T = TypeVar("T")
R = TypeVar("R", bound=_Runnable)


@dataclass(frozen=True)
class Batch(Generic[T]):
    """What happened since the last batch. The first one after the list holds every object."""

    changed: dict[Key, T]
    deleted: list[Key]  # may name an object created and deleted between two batches
    is_listed: bool  # False until the first list succeeds: the objects are unknown, not absent
    error: ApiError | None  # while there is one, the last objects stay in force


class Subscription(Generic[T]):
    """One reader's view of a shared informer. Take batches on the event loop only.

    A slow reader gets fewer, larger batches. Objects are shared, so never modify one.
    """

    def __init__(self, informer: Informer[T], wakeup: asyncio.Event) -> None:
        self._informer, self._wakeup = informer, wakeup
        self._touched: dict[Key, None] | None = None  # None while no batch is pending

    @property
    def objects(self) -> Mapping[Key, T]:
        """As they are now, which after any `await` may be ahead of the last batch."""
        return self._informer.objects

    @property
    def unreadable(self) -> Mapping[Key, str]:
        """Decoding errors, by object. `objects` keeps the last version that could be decoded."""
        return self._informer.unreadable

    @property
    def is_listed(self) -> bool:
        return self._informer.is_listed

    @property
    def error(self) -> ApiError | None:
        return self._informer.error

    def take(self) -> Batch[T] | None:
        """The next batch, or None if nothing has changed."""
        touched, self._touched = self._touched, None
        if touched is None:
            return None
        changed = {key: self.objects[key] for key in touched if key in self.objects}
        deleted = [key for key in touched if key not in changed]
        return Batch(changed, deleted, self.is_listed, self.error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch[T]:
        while not (batch := self.take()):
            self._wakeup.clear()
            await self._wakeup.wait()
        return batch

    def _note(self, keys: Iterable[Key]) -> None:
        if self._touched is None:
            self._touched = {}
        self._touched.update(dict.fromkeys(keys))
        self._wakeup.set()


@dataclass
class _Shared:
    made: Any
    task: asyncio.Task[None]
    users: int = 0


class Cluster:
    """One API server. Equal subscriptions share an informer. It belongs to the event loop."""

    def __init__(self, api: Api, tasks: asyncio.TaskGroup) -> None:
        self._api, self._tasks = api, tasks
        self._shared: dict[object, _Shared] = {}

    @contextlib.contextmanager
    def subscribe(
        self, query: Query, kind: type[T], wakeup: asyncio.Event | None = None
    ) -> Iterator[Subscription[T]]:
        """Decodes objects as `kind`, with msgspec. Changes to other fields are not reported.

        To follow several subscriptions, give them one `wakeup` event: wait for it, clear it, and
        `take` from each.
        """
        with self.share((query, kind), lambda: Informer(self._api, query, kind)) as informer:
            subscription = Subscription(informer, wakeup or asyncio.Event())
            if informer.is_listed or informer.error:
                subscription._note(informer.objects)
            informer.listeners.add(subscription._note)
            try:
                yield subscription
            finally:
                informer.listeners.remove(subscription._note)

    @contextlib.contextmanager
    def share(self, key: object, make: Callable[[], R]) -> Iterator[R]:
        """Shares one `make()` per key. Its `run` task is cancelled when the last user exits."""
        if key not in self._shared:
            made = make()
            self._shared[key] = _Shared(made, self._tasks.create_task(made.run()))
        shared = self._shared[key]
        shared.users += 1
        try:
            yield shared.made
        finally:
            shared.users -= 1
            if not shared.users:
                self._shared.pop(key).task.cancel()

    async def get(
        self, resource: Resource, namespace: str, name: str, kind: type[T], seconds: float = 60.0
    ) -> T:
        """Reads one object, once. Raises ApiError."""
        if not name:
            raise ApiError("get", str(Query(resource, namespace)), "the name is empty")
        query = Query(resource, namespace)
        async with self._api.request("get", query, name=name, seconds=seconds) as response:
            return msgspec.json.decode(await response.read(), type=kind)

    async def write(
        self, resource: Resource, namespace: str, name: str, body: bytes, seconds: float
    ) -> None:
        """Replaces the object `name`, or with no name creates one. Raises ApiError."""
        verb, query = "update" if name else "create", Query(resource, namespace)
        async with self._api.request(verb, query, name=name, body=body, seconds=seconds):
            pass

    async def write_status(
        self, resource: Resource, namespace: str, name: str, body: bytes, seconds: float
    ) -> None:
        """Replaces an object's status, and nothing else of it. Raises ApiError."""
        query = Query(resource, namespace)
        async with self._api.request(
            "update", query, name=name, subresource="status", body=body, seconds=seconds
        ):
            pass

    def _stop(self) -> None:
        for shared in self._shared.values():
            shared.task.cancel()


class Clusters:
    """One Cluster for each set of credentials. Nothing is loaded until its first request."""

    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        # Weak, or each rotation of a ScrapeConfig's token would leak a Cluster.
        self._clusters = weakref.WeakValueDictionary[Hashable, Cluster]()
        self._tasks = asyncio.TaskGroup()
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._session = await self._stack.enter_async_context(new_session())
        await self._stack.enter_async_context(self._tasks)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for cluster in self._clusters.values():
            cluster._stop()
        await self._stack.aclose()  # without `error`, which TaskGroup would wrap in a group

    def default(self) -> Cluster:
        """The cluster of the given kubeconfig, else of the user's, else of this pod."""
        return self._cluster(None, functools.partial(access.default, self._kubeconfig))

    def named_by(self, config: access.ClusterConfig, folder: Path) -> Cluster:
        """Relative file names start from `folder`, which is the config file's."""
        if config.kubeconfig_file:
            path = folder / config.kubeconfig_file
            return self._cluster(path, functools.partial(access.from_kubeconfig, path))
        if url := config.api_server:
            client = config.model_dump_json(include=set(HttpClient.model_fields), context="reveal")
            key = url, client, config.bearer_token, config.bearer_token_file, folder
            return self._cluster(key, functools.partial(access.from_settings, url, config, folder))
        return self.default()

    def _cluster(self, key: Hashable, load: Callable[[], Awaitable[access.Access]]) -> Cluster:
        return self._clusters.setdefault(key, Cluster(Api(self._session, load), self._tasks))
