"""Reads each file or URL once, and holds one copy of its targets, however many jobs name it."""

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor

from allocator.targets.label_sets import LabelSets
from allocator.targets.relabel import Labels

# Its result is iterated in a thread. Either step may raise ValueError.
Fetch = Callable[[], Awaitable[Iterable[Labels]]]

# More threads would decode no faster, and would take more of the GIL from the event loop.
_decoding_threads = ThreadPoolExecutor(2, thread_name_prefix="decode")


class SharedList:
    """It belongs to the event loop."""

    def __init__(self) -> None:
        self._last_good = LabelSets()
        self._reading: asyncio.Task[LabelSets | ValueError] | None = None
        self._version: Hashable = None
        self.read_at = 0.0  # when the latest reading ended, by the monotonic clock

    async def read(
        self, fetch: Fetch, *, max_age: float, version: Hashable = None
    ) -> LabelSets | ValueError:
        """Joins a reading of this version that is under way or recent, or else starts one."""
        reading = self._reading
        is_old = reading and reading.done() and time.monotonic() >= self.read_at + max_age
        if not reading or is_old or version != self._version:
            reading = self._reading = asyncio.create_task(self._read(fetch))
            self._version = version
        return await asyncio.shield(reading)  # other jobs may be waiting for it too

    async def _read(self, fetch: Fetch) -> LabelSets | ValueError:
        loop = asyncio.get_running_loop()
        try:
            decode = self._last_good.replaced_by
            found = await loop.run_in_executor(_decoding_threads, decode, await fetch())
        except ValueError as error:
            error.__traceback__ = error.__context__ = None  # these hold all that was read
            return error
        except Exception:
            self._reading = None
            raise
        finally:
            self.read_at = time.monotonic()
        self._last_good = found
        return found


class SharedLists:
    """A list is forgotten once no source refers to it."""

    def __init__(self) -> None:
        self._lists = weakref.WeakValueDictionary[Hashable, SharedList]()

    def get(self, key: Hashable) -> SharedList:
        return self._lists.setdefault(key, SharedList())
