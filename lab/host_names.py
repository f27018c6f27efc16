"""Gives a process a host name of its own, as a pod has. It needs Linux, and root."""

import sys
from typing import TypeVar

from lab.processes import Process, find_program
from lab.servers import run

P = TypeVar("P", bound=Process)

_RENAME_AND_RUN = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)


def can_be_set() -> bool:
    return bool(find_program("unshare")) and run("unshare", "--uts", "true").returncode == 0


def on_host(name: str, process: P) -> P:
    """Call it before the process starts."""
    # Collectors look their host name up. Two dots are not valid in DNS, so no query is sent.
    rename = sys.executable, "-c", _RENAME_AND_RUN, f"{name}..lab"
    process.command = ["unshare", "--uts", *rename, *process.command]
    return process
