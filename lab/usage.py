"""What a child process has cost so far, as Linux counts it."""

import mmap
import re
import time
from pathlib import Path

from lab.processes import Process


def cpu_seconds(process: Process) -> float:
    """Of all its threads, to the nanosecond."""
    # The number that clock_getcpuclockid(3) gives, which Python does not wrap.
    return time.clock_gettime(~process.child.pid << 3 | 2)


def peak_megabytes(process: Process) -> float:
    """The most that was ever resident."""
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def resident_bytes(process: Process) -> int:
    """0 if it has just ended."""
    _, pages, *_ = Path(f"/proc/{process.child.pid}/statm").read_text().split()
    return int(pages) * mmap.PAGESIZE
