"""The `steelyard-metricsd` command."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from metricsd import dry_run
from metricsd.cluster import namespace
from metricsd.cluster.admission import Policy
from metricsd.config import linking, resources
from metricsd.config import loading as config
from metricsd.config.linked import Config
from metricsd.daemon import Metricsd
from metricsd.records.recorder import Recorder
from metricsd.records.store import Retention
from steelyard import attributes, durations, instants
from steelyard.connection import split_addresses
from steelyard.daemon import flags, logs, serving
from steelyard.daemon.documents import ConfigError
from steelyard.daemon.files import FileWatch
from steelyard.daemon.listeners import Address, GrpcListener
from steelyard.daemon.peers import PeerEndpoint
from steelyard.kubernetes import quantities
from steelyard.terminal import Command, Version, command_line, examples, option, printable

_LEAST_RECORD_BYTES = 2**20

app = command_line()


def _parse_peers(addresses: str) -> str:
    split_addresses(addresses)
    return addresses


def _parse_past(text: str) -> float:
    now = time.time()
    if (moment := instants.parse(text, now)) > now:
        raise ValueError(f"{instants.spell(moment)} is in the future")
    return moment


def _parse_size(text: str) -> int:
    if (size := int(quantities.parse(text, "a size, such as 256Mi or 2G"))) < _LEAST_RECORD_BYTES:
        raise ValueError("it must be at least 1Mi")
    return size


def _parse_namespace(name: str) -> str:
    if not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("expected the name of one namespace, such as monitoring")
    return name


def _load_files(path: Path | None, default_url: str) -> Config:
    return config.load(path, default_url) if path else linking.EMPTY


def _load_once(load_files: Callable[[], Config], cluster: namespace.Settings | None) -> Config:
    """What a daemon that started now would use, for --check and --once. It writes no status."""
    return asyncio.run(namespace.read_once(cluster, load_files())) if cluster else load_files()


@app.command(
    cls=Command,
    epilog=examples(
        "steelyard-metricsd",
        "--config-file examples/nova-pipeline.yaml --once",
        "--config-file new.yaml --once --diff old.yaml --at 18h",
        "--config-file rules/ --prometheus-url http://prometheus:9090",
        "--watch-namespace scheduling --prometheus-url http://prometheus:9090",
        "--config-file rules/ --grpc-addr :8091 --grpc-token-file token",
    ),
)
def main(
    config_file: Annotated[
        Path | None, option("config-file", "A YAML file, or a folder of them.")
    ] = None,
    watch_namespace: Annotated[
        str | None,
        flags.parsed_option(
            "watch-namespace",
            "Follow this Kubernetes namespace's resources.",
            "NAME",
            _parse_namespace,
        ),
    ] = None,
    kubeconfig_path: Annotated[
        Path | None, option("kubeconfig-path", "Default: the user's, else the pod's.")
    ] = None,
    allow_url: Annotated[
        list[str] | None,
        flags.parsed_option(
            "allow-url",
            "Limits the URLs in the namespace's resources. Repeat it.",
            "URL",
            resources.check_url,
        ),
    ] = None,
    prometheus_url: Annotated[
        str,
        flags.parsed_option(
            "prometheus-url", "For datasources with no url.", "URL", resources.check_url
        ),
    ] = "http://127.0.0.1:9090",
    listen_addr: Annotated[
        Address, flags.address_option("listen-addr", "Where to serve HTTP.")
    ] = "127.0.0.1:8090",  # type: ignore[assignment]
    grpc_addr: Annotated[
        Address, flags.address_option("grpc-addr", "Where to serve gRPC.")
    ] = "127.0.0.1:8091",  # type: ignore[assignment]
    check: flags.Check = False,
    once: Annotated[
        bool, option("once", "Run each query once, print what would be decided, and exit.")
    ] = False,
    attr: Annotated[
        list[str] | None,
        option(
            "attr", "An attribute of the request that --once ranks. Repeat it.", metavar="KEY=VALUE"
        ),
    ] = None,
    at: Annotated[
        float | None,
        flags.parsed_option(
            "at", f"With --once, a past instant: {instants.FORMS}.", "TIME", _parse_past
        ),
    ] = None,
    diff: Annotated[
        Path | None,
        option(
            "diff", "With --once, list what differs from this file or folder.", metavar="OLD_CONFIG"
        ),
    ] = None,
    strict: Annotated[bool, option("strict", "With --once, exit with 1 on any problem.")] = False,
    state_dir: Annotated[
        Path | None, option("state-dir", "Where to keep records of decisions. Default: in memory.")
    ] = None,
    decisions_max_age: Annotated[
        float,
        flags.parsed_option(
            "decisions-max-age", "How long to keep one. 0 keeps none.", "DURATION", durations.parse
        ),
    ] = "30d",  # type: ignore[assignment]
    decisions_max_size: Annotated[
        int,
        flags.parsed_option(
            "decisions-max-size", "How much room they may take.", "SIZE", _parse_size
        ),
    ] = "256Mi",  # type: ignore[assignment]
    log_level: flags.LogLevel = logs.Level.INFO,
    grpc_ca_file: flags.GrpcCaFile = None,
    grpc_cert_file: flags.GrpcCertFile = None,
    grpc_key_file: flags.GrpcKeyFile = None,
    grpc_token_file: flags.GrpcTokenFile = None,
    allow_unauthenticated: flags.AllowUnauthenticated = False,
    peers: Annotated[
        str | None,
        flags.parsed_option(
            "peers", "Replicas whose reservations count here too.", "HOST:PORT,...", _parse_peers
        ),
    ] = None,
    peer_ca_file: Annotated[
        Path | None, option("peer-ca-file", "The CA of peers' certificates. Default: gRPC's CA.")
    ] = None,
    peer_server_name: Annotated[
        str | None, option("peer-server-name", "The name in those. Default: each one's address.")
    ] = None,
    version: Version = False,
) -> None:
    """Turn PromQL into filter and weight decisions for schedulers."""
    if not (config_file or watch_namespace):
        raise typer.BadParameter("give it, --watch-namespace or both", param_hint="--config-file")
    if allow_url and not watch_namespace:
        raise typer.BadParameter("it needs --watch-namespace", param_hint="--allow-url")
    for flag, value in {"--attr": attr or None, "--at": at, "--diff": diff}.items():
        if value is not None and not once:
            raise typer.BadParameter("it needs --once", param_hint=flag)
    try:
        given = attributes.parse(attr or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--attr") from None
    policy = Policy(prometheus_url, allow_url or ())
    cluster = (
        namespace.Settings(watch_namespace, kubeconfig_path, policy) if watch_namespace else None
    )
    load_files = partial(_load_files, config_file, prometheus_url)
    load = partial(_load_once, load_files, cluster)
    credentials = grpc_ca_file, grpc_cert_file, grpc_key_file, grpc_token_file
    listener = partial(GrpcListener, grpc_addr, *credentials, allow_unauthenticated)
    # A dry run's report already says whatever a warning would.
    logs.configure(logs.Level.ERROR if once else log_level)
    with flags.exit_on_error(is_check=check):
        if check:
            loaded = load()
            if loaded.refused:
                raise ConfigError(loaded.refused)
            listener().check(peer_ca_file)
            for warning in loaded.warnings:
                typer.echo(f"warning: {printable(str(warning))}", err=True)
            typer.echo(
                f"ok (datasources: {len(loaded.datasources)}, knowledge tables: "
                f"{len(loaded.knowledges)}, pipelines: {len(loaded.pipelines)})"
            )
        elif once:
            loaded, old = load(), config.load(diff, prometheus_url) if diff else None
            worked = asyncio.run(dry_run.report(loaded, given, at, old, strict=strict))
            raise typer.Exit(0 if worked and not loaded.refused else 1)
        else:
            files = FileWatch(lambda: config.files(config_file) if config_file else ())
            # A replica calls its peers with the credentials that it asks of its own callers.
            access = peer_ca_file or grpc_ca_file, *credentials[1:], peer_server_name
            replicas = PeerEndpoint(peers, *access).replicas if peers else []
            recorder = Recorder(state_dir, Retention(decisions_max_age, decisions_max_size))
            daemon = Metricsd(load_files, recorder, replicas, cluster)
            asyncio.run(serving.serve(daemon, http=listen_addr, rpc=listener(), config_files=files))
