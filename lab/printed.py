"""Real collectors that run the file which `steelyard collector-config` wrote, unchanged."""

from pathlib import Path

from lab.otelcol import find_otelcol
from lab.processes import Process, free_port
from lab.servers import HttpServer, PrometheusApi, run


def write_config(path: Path, format: str, name: str, allocator_url: str, *flags: object) -> Path:
    """The collector polls every second, and opens no port for its own metrics."""
    path.parent.mkdir(parents=True, exist_ok=True)
    result = run(
        "steelyard",
        "collector-config",
        f"--format={format}",
        f"--collector={name}",
        f"--allocator-url={allocator_url}",
        f"--output={path}",
        "--refresh=1s",
        "--telemetry-port=0",
        *flags,
    )
    if result.returncode:
        raise RuntimeError(result.stderr)
    return path


class PrintedOtelCollector(Process):
    def __init__(self, config: Path, *flags: str) -> None:
        program = find_otelcol() or "otelcol"
        super().__init__(program, f"--config={config}", *flags, log=config.with_suffix(".log"))


class PrintedPrometheus(HttpServer, PrometheusApi):
    probe = "/-/ready"

    def __init__(self, config: Path, *, agent: bool = True) -> None:
        """Keeps its log and its data beside `config`."""
        address, data = f"127.0.0.1:{free_port()}", config.with_suffix(".data")
        self.url = f"http://{address}"
        mode = (
            ["--agent", f"--storage.agent.path={data}"]
            if agent
            else [f"--storage.tsdb.path={data}"]
        )
        super().__init__(
            "prometheus",
            f"--config.file={config}",
            f"--web.listen-address={address}",
            "--web.enable-lifecycle",
            "--storage.remote.flush-deadline=2s",
            *mode,
            log=config.with_suffix(".log"),
        )
