"""Real threads and sleeps in a process that eventlet may have patched, as Nova's can be."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

Sleep = Callable[[float], None]


def start_thread(name: str, run: Callable[[Sleep], None]) -> None:
    """`run` is given the real `sleep`. It must not log: a lock shared with green threads hangs."""
    thread = _unpatched("threading").Thread(
        target=run, args=[_unpatched("time").sleep], name=name, daemon=True
    )
    thread.start()


def _unpatched(module: str) -> Any:
    """The standard module, even if eventlet has replaced it. This never imports eventlet."""
    patcher = sys.modules.get("eventlet.patcher")
    return patcher.original(module) if patcher else importlib.import_module(module)
