"""A real OpenTelemetry collector as a process, and configs that make it follow an allocator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lab import stack
from lab.processes import Process, find_program


def find_otelcol() -> str | None:
    return find_program("otelcol-contrib") or find_program("otelcol")


def remote_write(store_url: str, name: str) -> dict[str, Any]:
    """An exporter to a Prometheus, with the label of its own that each collector needs."""
    settings = {"endpoint": f"{store_url}/api/v1/write", "external_labels": {"collector": name}}
    return {"prometheusremotewrite": settings}


def otlp(store_url: str) -> dict[str, Any]:
    """An exporter to a Prometheus that runs with --web.enable-otlp-receiver."""
    return {"otlphttp": {"endpoint": f"{store_url}/api/v1/otlp"}}


def collector_config(
    name: str,
    allocator_url: str,
    exporters: Mapping[str, Any],
    *,
    refresh: str = "1s",
    **client: Any,
) -> dict[str, Any]:
    """`refresh` is the time between polls. `client` is more `target_allocator` keys, like `tls`."""
    target_allocator = {
        "endpoint": allocator_url,
        "collector_id": name,
        "interval": refresh,  # for the jobs only
        "http_sd_config": {"refresh_interval": refresh},
        **client,
    }
    pipeline = {"receivers": ["prometheus"], "exporters": list(exporters)}
    return {
        "receivers": {"prometheus": {"target_allocator": target_allocator}},
        "exporters": dict(exporters),
        "service": {"pipelines": {"metrics": pipeline}},
    }


class OtelCollector(Process):
    """`start` does not wait, because a collector is not ready until its allocator is."""

    def __init__(
        self, folder: Path, config: Mapping[str, Any], env: Mapping[str, str] | None = None
    ) -> None:
        """Keeps its config and its log under `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        # By default every collector serves its own metrics on port 8888, so a second cannot start.
        service = {"telemetry": {"metrics": {"level": "none"}}, **config["service"]}
        path = stack.write_yaml(folder / "otelcol.yaml", {**config, "service": service})
        program = find_otelcol() or "otelcol"
        super().__init__(program, f"--config={path}", log=folder / "log", env=env)
