"""The demo's exporters on fixed ports, for a container. compose/ lists their addresses."""

import contextlib
import itertools
import signal
import sys
from collections.abc import Callable

from lab import demo
from lab.exporters import Exporter, exposition

SIZE_BY_PORT = dict(enumerate(itertools.chain(*demo.JOBS.values()), start=9101))
TEXT_BY_PORT: dict[int, str | Callable[[], str]] = {
    **{port: exposition(size) for port, size in SIZE_BY_PORT.items()},
    **{port: demo.node_metrics(host) for port, host in enumerate(demo.HOSTS.values(), start=9201)},
}


def main() -> None:
    # A container's first process ignores a signal that it has no handler for.
    for ending in signal.SIGINT, signal.SIGTERM:
        signal.signal(ending, lambda *_: sys.exit())
    with contextlib.ExitStack() as running:
        for port, text in TEXT_BY_PORT.items():
            running.enter_context(Exporter(text, listen=("", port)))
        signal.pause()


if __name__ == "__main__":
    main()
