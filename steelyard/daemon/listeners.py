"""Where a daemon listens, and who may call its gRPC port."""

import hmac
import ipaddress
import math
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import grpc
import grpc.aio
import structlog

from steelyard.connection import read_token
from steelyard.daemon.certificates import check_dates
from steelyard.daemon.files import stamps
from steelyard.daemon.tls import as_lenient_as_go

_RETRY_SECONDS = 1.0

T = TypeVar("T")

log = structlog.get_logger()


class StartupError(Exception):
    """The daemon cannot start, for a reason that its message explains in full."""


class Rotating(Generic[T]):
    """A credential that is loaded again once its files change.

    `load` and `check` raise OSError. What fails `check` never replaces a credential, but will do
    at start-up: the daemon has other work than what needs it.
    """

    def __init__(
        self,
        what: str,
        files: Iterable[Path | None],
        load: Callable[[], T],
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._files = [file for file in files if file]
        self._name = f"{what} {', '.join(map(str, self._files))}"
        self._load, self._check = load, check
        self._stamps = stamps(self._files)
        self._retry_at = math.inf  # a certificate that is not valid yet becomes so unchanged
        try:
            self._value = load()
        except OSError as error:
            raise StartupError(self._describe(error)) from None
        try:
            check()
        except OSError as error:
            log.error("peers may refuse these credentials", error=str(error))

    def current(self) -> T:
        before, self._stamps = self._stamps, stamps(self._files)
        if self._stamps != before or time.monotonic() >= self._retry_at:
            try:
                value = self._load()
                self._check()
            except OSError as error:  # perhaps the key has been replaced, and the rest not yet
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                if self._stamps != before:
                    log.error("keeping the old credentials", error=self._describe(error))
            else:
                self._value, self._retry_at = value, math.inf
                log.info("credentials reloaded", credentials=self._name)
        return self._value

    def _describe(self, error: OSError) -> str:
        return f"cannot use the {self._name}: {error}"


def server_context(ca_file: Path | None, cert_file: Path, key_file: Path) -> ssl.SSLContext:
    context = as_lenient_as_go(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca_file))
    context.load_cert_chain(cert_file, key_file, password="")
    return context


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

    def check(self, peer_ca_file: Path | None = None) -> None:
        """Opens the credentials as serving would, but binds nothing. Raises StartupError."""
        self.interceptors()
        self._credentials()
        try:
            check_dates(self.ca_file, self.cert_file)
            check_dates(peer_ca_file, None)
        except OSError as error:
            raise StartupError(f"cannot use the TLS files: {error}") from None

    def interceptors(self) -> list[grpc.aio.ServerInterceptor]:
        if not (file := self.token_file):
            return []
        return [_TokenCheck(Rotating("token file", [file], lambda: read_token(file)))]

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
        ca_file, cert_file, key_file = self.ca_file, self.cert_file, self.key_file
        if not (cert_file and key_file):
            return None

        def load() -> grpc.ServerCertificateConfiguration:
            server_context(
                ca_file, cert_file, key_file
            )  # only to validate: gRPC's errors are vague
            return grpc.ssl_server_certificate_configuration(
                [(key_file.read_bytes(), cert_file.read_bytes())],
                root_certificates=ca_file.read_bytes() if ca_file else None,
            )

        names = ca_file, cert_file, key_file
        files = Rotating("TLS files", names, load, lambda: check_dates(ca_file, cert_file))
        # gRPC asks for the current ones before each handshake.
        return grpc.dynamic_ssl_server_credentials(
            files.current(), files.current, require_client_authentication=ca_file is not None
        )


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses every call but health checks unless it carries the bearer token."""

    def __init__(self, token: Rotating[str]) -> None:
        self._token = token

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = str(dict(handler_call_details.invocation_metadata or ()).get("authorization"))
        is_health = handler_call_details.method.startswith("/grpc.health.v1.Health/")
        expected = f"Bearer {self._token.current()}"
        if is_health or hmac.compare_digest(given.encode(), expected.encode()):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the bearer token is missing or wrong")
