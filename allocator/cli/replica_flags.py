"""The flags that make an allocator one of several replicas."""

from pathlib import Path
from typing import Annotated, Any

import typer

from allocator.replication.lease_rules import Timing
from steelyard import durations
from steelyard.connection import Endpoint
from steelyard.daemon.listeners import Address, GrpcListener, StartupError
from steelyard.daemon.peers import PeerEndpoint
from steelyard.kubernetes import access
from steelyard.terminal import option

_SHORTEST_LEASE = 2.0


def _option(name: str, help: str, **settings: Any) -> Any:
    return option(name, help, rich_help_panel="Replicas", **settings)


def _parse_timing(text: str) -> Timing:
    try:
        seconds = durations.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if seconds < _SHORTEST_LEASE:
        raise typer.BadParameter(f"it must be at least {_SHORTEST_LEASE:g}s")
    return Timing(seconds)


LeaderElect = Annotated[
    bool, _option("leader-elect", "Elect a leader through a Kubernetes Lease, or mirror it.")
]
LeaseName = Annotated[str, _option("lease-name", "The same for all replicas of one allocator.")]
LeaseNamespace = Annotated[str | None, _option("lease-namespace", "Default: the pod's own.")]
LeaseDuration = Annotated[
    Timing,
    _option(
        "lease-duration",
        "How long a silent leader is waited for.",
        parser=_parse_timing,
        metavar="DURATION",
    ),
]
AdvertiseAddr = Annotated[
    str | None,
    _option(
        "advertise-addr",
        "Where the others reach this replica's gRPC: its pod's IP.",
        metavar="HOST[:PORT]",
    ),
]
PeerCaFile = Annotated[
    Path | None, _option("peer-ca-file", "The CA of the leader's certificate. Default: gRPC's CA.")
]
PeerServerName = Annotated[
    str | None, _option("peer-server-name", "The name in that certificate. Default: its address.")
]


def own_namespace() -> str:
    try:
        return access.own_namespace()
    except OSError:
        raise StartupError("outside a pod, --leader-elect needs --lease-namespace") from None


def peer_endpoint(
    advertised: str | None, rpc: GrpcListener, ca_file: Path | None, server_name: str | None
) -> Endpoint:
    """A replica calls the leader with the credentials that it asks of its own callers."""
    address = _advertised(advertised, rpc.address)
    if rpc.address.is_loopback and not address.is_loopback:
        raise StartupError(
            f"replicas are told to call {address}, but gRPC listens only on {rpc.address}; "
            f"set --grpc-addr :{address.port}"
        )
    files = ca_file or rpc.ca_file, rpc.cert_file, rpc.key_file, rpc.token_file
    return PeerEndpoint(str(address), *files, server_name)


def _advertised(text: str | None, listening: Address) -> Address:
    if not text:
        if listening.host in ("", "0.0.0.0", "::"):
            raise StartupError("--leader-elect needs --advertise-addr, such as the pod's IP")
        return listening
    has_port = "]:" in text or text.count(":") == 1  # a bare IPv6 address has more colons
    try:
        return Address.parse(text) if has_port else Address(text.strip("[]"), listening.port)
    except ValueError as error:
        raise StartupError(f"--advertise-addr: {error}") from None
