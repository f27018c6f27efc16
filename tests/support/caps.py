"""Caps on a child's memory and CPU time, so that input which runs away fails its test."""

import resource

from lab.servers import run
from tests.support.tools import missing

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 30


def cap(pid):
    """Limits the memory and CPU time of a process. A `pid` of 0 is the calling process."""
    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def require_caps():
    if not hasattr(resource, "prlimit"):
        missing("resource limits need Linux")


def run_capped(daemon, config, flag, **settings):
    """Runs a daemon with `flag` under the caps. Returns its exit status and its output."""
    require_caps()
    arguments = f"steelyard-{daemon}", f"--config-file={config}", flag
    result = run(*arguments, preexec_fn=lambda: cap(0), **settings)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout + result.stderr
