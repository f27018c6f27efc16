"""The real allocator with a state folder, one job, and the synthetic fleet's rule chain."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab import fleet
from lab.pod_server import PodServer
from lab.processes import wait_until
from lab.servers import Daemon
from lab.stack import write_yaml

JOB = "pods"
TARGETS, FEWER_TARGETS = 100_000, 10_000
COLLECTORS = 200
SEED = 1
TIMEOUT_SECONDS = 600


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="steelyard-bench-") as folder:
        yield Path(folder)


def job_from_file(targets: int, folder: Path) -> dict[str, Any]:
    fleet.write(fleet.fleet(targets, SEED), folder, annotate=True)
    return job(file_sd_configs=[{"files": [str(folder / "targets.json")]}])


def job_from_pods(api: PodServer) -> dict[str, Any]:
    return job(kubernetes_sd_configs=[{"role": "pod", "api_server": api.url}])


def job(**discovery: Any) -> dict[str, Any]:
    return {"job_name": JOB, "relabel_configs": fleet.relabel_chain(), **discovery}


def names(collectors: int = COLLECTORS) -> list[str]:
    return [f"collector-{n}" for n in range(collectors)]


def configure(
    folder: Path, *jobs: dict[str, Any], collectors: int = COLLECTORS, **settings: Any
) -> Path:
    """`settings` are keys of the `steelyard:` section."""
    settings["lost_after"] = "1h"  # these collectors poll only when a benchmark has them do so
    config = {
        "allocation_strategy": "least-weighted",
        "config": {"scrape_configs": list(jobs)},
        "steelyard": {"collectors": [{"name": name} for name in names(collectors)], **settings},
    }
    return write_yaml(folder / "allocator.yaml", config)


def allocator(config: Path, *flags: str) -> Daemon:
    state = f"--state-dir={config.parent / 'state'}"
    # Allow cached bytecode, as an installed package has, so that start-up does not compile.
    return Daemon("allocator", config, state, *flags, env={"PYTHONDONTWRITEBYTECODE": ""})


def poll_path(collector: str, job: str = JOB) -> str:
    return f"/jobs/{job}/targets?collector_id={collector}"


def fetch_lists(daemon: Daemon, collectors: int = COLLECTORS) -> Iterator[bytes]:
    """Waits until the job is served, then polls once for each collector."""
    paths = [poll_path(name) for name in names(collectors)]
    wait_until(lambda: daemon.answers(paths[0]), "the first list", TIMEOUT_SECONDS, pause=0.25)
    for path in paths:
        reply = daemon.get(path)
        reply.raise_for_status()
        yield reply.content


def await_all_served(daemon: Daemon, targets: int) -> None:
    served = sum(body.count(b'"targets":[') for body in fetch_lists(daemon))
    if served != targets:
        raise RuntimeError(f"{served:,} of {targets:,} targets were served")
