"""Lets a reader stop waiting for slow work, and collect its result on the next try.

If the work were cancelled instead, an overloaded daemon would restart it on every try, and never
finish a page.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass
class Backlog(Generic[T]):
    """Running and recently finished work, by key. It belongs to the event loop."""

    timeout: float = 2.0
    most_running: int = 8
    keep_for: float = 10.0
    """How long a result waits to be collected."""
    give_up_after: float = 120.0
    _tasks: dict[str, asyncio.Task[T]] = field(default_factory=dict, init=False)
    _expiries: dict[str, asyncio.TimerHandle] = field(default_factory=dict, init=False)

    async def result(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Readers of one key share the work. Raises TimeoutError if it is slow or must wait."""
        if (task := self._tasks.get(key)) is None:
            if sum(not each.done() for each in self._tasks.values()) >= self.most_running:
                raise TimeoutError
            task = self._tasks[key] = asyncio.create_task(self._run(work), name="page")
            task.add_done_callback(lambda done: self._expire(key, done))
        await asyncio.wait([task], timeout=self.timeout)
        if not task.done():
            raise TimeoutError
        self._forget(key, task)
        return task.result()

    async def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async with asyncio.timeout(self.give_up_after):
            return await work()

    def _expire(self, key: str, task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio logs it as unretrieved if the reader has gone
        if self._tasks.get(key) is task:
            self._expiries[key] = task.get_loop().call_later(self.keep_for, self._forget, key, task)

    def _forget(self, key: str, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:  # the key may have a newer task by now
            del self._tasks[key]
            if expiry := self._expiries.pop(key, None):
                expiry.cancel()
