"""Waits with a timeout. `asyncio.wait_for` can swallow a cancellation on Python 3.11."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def within(seconds: float | None, result: Awaitable[T]) -> T:
    """Raises TimeoutError."""
    async with asyncio.timeout(seconds):
        return await result


async def set_or_after(seconds: float | None, event: asyncio.Event) -> None:
    """Returns once `event` is set or `seconds` have passed. None means no timeout."""
    with contextlib.suppress(TimeoutError):
        await within(seconds, event.wait())
