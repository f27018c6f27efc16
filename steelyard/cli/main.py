"""The `steelyard` command."""

import os

from steelyard.cli import allocator, metricsd
from steelyard.cli.collector_config import command as collector_config
from steelyard.terminal import Version, command_line, examples

app = command_line(
    no_args_is_help=True,
    epilog=examples("steelyard", "status", "collectors", "explain 10.0.0.5:9100", "targets --help"),
)
app.add_typer(metricsd.daemon.app)
app.add_typer(allocator.daemon.app)
app.add_typer(collector_config.app)


@app.callback()
def main(version: Version = False) -> None:
    """Ask metricsd which hosts are best, and the allocator where targets are and why."""
    # gRPC would log a failed handshake itself, on top of our one line.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
