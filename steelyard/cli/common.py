"""How a command that calls a daemon is declared: its shared options, and how it fails."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Concatenate, Generic, NoReturn

import grpc
import typer

from steelyard import terminal
from steelyard._stream import StreamError
from steelyard.cli.session import CallError, Session, Stub, report
from steelyard.connection import Endpoint

_ACCESS = {
    "ca_file": (Path, "Use TLS, and trust this CA."),
    "cert_file": (Path, "This client's certificate."),
    "key_file": (Path, "This client's private key."),
    "token_file": (Path, "Send the bearer token in this file."),
    "server_name": (str, "The name in the daemon's certificate, if not the address's host."),
}


@dataclass(frozen=True)
class Daemon(Generic[Stub]):
    flag: str
    name: str
    default_address: str
    make_stub: Callable[[grpc.Channel], Stub]
    app: typer.Typer = field(default_factory=typer.Typer)

    def command(
        self, *examples: str
    ) -> Callable[[Callable[Concatenate[Session[Stub], ...], None]], None]:
        """Registers a function that takes a Session, and then its own arguments and options."""

        def register(function: Callable[Concatenate[Session[Stub], ...], None]) -> None:
            def run(address: str, json: bool, **arguments: Any) -> None:
                access = {name: arguments.pop(name) for name in _ACCESS}
                try:
                    endpoint = Endpoint(address, **access)
                except ValueError as error:
                    _fail(error)
                try:
                    with Session(self.name, endpoint, self.make_stub, as_json=json) as session:
                        function(session, **arguments)
                except BrokenPipeError:
                    raise  # as after `| head`; typer ends quietly
                except (CallError, OSError, StreamError) as error:
                    _fail(error)

            _, *own = inspect.signature(function).parameters.values()
            parameters = [*own, *self._shared_options()]
            # These two are where typer looks for a command's options.
            run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            run.__annotations__ = {each.name: each.annotation for each in parameters}
            self.app.command(
                function.__name__.replace("_", "-"),
                cls=terminal.Command,
                help=function.__doc__,
                epilog=terminal.examples("steelyard", *examples),
                rich_help_panel=self.flag,
            )(run)

        return register

    def _shared_options(self) -> list[inspect.Parameter]:
        where = "Its gRPC address. Join several replicas' by commas."
        address = terminal.option(self.flag, where, metavar="HOST:PORT")
        json = terminal.option("json", "Print the reply as protobuf JSON.")
        options = [
            _parameter("address", str, address, self.default_address),
            _parameter("json", bool, json, False),
        ]
        for name, (kind, help) in _ACCESS.items():
            option = terminal.option(name.replace("_", "-"), help, rich_help_panel="Access")
            options.append(_parameter(name, kind | None, option, None))
        return options


def _parameter(name: str, kind: Any, option: Any, default: object) -> inspect.Parameter:
    annotation = Annotated[kind, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _fail(error: Exception) -> NoReturn:
    report("error", str(error))
    raise typer.Exit(1)
