"""OpenTelemetry's own Target Allocator as a process: the peer that ours is compared with."""

from collections.abc import Mapping
from pathlib import Path

from lab.processes import find_program, free_port
from lab.servers import HttpServer

INSTALLER = "scripts/build-target-allocator"


def find_target_allocator() -> str | None:
    return find_program("target-allocator")


class TargetAllocator(HttpServer):
    """It has no list of collectors: they are the pods that `collector_selector` finds.

    So it always needs an API server, and a namespace in `collector_namespace` or OTELCOL_NAMESPACE.
    Its /readyz does not wait for targets, which come on a tick of 5 s: wait on the lists instead.
    """

    probe = "/livez"

    def __init__(
        self,
        config: Path,
        kubeconfig: Path,
        *flags: object,
        env: Mapping[str, str] | None = None,
        port: int | None = None,
    ) -> None:
        """The log is written beside `config`."""
        port = port or free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(
            "target-allocator",
            f"--config-file={config}",
            f"--kubeconfig-path={kubeconfig}",
            f"--listen-addr=127.0.0.1:{port}",
            *flags,
            log=config.parent / f"target-allocator-{port}.log",
            env=env,
        )
