"""Child processes that log to a file and never outlive their `with` block."""

import errno
import fcntl
import functools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

CHECKOUT = Path(__file__).resolve().parent.parent

T = TypeVar("T")

_ports_handed_out: set[int] = set()


def find_program(name: str) -> str | None:
    """Looks beside this Python, then on PATH, then in .tools/bin."""
    folders = (Path(sys.executable).parent, os.environ.get("PATH", ""), CHECKOUT / ".tools/bin")
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def free_port() -> int:
    """A port that this function gives to nobody else, in any process, until this one exits.

    So a server can bind it late, or stop and bind it again. It is below the ephemeral range, so no
    outgoing connection takes it meanwhile.
    """
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        if port in _ports_handed_out:
            continue
        try:
            # Lock first: a probe of another process's port could make its server fail to bind.
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN, errno.EADDRINUSE):
                continue
            raise
        _ports_handed_out.add(port)
        return port


@functools.cache
def _port_locks() -> int:
    """An empty file, in which a lock on byte N reserves port N. Locks end with their process."""
    # Not under TMPDIR: processes that differ in it still share the ports.
    path = f"/tmp/steelyard-ports-{os.getuid()}.lock"
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def wait_until(
    condition: Callable[[], T | None], what: str, timeout: float = 60, pause: float = 0.05
) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
    return result


class Process:
    def __init__(
        self, program: str, *arguments: object, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.command = [find_program(program) or program, *map(str, arguments)]
        self.log = log
        self._env = {**os.environ, **(env or {})}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start, or start again after `stop`."""
        with self.log.open("ab") as log:
            # In its own session, so that Ctrl-C reaches only the parent, which stops it in order.
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                cwd=CHECKOUT,
                start_new_session=True,
            )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status."""
        self.child.send_signal(how)
        self.child.send_signal(signal.SIGCONT)
        try:
            return self.child.wait(15)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return self.child.wait()

    def check_running(self) -> None:
        if (status := self.child.poll()) is not None:
            raise RuntimeError(f"{self.command[0]} exited with {status}:\n{self.output()[-2000:]}")

    def output(self) -> str:
        return self.log.read_text(errors="replace")
