"""Drives a real Nova scheduler, which runs in an environment that scripts/get-nova makes."""

import json
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from lab.processes import CHECKOUT, Process, wait_until

WORKERS = 2


def find_python(age: str) -> str | None:
    """`age` is oldest or newest: which of Nova, grpcio and protobuf the environment holds."""
    venv = CHECKOUT / f".tools/nova-{age}"
    return str(venv / "bin/python") if (venv / "installed").exists() else None


class Outcome(NamedTuple):
    picks: list[str]
    """The host of each instance that found one."""
    ranking: list[str]
    """The candidates for the last instance, best first."""
    seconds: float
    eventlet: bool


class Scheduler(Process):
    def __init__(self, python: str, folder: Path, conf: str, *, eventlet: bool) -> None:
        """`conf` is the text of nova.conf, which is written in `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "nova.conf").write_text(conf)
        super().__init__(
            python,
            "-m",
            "lab.nova_scheduler",
            f"--config-file={folder / 'nova.conf'}",
            log=folder / "log",
            env={"OS_NOVA_DISABLE_EVENTLET_PATCHING": str(not eventlet)},
        )

    def workers(self) -> dict[int, int]:
        """Each worker's port, by process id. It waits for them to start."""

        def started() -> list[Path] | None:
            self.check_running()
            files = sorted(self.log.parent.glob("*.worker"))
            return files if len(files) == WORKERS else None

        names = (file.stem.split("-") for file in wait_until(started, "Nova's workers", 180))
        return {int(pid): int(port) for pid, port in names}

    def boot(
        self,
        hosts: Iterable[str | dict[str, Any]],
        *,
        instances: int = 1,
        rebuild: bool = False,
        worker: int = 0,
        **spec: Any,
    ) -> Outcome:
        """Each host is a name, or the arguments of `lab.nova_scheduler.host_state`.

        `spec` goes to its `request_spec`. Without an `instance`, each boot is a retry of the last.
        """
        request = {
            "hosts": [{"host": host} if isinstance(host, str) else host for host in hosts],
            "instances": instances,
            "rebuild": rebuild,
            **spec,
        }
        port = list(self.workers().values())[worker]
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile() as stream:
                reply = stream.read()
        if not reply:
            raise RuntimeError(f"the request raised:\n{self.output()[-3000:]}")
        return Outcome(**json.loads(reply))
