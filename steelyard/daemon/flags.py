"""The command-line flags that both daemons take, and how they end on an error."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from steelyard.daemon import logs
from steelyard.daemon.documents import ConfigError
from steelyard.daemon.listeners import Address, StartupError
from steelyard.terminal import option, printable


def parsed_option(
    name: str, help: str, metavar: str, parse: Callable[[str], object], **settings: Any
) -> Any:
    """An option whose `parse` raises ValueError, with a message that typer would otherwise drop."""

    def parser(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return option(name, help, parser=parser, metavar=metavar, **settings)


def address_option(name: str, help: str, **settings: Any) -> Any:
    return parsed_option(name, help, "HOST:PORT", Address.parse, **settings)


def _access(name: str, help: str) -> Any:
    return option(name, help, rich_help_panel="gRPC access")


GrpcCaFile = Annotated[
    Path | None, _access("grpc-ca-file", "Require a client certificate signed by this CA.")
]
GrpcCertFile = Annotated[Path | None, _access("grpc-cert-file", "The server's certificate.")]
GrpcKeyFile = Annotated[Path | None, _access("grpc-key-file", "The server's private key.")]
GrpcTokenFile = Annotated[
    Path | None, _access("grpc-token-file", "Require the bearer token in this file.")
]
AllowUnauthenticated = Annotated[
    bool, _access("allow-unauthenticated", "Serve gRPC to anyone on a non-loopback address.")
]
Check = Annotated[bool, option("check", "Validate the configuration, then exit with 0 or 2.")]
LogLevel = Annotated[logs.Level, option("log-level", "The least severe lines to log.")]


@contextlib.contextmanager
def exit_on_error(*, is_check: bool = False) -> Iterator[None]:
    """Print a bad configuration (exit 2) or a failed start (exit 1) with no traceback.

    Whatever --check finds is a bad configuration.
    """
    try:
        yield
    except ConfigError as error:
        for problem in error.problems:
            typer.echo(f"error: {printable(str(problem))}", err=True)
        raise typer.Exit(2) from None
    except StartupError as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        raise typer.Exit(2 if is_check else 1) from None
