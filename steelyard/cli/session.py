"""One command's calls to a daemon, on whichever of its replicas answers, and their output."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Self, TypeVar

import grpc
import typer
from google.protobuf import json_format
from google.protobuf.message import Message
from rich.console import RenderableType

from steelyard import terminal
from steelyard.connection import KEEPALIVE, PROBE_SECONDS, Endpoint
from steelyard.daemon import masking

_CALL_SECONDS = 10.0
_REOPEN_SECONDS = 1.0

_BEFORE_THE_CAUSE = re.compile(r"^failed to connect to all addresses; last error: \w+: \S+: ")
_PLAIN_WORDS = {
    "Connection refused": "connection refused",
    "http1.x server": "that is an HTTP port; give the one in its --grpc-addr",
    "WRONG_VERSION_NUMBER": "it does not use TLS; leave out --ca-file and --cert-file",
    "CERTIFICATE_VERIFY_FAILED": "its certificate has expired, or --ca-file did not sign it",
    "Hostname Verification|Peer name": "its certificate has another name; set --server-name",
    "security handshaker": "--ca-file, --cert-file or --key-file is not valid, or they mismatch",
    "^Socket closed|reset by peer|Broken pipe": (
        "it closed the connection; if it uses TLS, check --ca-file, --cert-file and --key-file"
    ),
}

Stub = TypeVar("Stub")
Request = TypeVar("Request", bound=Message)
Reply = TypeVar("Reply", bound=Message)


class CallError(Exception):
    """One line that says why a command cannot go on."""


class Session(Generic[Stub]):
    """One command's connection. It opens on first use, so that arguments are checked first."""

    def __init__(
        self,
        daemon: str,
        endpoint: Endpoint,
        make_stub: Callable[[grpc.Channel], Stub],
        *,
        as_json: bool,
    ) -> None:
        self.as_json = as_json
        self._daemon, self._make_stub = daemon, make_stub
        self._endpoint = self._replica = endpoint
        self._channel: grpc.Channel | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._disconnect()
        if isinstance(error, grpc.RpcError):
            raise CallError(self._describe(error, self._replica)) from None

    @property
    def stub(self) -> Stub:
        if self._channel is None:
            self._replica = self._choose_replica()
            self._channel = self._replica.channel(KEEPALIVE)
        return self._make_stub(self._channel)

    def call(
        self,
        rpc: "grpc.UnaryUnaryMultiCallable[Request, Reply]",
        request: Request,
        timeout: float = _CALL_SECONDS,
    ) -> Reply:
        """Tables are masked, while JSON is for programs and has the real labels."""
        if not self.as_json:
            masking.ask_for_masking(request)
        reply = rpc(request, metadata=self._replica.metadata(), timeout=timeout)
        if not self.as_json:
            masking.mask_older_reply(reply)
        return reply

    def call_each(
        self,
        rpc_of: "Callable[[Stub], grpc.UnaryUnaryMultiCallable[Request, Reply]]",
        request: Request,
    ) -> tuple[dict[str, Reply], list[str]]:
        """Every replica's reply by address, and why each other gave none. One must answer."""

        def ask(replica: Endpoint) -> Reply | str:
            try:
                with replica.channel(KEEPALIVE) as channel:
                    rpc = rpc_of(self._make_stub(channel))
                    return rpc(request, metadata=replica.metadata(), timeout=_CALL_SECONDS)
            except grpc.RpcError as error:
                return self._describe(error, replica)

        replicas = self._endpoint.replicas
        with ThreadPoolExecutor(len(replicas)) as threads:
            outcomes = dict(
                zip((r.address for r in replicas), threads.map(ask, replicas), strict=True)
            )
        replies = {address: each for address, each in outcomes.items() if not isinstance(each, str)}
        failures = [each for each in outcomes.values() if isinstance(each, str)]
        if not replies:
            raise CallError("; ".join(failures))
        return replies, failures

    def stream(
        self,
        rpc_of: "Callable[[Stub], grpc.UnaryStreamMultiCallable[Request, Reply]]",
        request: Request,
    ) -> Iterator[Reply]:
        """If the stream breaks, it starts again, for as long as any replica answers."""
        while True:
            try:
                yield from rpc_of(self.stub)(request, metadata=self._replica.metadata())
                return
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                report("warning", f"{self._describe(error, self._replica)}; trying again")
            self._disconnect()
            time.sleep(_REOPEN_SECONDS)

    def show(self, reply: Reply, view: Callable[[Reply], RenderableType]) -> None:
        if self.as_json:
            typer.echo(json_format.MessageToJson(reply))
        else:
            terminal.console().print(view(reply))

    def _choose_replica(self) -> Endpoint:
        """The first ready replica, or else the first that answers, which can say what is wrong."""
        replicas = self._endpoint.replicas
        timeout = PROBE_SECONDS if len(replicas) > 1 else _CALL_SECONDS
        silent, unready = {}, []
        for replica in replicas:
            try:
                if replica.is_ready(timeout):
                    break
                unready.append(replica)
            except grpc.RpcError as error:
                silent[replica.address] = _why_silent(error)
        else:
            if not unready:
                each = "; nor at ".join(f"{address}: {why}" for address, why in silent.items())
                raise CallError(f"no answer from {self._daemon} at {each}")
            replica = unready[0]
        for address, why in silent.items():
            report("warning", f"no answer from {self._daemon} at {address}: {why}")
        return replica

    def _disconnect(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    def _describe(self, error: grpc.RpcError, replica: Endpoint) -> str:
        address, details = replica.address, error.details() or error.code().name
        match error.code():
            case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.DEADLINE_EXCEEDED:
                return f"no answer from {self._daemon} at {address}: {_why_silent(error)}"
            case grpc.StatusCode.UNIMPLEMENTED:
                return f"the server at {address} is not {self._daemon}, or is too old for this"
            case grpc.StatusCode.UNAUTHENTICATED:
                return f"{self._daemon} at {address}: {details}; check --token-file"
        return details


def _why_silent(error: grpc.RpcError) -> str:
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return "timed out"
    details = error.details() or error.code().name
    cause = _BEFORE_THE_CAUSE.sub("", details)
    return next((plain for sign, plain in _PLAIN_WORDS.items() if re.search(sign, cause)), cause)


def print_json_line(message: Message) -> None:
    typer.echo(json_format.MessageToJson(message, indent=None))


def report(level: str, message: str) -> None:
    typer.echo(f"{level}: {terminal.printable(message)}", err=True)
