"""Drives a whole Nova with Placement, which lab.nova_cloud runs in Nova's environment."""

import json
import socket
from pathlib import Path
from typing import Any

from lab.processes import Process, free_port, wait_until

SMALL = "m1.two-cpus"


class Cloud(Process):
    """It starts with no host, and with Nova's default scheduler."""

    def __init__(self, python: str, folder: Path) -> None:
        self._port = free_port()
        # With native threads, the fixtures' first boot does not finish.
        env = {"OS_NOVA_DISABLE_EVENTLET_PATCHING": "False", "OS_TEST_TIMEOUT": "0"}
        folder.mkdir(parents=True, exist_ok=True)
        env["TMPDIR"] = str(folder)  # It is ended by a signal, and so clears nothing up.
        super().__init__(python, "-m", "lab.nova_cloud", self._port, log=folder / "log", env=env)

    def start(self) -> None:
        super().start()
        wait_until(lambda: self.check_running() or "listening\n" in self.output(), "Nova", 300)
        self.add_flavor(SMALL, vcpus=2, memory_mb=4096)

    def replace_hosts(self, hosts: list[str]) -> None:
        """From now on, only these new and empty hosts take servers."""
        self._call("replace_hosts", hosts=hosts)

    def restart_schedulers(self, conf: str, *, machines: int = 1, workers: int = 1) -> None:
        """`conf` is the text of nova.conf. The schedulers remember nothing from before."""
        path = self.log.with_name("nova.conf")
        path.write_text(conf)
        self._call("restart_schedulers", conf=str(path), machines=machines, workers=workers)

    def wait_for_decisions(self, version: int = 1) -> None:
        """Until the plugin holds this version of its pipeline's decisions, or a later one."""
        wait_until(lambda: (self._call("decisions_version") or 0) >= version, "decisions")

    def project_id(self) -> str:
        """The project that owns every server."""
        return self._call("project_id")

    def add_flavor(self, name: str, *, vcpus: int, memory_mb: int) -> None:
        self._call("add_flavor", name=name, vcpus=vcpus, memory_mb=memory_mb)

    def boot(
        self, flavor: str = SMALL, *, count: int = 1, requests: int = 1, zone: str | None = None
    ) -> dict[str, str]:
        """The host of each server that found one. Requests overlap; `count` is a multi-create."""
        return self._call("boot", flavor=flavor, count=count, requests=requests, zone=zone)

    def live_migrate(self, server: str) -> str:
        """The host that the server is on afterwards."""
        return self._call("live_migrate", server=server)

    def refresh(self) -> None:
        """Until this runs, each compute counts its finished builds as still in progress."""
        self._call("refresh")

    def _call(self, method: str, **arguments: object) -> Any:
        with socket.create_connection(("127.0.0.1", self._port), timeout=500) as connection:
            connection.sendall(json.dumps([method, arguments]).encode() + b"\n")
            with connection.makefile() as stream:
                reply = json.loads(stream.read() or '{"error": "Nova ended"}')
        if "error" in reply:
            raise RuntimeError(f"{reply['error']}\n{self.output()[-3000:]}")
        return reply["result"]
