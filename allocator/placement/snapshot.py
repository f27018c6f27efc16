"""Copies a placer with all of its state, in two steps, of which only the first needs the original.

It goes through pickle, so a new field is copied with no change here. `copy.deepcopy` would be one
step, and several times slower. The bytes never leave this process.
"""

import dataclasses
import io
import pickle
from collections.abc import Container
from typing import Any

import msgspec
import pydantic

from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Collector
from allocator.placement.overrides import OverrideMatcher
from allocator.placement.placer import Placer
from allocator.targets.target import Target

# Nothing changes these, so the copy shares them. The targets are most of the memory.
_IMMUTABLE = Target, pydantic.BaseModel, OverrideMatcher


class Snapshot:
    """Make it in the thread that owns the placer. Any thread may then restore it, many times."""

    def __init__(self, placer: Placer, allocation: Allocation, now: float) -> None:
        self.now = now
        collectors = {
            collector: {f.name: getattr(collector, f.name) for f in dataclasses.fields(collector)}
            for collector in allocation.table.collectors.values()
        }
        buffer = io.BytesIO()
        pickler = _Pickler(buffer, allocation, collectors)
        pickler.dump((placer, allocation, collectors))
        self._pickled, self._shared = buffer.getvalue(), pickler.shared

    def restore(self) -> tuple[Placer, Allocation]:
        placer, allocation, collectors = _Unpickler(self._pickled, self._shared).load()
        for collector, fields in collectors.items():
            for name, value in fields.items():
                setattr(collector, name, value)
        return placer, allocation


class _Shared:
    """In the pickle, `_Shared(n)` stands for the nth object that is not copied."""


class _Pickler(pickle.Pickler):
    def __init__(
        self, file: io.BytesIO, allocation: Allocation, collectors: Container[Collector]
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared: list[object] = []
        self._filtered_out, self._collectors = allocation.filtered_out, collectors

    def reducer_override(self, value: object) -> Any:
        if type(value) is Assignment:  # most objects are, and need none of the tests below
            return Assignment, msgspec.structs.astuple(value)
        if isinstance(value, _IMMUTABLE) or value is self._filtered_out:
            self.shared.append(value)
            return _Shared, (len(self.shared) - 1,)
        # Its fields come later. Following handoffs from one collector to the next would recurse.
        if type(value) is Collector and value in self._collectors:
            return Collector, (value.name,)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        found, shared = super().find_class(module, name), self._shared
        return (lambda index: shared[index]) if found is _Shared else found
