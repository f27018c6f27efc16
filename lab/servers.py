"""Prometheus and the two daemons, each as a process on a free loopback port."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from lab import loopback
from lab.processes import Process, find_program, free_port, wait_until


class HttpApi:
    url: str

    def get(self, path: str, **params: str) -> requests.Response:
        with loopback.session() as session:
            return session.get(self.url + path, params=params, timeout=30)

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The sum of the self-metric's series that have these labels, if there are any."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


class PrometheusApi(HttpApi):
    def query(self, promql: str) -> list[dict[str, Any]]:
        reply = self.get("/api/v1/query", query=promql)
        reply.raise_for_status()
        return reply.json()["data"]["result"]

    def values(self, promql: str, by: str) -> dict[str, float]:
        return {series["metric"][by]: float(series["value"][1]) for series in self.query(promql)}


class HttpServer(Process, HttpApi):
    """A process whose `start` returns once it answers."""

    probe: str

    def start(self) -> None:
        super().start()
        wait_until(lambda: self.answers(self.probe), f"{self.url}{self.probe}")

    def answers(self, path: str) -> bool:
        self.check_running()
        try:
            return self.get(path).ok
        except requests.ConnectionError:
            return False


class Prometheus(HttpServer, PrometheusApi):
    probe = "/-/ready"

    def __init__(
        self, folder: Path, config: Mapping[str, Any], *flags: str, program: str = "prometheus"
    ) -> None:
        """Keeps its config, its log and its `data` folder under `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(dict(config)))
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        super().__init__(
            program,
            f"--config.file={folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.address}",
            "--storage.remote.flush-deadline=2s",
            *flags,
            log=folder / "log",
        )


class Daemon(HttpServer):
    probe = "/livez"

    def __init__(
        self, name: str, config: Path, *flags: object, env: Mapping[str, str] | None = None
    ) -> None:
        """`name` is allocator or metricsd. The log is written beside `config`."""
        self.config = config
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.grpc_address = f"127.0.0.1:{free_port()}"
        super().__init__(
            f"steelyard-{name}",
            f"--config-file={config}",
            f"--listen-addr=127.0.0.1:{port}",
            f"--grpc-addr={self.grpc_address}",
            *flags,
            log=config.parent / f"{name}-{port}.log",
            env=env,
        )

    def wait_ready(self) -> None:
        wait_until(lambda: self.answers("/readyz"), f"{self.url}/readyz")

    def events(self, containing: str = "") -> list[dict[str, Any]]:
        """The log lines whose event holds this text."""
        whole_lines = self.output().split("\n")[:-1]
        lines = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [line for line in lines if containing in line["event"]]


def run(program: str, *arguments: object, **settings: Any) -> subprocess.CompletedProcess[str]:
    """Run a command to its end and capture what it prints."""
    command = [find_program(program) or program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **settings)
