"""Where a daemon listens, and who may call its gRPC port."""

import hmac
import ipaddress
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc
import grpc.aio

from steelyard.connection import read_token


class StartupError(Exception):
    """The daemon cannot start, for a reason that its message explains in full."""


@dataclass(frozen=True)
class Address:
    host: str  # empty for every interface
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port) <= 65535):
            raise ValueError(f"{text!r} is not an address; write it like 127.0.0.1:8080 or :8080")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(frozen=True)
class GrpcListener:
    address: Address
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    token_file: Path | None = None
    allow_unauthenticated: bool = False

    def __post_init__(self) -> None:
        if bool(self.cert_file) != bool(self.key_file) or (self.ca_file and not self.cert_file):
            raise StartupError("gRPC over TLS needs both --grpc-cert-file and --grpc-key-file")
        guarded = self.ca_file or self.token_file
        if not (guarded or self.address.is_loopback or self.allow_unauthenticated):
            raise StartupError(
                f"refusing to serve gRPC on {self.address} to anyone who can reach it; set "
                "--grpc-ca-file with --grpc-cert-file and --grpc-key-file, or --grpc-token-file, "
                "or --allow-unauthenticated"
            )

    def interceptors(self) -> list[grpc.aio.ServerInterceptor]:
        try:
            return [_TokenCheck(read_token(self.token_file))] if self.token_file else []
        except OSError as error:
            raise StartupError(f"--grpc-token-file: {error}") from None

    def bind(self, server: grpc.aio.Server) -> Address:
        """Returns the address bound, which tells the port if 0 was asked for."""
        target = str(Address(self.address.host or "::", self.address.port))
        try:
            if credentials := self._credentials():
                return Address(self.address.host, server.add_secure_port(target, credentials))
            return Address(self.address.host, server.add_insecure_port(target))
        except RuntimeError:
            raise StartupError(
                f"cannot listen for gRPC on {self.address}: in use, or not this machine's address"
            ) from None

    def _credentials(self) -> grpc.ServerCredentials | None:
        if not (self.cert_file and self.key_file):
            return None
        try:
            # gRPC reports a bad file only as a failure to bind.
            trial = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca_file)
            trial.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            files = ", ".join(str(f) for f in (self.ca_file, self.cert_file, self.key_file) if f)
            raise StartupError(f"cannot use the TLS files {files}: {error}") from None
        return grpc.ssl_server_credentials(
            [(self.key_file.read_bytes(), self.cert_file.read_bytes())],
            root_certificates=self.ca_file.read_bytes() if self.ca_file else None,
            require_client_auth=self.ca_file is not None,
        )


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses every call but health checks unless it carries the bearer token."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = str(dict(handler_call_details.invocation_metadata or ()).get("authorization"))
        is_health = handler_call_details.method.startswith("/grpc.health.v1.Health/")
        if is_health or hmac.compare_digest(given.encode(), self._expected):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the bearer token is missing or wrong")
