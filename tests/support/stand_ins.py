"""Collectors that poll a running allocator and report made-up scrapes, but scrape nothing."""

import contextlib
import threading
import time

import requests

from lab import loopback, report_bodies
from lab.report_bodies import Scrape, healthy
from tests.support.reports import report

_PERIOD = {"X-Prometheus-Refresh-Interval-Seconds": "1"}


class StandIns:
    """They take turns in one thread, so a busy machine cannot make just one of them late."""

    def __init__(self, url, names, jobs, sizes):
        """`sizes` are by address, and 0 makes scrapes fail. To kill one, take it from `alive`."""
        self.alive, self.sizes = set(names), sizes
        self._url, self._jobs = url, jobs
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.5):
            with contextlib.suppress(requests.RequestException), loopback.session() as session:
                for name in sorted(self.alive):
                    scrapes = [
                        each for job in self._jobs for each in self._poll(session, name, job)
                    ]
                    body = report_bodies.otlp_json(scrapes)
                    report(self._url, name, form="json", body=body)

    def _poll(self, session, name, job):
        url = f"{self._url}/jobs/{job}/targets"
        reply = session.get(url, params={"collector_id": name}, headers=_PERIOD, timeout=30)
        reply.raise_for_status()
        for group in reply.json():
            [address] = group["targets"]
            values = healthy(self.sizes[address]) if self.sizes[address] else {"up": 0}
            yield Scrape({"job": job, "instance": address}, int(time.time() * 1000), values)
