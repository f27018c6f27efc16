"""Runs a command line in the test's own process, which saves the second that Python takes to start.

For the real program, with its exit status and streams, use a daemon's `cli` method.
"""

from typer.testing import CliRunner

from steelyard.cli.main import app


def invoke(*arguments, program=app, **variables):
    """`program` is a Typer app, by default `steelyard`. An uncaught exception fails the test."""
    return CliRunner().invoke(program, arguments, env=variables, catch_exceptions=False)
