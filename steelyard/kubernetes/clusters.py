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
    deleted: list[Key]  # may name an object that came and went unseen
    is_listed: bool  # until it is, having no objects means "not known"
    error: ApiError | None  # while there is one, the last objects stay in force


class Subscription(Generic[T]):
    """A slow reader gets fewer, larger batches. Objects are shared, so never change one."""

    def __init__(self, informer: Informer[T], news: asyncio.Event) -> None:
        self._informer, self._news = informer, news
        self._touched: dict[Key, None] | None = None  # None if there is nothing to tell

    @property
    def objects(self) -> Mapping[Key, T]:
        """As they are now, which after any `await` may be ahead of the last batch."""
        return self._informer.objects

    @property
    def unreadable(self) -> Mapping[Key, str]:
        """Why an object does not fit the type. Its last version that did stays in force."""
        return self._informer.unreadable

    @property
    def is_listed(self) -> bool:
        return self._informer.is_listed

    @property
    def error(self) -> ApiError | None:
        return self._informer.error

    def take(self) -> Batch[T] | None:
        """The next batch, if there is news."""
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
            self._news.clear()
            await self._news.wait()
        return batch

    def _note(self, keys: Iterable[Key]) -> None:
        if self._touched is None:
            self._touched = {}
        self._touched.update(dict.fromkeys(keys))
        self._news.set()


@dataclass
class _Shared:
    made: Any
    task: asyncio.Task[None]
    users: int = 0


class Cluster:
    def __init__(self, api: Api, tasks: asyncio.TaskGroup) -> None:
        self._api, self._tasks = api, tasks
        self._shared: dict[object, _Shared] = {}

    @contextlib.contextmanager
    def subscribe(
        self, query: Query, kind: type[T], news: asyncio.Event | None = None
    ) -> Iterator[Subscription[T]]:
        """`kind` is any type that msgspec can decode; a change that it cannot show is no news.

        To follow several subscriptions, give them one `news` event: wait for it, clear it, and
        `take` from each.
        """
        with self.share((query, kind), lambda: Informer(self._api, query, kind)) as informer:
            subscription = Subscription(informer, news or asyncio.Event())
            if informer.is_listed or informer.error:
                subscription._note(informer.objects)
            informer.listeners.add(subscription._note)
            try:
                yield subscription
            finally:
                informer.listeners.remove(subscription._note)

    @contextlib.contextmanager
    def share(self, key: object, make: Callable[[], R]) -> Iterator[R]:
        """One of whatever `make` makes for each key, which runs for as long as it has users."""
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

    def _stop(self) -> None:
        for shared in self._shared.values():
            shared.task.cancel()


class Clusters:
    """Nothing is read, imported or connected to until a cluster is first asked something."""

    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        # Weak, because each new token in a ScrapeConfig names another cluster.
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
        await self._stack.aclose()  # not told of `error`, which the task group would wrap

    def default(self) -> Cluster:
        """That of the given kubeconfig, else of ~/.kube/config, else the one this pod is in."""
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
