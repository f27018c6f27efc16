"""The time that a daemon's timers run on. Setting the system's clock does not move it.

It starts at the wall time, and then follows the monotonic clock. A time that is stored, sent or
shown is wall time, so add `step()` on the way out and subtract it on the way in.
"""

import time

_TOLERANCE = 1.0  # a smaller step harms no timer

_origin = time.time() - time.monotonic()
_step = 0.0


def now() -> float:
    return _origin + time.monotonic()


def step() -> float:
    """The wall time less `now()`. It is exactly the same until the system's clock is set again."""
    global _step
    # Two readings, because the thread may be paused between any two calls.
    before, wall, after = now(), time.time(), now()
    if not before - _TOLERANCE <= wall - _step <= after + _TOLERANCE:
        _step = wall - after
    return _step
