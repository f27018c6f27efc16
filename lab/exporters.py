"""Scrape targets that serve whatever text they are given, and a sink for their samples."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

from lab import loopback


class Exporter(loopback.Server):
    def __init__(
        self,
        text: str | Callable[[], str],
        content_type: str = "text/plain; version=0.0.4",
        listen: tuple[str, int] = ("127.0.0.1", 0),
    ) -> None:
        """`text` is the exposition, or a function that makes it. Assign to it at any time."""
        self.text = text
        self.scraped_at: list[float] = []
        self.last_headers: dict[str, str] = {}
        exporter = self

        class Handler(loopback.Handler):
            def do_GET(self) -> None:
                exporter.scraped_at.append(time.time())
                exporter.last_headers = dict(self.headers)
                body = (exporter.text() if callable(exporter.text) else exporter.text).encode()
                self.send_response(200)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        super().__init__(Handler, listen)

    @classmethod
    def of_size(cls, samples: int, **settings: Any) -> Self:
        return cls(exposition(samples), **settings)


def exposition(samples: int) -> str:
    return "".join(f'example_value{{n="{n}"}} {n}\n' for n in range(samples))


def missed_scrapes(times: Sequence[float], interval: float) -> int:
    """How many are absent between these times. One that is up to 0.75 intervals late is not."""
    return sum(max(int((b - a) / interval + 0.25) - 1, 0) for a, b in itertools.pairwise(times))


class Sink(loopback.ThreadingServer):
    """Accepts whatever is posted to it, and keeps only its size."""

    def __init__(self) -> None:
        self.bytes_by_path: Counter[str] = Counter()
        sink = self

        class Handler(loopback.Handler):
            protocol_version = "HTTP/1.1"  # so that senders keep their connections

            def do_POST(self) -> None:
                sink.bytes_by_path[self.path] += len(self.read_body())
                self.send_response(204)
                self.end_headers()

        super().__init__(Handler)
