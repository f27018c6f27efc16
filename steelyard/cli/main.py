"""The `steelyard` command."""

from steelyard.cli import allocator, metricsd
from steelyard.terminal import Version, command_line

app = command_line(no_args_is_help=True)
app.add_typer(metricsd.app)
app.add_typer(allocator.app)


@app.callback()
def main(version: Version = False) -> None:
    """Ask metricsd which hosts are best, and the allocator where targets are and why."""
