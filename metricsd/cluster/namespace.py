"""Reads a namespace: its resources by watching, and the Secrets that they name by polling."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from metricsd.cluster import admission
from metricsd.cluster.admission import Entry, Outcome, Policy
from metricsd.config import parsing
from metricsd.config.linked import Config
from metricsd.config.secrets import Secret, Secrets
from steelyard.daemon import waiting
from steelyard.daemon.documents import ConfigError, Problem
from steelyard.kubernetes.api import ApiError, Query, Resource
from steelyard.kubernetes.clusters import Cluster, Clusters, Subscription
from steelyard.kubernetes.objects import SECRETS, Fields

RESOURCES = {kind: Resource("steelyard.dev", "v1", f"{kind.lower()}s") for kind in parsing.KINDS}
# Secrets are polled: a watch would need the right to read every one in the namespace.
SECRET_SECONDS = 5.0
_READS_AT_ONCE = 16

Item = dict[str, Any]


class Settings(NamedTuple):
    namespace: str
    kubeconfig: Path | None
    policy: Policy


class _Annotations(Fields, frozen=True):
    annotations: dict[str, str] = {}


class _Secret(Fields, frozen=True):
    metadata: _Annotations
    data: dict[str, bytes] = {}


class Namespace:
    """It belongs to the event loop. Call `admit` from one task at a time."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        watches: Sequence[Subscription[Item]],
        changed: asyncio.Event,
    ) -> None:
        self.cluster, self.name, self.changed = cluster, settings.namespace, changed
        self.outcome = Outcome()
        self._policy, self._watches = settings.policy, watches
        self._entries: dict[tuple[str, int], Entry] = {}  # by uid and generation
        self._secrets = Secrets()
        self._secret_errors: dict[str, ApiError] = {}
        self._secrets_due = 0.0
        self._read_slots = asyncio.Semaphore(_READS_AT_ONCE)
        self._inputs: object = None

    @property
    def is_listed(self) -> bool:
        return all(watch.is_listed for watch in self._watches)

    @property
    def is_known(self) -> bool:
        """Whether every list is in, and the API server has answered about every Secret."""
        return self.is_listed and all(map(self._has_secret, self._secret_errors))

    def items(self) -> Iterator[Item]:
        for watch in self._watches:
            yield from watch.objects.values()

    def problems(self) -> list[str]:
        errors = [watch.error for watch in self._watches if watch.error]
        found = [
            f"{error}; install Steelyard's CRDs" if error.is_absent else str(error)
            for error in errors
        ]
        return found + [str(error) for _, error in sorted(self._secret_errors.items())]

    async def admit(self, files: Config) -> Config:
        """The files' resources and the cluster's. It is the same object until something changes."""
        # The kinds are listed apart. Part of them would make good resources look broken.
        items = list(self.items()) if self.is_listed else []
        wanted = {(i["metadata"]["uid"], i["metadata"]["generation"]): i for i in items}
        if wanted.keys() != self._entries.keys():
            self._entries = await asyncio.to_thread(self._read, wanted)
        entries = list(self._entries.values())
        await self._refresh_secrets(admission.secret_names(entries, self.outcome))
        inputs = files, set(wanted), self._secrets.found
        if inputs != self._inputs:
            self._inputs = inputs
            self.outcome = await asyncio.to_thread(
                admission.admit, entries, self.outcome, files, self._policy, self._secrets
            )
        return self.outcome.config

    def _read(self, wanted: dict[tuple[str, int], Item]) -> dict[tuple[str, int], Entry]:
        return {
            key: self._entries.get(key) or admission.read(item, self._policy)
            for key, item in wanted.items()
        }

    def _has_secret(self, name: str) -> bool:
        return isinstance(self._secrets.found.get(name), Secret)

    async def _refresh_secrets(self, names: set[str]) -> None:
        is_due = time.monotonic() >= self._secrets_due
        kept = {n: s for n, s in self._secrets.found.items() if n in names and not is_due}
        self._secret_errors = {n: e for n, e in self._secret_errors.items() if n in names}
        unread = sorted(names - kept.keys())
        read = await asyncio.gather(*map(self._read_secret, unread))
        self._secrets.found = kept | dict(zip(unread, read, strict=True))
        if is_due:
            self._secrets_due = time.monotonic() + SECRET_SECONDS

    async def _read_secret(self, name: str) -> Secret | str:
        try:
            async with self._read_slots:
                found = await self.cluster.get(SECRETS, self.name, name, _Secret, SECRET_SECONDS)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                # An outage revokes nothing.
                self._secret_errors[name] = error.with_traceback(None)
                return self._secrets.found[name] if self._has_secret(name) else str(error)
            self._secret_errors.pop(name, None)
            return f"no Secret is named {name!r}" if error.is_absent else str(error)
        self._secret_errors.pop(name, None)
        return Secret.of(found.metadata.annotations, found.data)


@contextlib.asynccontextmanager
async def watch(settings: Settings) -> AsyncIterator[Namespace]:
    async with Clusters(settings.kubeconfig) as clusters:
        cluster, changed = clusters.default(), asyncio.Event()
        with contextlib.ExitStack() as stack:
            queries = [Query(resource, settings.namespace) for resource in RESOURCES.values()]
            watches = [stack.enter_context(cluster.subscribe(q, Item, changed)) for q in queries]
            yield Namespace(cluster, settings, watches, changed)


async def read_once(settings: Settings, files: Config) -> Config:
    """What a replica that started now would use. Raises ConfigError if it cannot be read."""
    async with watch(settings) as namespace:
        while not (namespace.is_listed or namespace.problems()):
            await waiting.set_or_after(None, namespace.changed)
            namespace.changed.clear()
        config = await namespace.admit(files)
        if problems := namespace.problems():
            raise ConfigError(Problem("", None, (), problem) for problem in problems)
        return config
