"""The `steelyard-allocator` command."""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Annotated

import grpc.aio
import prometheus_client
import structlog
import typer
from aiohttp import web

from allocator.api import grpc_api, pages, sizing_api
from allocator.api.http_api import CollectorApi
from allocator.api.leader_proxy import LeaderProxy
from allocator.api.metrics_push import MetricsPusher
from allocator.api.namespace_counts import NamespaceCounts
from allocator.api.report_api import ReportApi
from allocator.api.report_intake import ReportIntake
from allocator.api.self_metrics import SelfMetrics
from allocator.api.service import Service
from allocator.cli import dry_run
from allocator.cli import flags as ta
from allocator.cli import replica_flags as replicas
from allocator.config.loading import REPORTS_TOKEN_VARIABLE, SETTINGS_VARIABLE, ConfigSource
from allocator.config.prometheus_check import DEFAULT_PROGRAM
from allocator.config.top_level import ConfigFile, Https
from allocator.engine import Engine
from allocator.inputs.adoption import Adoption
from allocator.replication.replica import Membership, Replica
from allocator.state.core import Core
from allocator.state.store import Store
from steelyard.daemon import clock, flags, logs, serving
from steelyard.daemon.documents import ConfigError, Problem
from steelyard.daemon.https import HttpsListener
from steelyard.daemon.listeners import Address, GrpcListener
from steelyard.terminal import Version, command_line, option, printable
from steelyard.v1.allocator_pb2 import GetSizingRequest

app = command_line()
log = structlog.get_logger()


class Allocator:
    """The engine and its APIs, in the shape that `serving.serve` runs."""

    decompresses_requests = True  # so aiohttp must not: it would ignore the limits on reports

    def __init__(
        self, source: ConfigSource, engine: Engine, replica: Replica | None, gates: set[str]
    ) -> None:
        self._source, self._engine, self._replica = source, engine, replica
        self._proxy = LeaderProxy(Service(engine), replica)
        self.registry = prometheus_client.CollectorRegistry()
        self._intake = ReportIntake(engine, replica)
        config = engine.writer.published.latest.config
        self._reports = ReportApi(self._intake, source, config, self.registry)
        self._http = CollectorApi(engine.writer, self._reports.needs_token)
        counts = NamespaceCounts(engine) if ta.REMAINING_BY_NAMESPACE in gates else None
        self.registry.register(SelfMetrics(self._engine, self._http, counts))
        pushers = [MetricsPusher(reader, self.registry) for reader in config.telemetry.readers]
        self._beside_engine = [pusher.run for pusher in pushers] + ([counts.run] if counts else [])

    def routes(self) -> list[web.AbstractRouteDef]:
        sizing = sizing_api.route(lambda: self._proxy.unary(Service.GetSizing, GetSizingRequest()))
        return [*self._http.routes(), sizing, *self._reports.routes(), *pages.routes(self._proxy)]

    def add_grpc_service(self, server: grpc.aio.Server) -> str:
        grpc_api.ReplicationService(self._engine, self._replica, self._intake).add_to(server)
        return grpc_api.add_to(server, self._proxy)

    def why_not_ready(self) -> str | None:
        if behind := self._engine.writer.leadership.why_behind():
            return behind
        if not self._engine.ready.is_set():
            return "not every source has been tried yet"
        # A pod that can serve nothing must not replace one that can. One failing job among others
        # is different: its collectors keep their lists, and the other jobs need this pod.
        latest = self._engine.writer.published.latest
        if latest.jobs is None or not latest.fleet_is_known:
            return "the jobs or the collectors cannot be listed; see the log"
        if latest.jobs and latest.known_jobs.isdisjoint(latest.jobs):
            return "no job's targets are known, so every poll would get 503; see the log"
        return None

    async def reload(self) -> None:
        try:
            config, warnings = await asyncio.to_thread(self._source.load)
            self._reports.configure(config.steelyard.reports)
        except ConfigError as error:
            self._engine.refused_reload = f"the last reload was refused: {error.problems[0]}"
            raise
        self._engine.refused_reload = None
        _log_warnings(warnings)
        await self._engine.reconfigure(config)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for run in self._beside_engine:
                group.create_task(run())
            await (self._replica.run(self._engine) if self._replica else self._engine.run())


def _parse_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise typer.BadParameter("write it like http://127.0.0.1:8080")
    return url


@app.command(
    cls=ta.GoStyleCommand,
    epilog="Example: steelyard-allocator --config-file examples/allocator.yaml --once",
)
def main(
    config_file: Annotated[Path, option("config-file", "The Target Allocator's file.")] = Path(
        "/conf/targetallocator.yaml"
    ),
    listen_addr: Annotated[
        Address | None,
        flags.address_option(
            "listen-addr", "Where collectors poll. Default: the file's, or :8080."
        ),
    ] = None,
    grpc_addr: Annotated[
        Address, flags.address_option("grpc-addr", "Where to serve gRPC.")
    ] = "127.0.0.1:8081",  # type: ignore[assignment]
    state_dir: Annotated[
        Path | None, option("state-dir", "Keep assignments here, so that a restart moves nothing.")
    ] = None,
    adopt_from: Annotated[
        str | None,
        option(
            "adopt-from",
            "Start from what this running allocator serves.",
            parser=_parse_url,
            metavar="URL",
        ),
    ] = None,
    prometheus_path: Annotated[
        Path | None,
        option("prometheus-path", "For Consul, EC2 and such discovery. Default: the one on PATH."),
    ] = None,
    check: flags.Check = False,
    once: Annotated[
        bool, option("once", "Discover once, print the load per collector, and exit.")
    ] = False,
    log_level: flags.LogLevel = logs.Level.INFO,
    grpc_ca_file: flags.GrpcCaFile = None,
    grpc_cert_file: flags.GrpcCertFile = None,
    grpc_key_file: flags.GrpcKeyFile = None,
    grpc_token_file: flags.GrpcTokenFile = None,
    allow_unauthenticated: flags.AllowUnauthenticated = False,
    leader_elect: replicas.LeaderElect = False,
    lease_name: replicas.LeaseName = "steelyard-allocator",
    lease_namespace: replicas.LeaseNamespace = None,
    lease_duration: replicas.LeaseDuration = "10s",  # type: ignore[assignment]
    advertise_addr: replicas.AdvertiseAddr = None,
    peer_ca_file: replicas.PeerCaFile = None,
    peer_server_name: replicas.PeerServerName = None,
    kubeconfig_path: ta.Kubeconfig = None,
    enable_prometheus_cr_watcher: ta.EnableCrWatcher = None,
    allow_insecure_auth_secrets: ta.AllowInsecureSecrets = None,
    enable_https_server: ta.EnableHttps = None,
    listen_addr_https: ta.HttpsAddress = None,
    https_ca_file: ta.HttpsCaFile = None,
    https_tls_cert_file: ta.HttpsCertFile = None,
    https_tls_key_file: ta.HttpsKeyFile = None,
    https_min_version: ta.HttpsMinVersion = None,
    https_cipher_suites: ta.HttpsCipherSuites = None,
    https_curve_preferences: ta.HttpsCurves = None,
    feature_gates: ta.FeatureGates = None,
    version: Version = False,
) -> None:
    """Assign Prometheus scrape targets to collectors by their real weight."""
    logs.configure(logs.Level.ERROR if once else log_level)
    given: dict[str, tuple[str, object]] = {
        "listen_addr": ("--listen-addr", listen_addr),
        "collector_namespace": ("OTELCOL_NAMESPACE", os.environ.get("OTELCOL_NAMESPACE") or None),
        "kube_config_file_path": ("--kubeconfig-path", kubeconfig_path),
        "prometheus_cr.enabled": ("--enable-prometheus-cr-watcher", enable_prometheus_cr_watcher),
        "allow_insecure_auth_secrets": (
            "--allow-insecure-auth-secrets",
            allow_insecure_auth_secrets,
        ),
        "https.enabled": ("--enable-https-server", enable_https_server),
        "https.listen_addr": ("--listen-addr-https", listen_addr_https),
        "https.ca_file_path": ("--https-ca-file", https_ca_file),
        "https.tls_cert_file_path": ("--https-tls-cert-file", https_tls_cert_file),
        "https.tls_key_file_path": ("--https-tls-key-file", https_tls_key_file),
        "https.min_version": ("--https-min-version", https_min_version),
        "https.cipher_suites": ("--https-cipher-suites", ta.listed(https_cipher_suites)),
        "https.curve_preferences": (
            "--https-curve-preferences",
            ta.listed(https_curve_preferences),
        ),
    }
    keys = {key: value for key, (_, value) in given.items()}
    names = {key: name for key, (name, _) in given.items()}
    gates, gate_warnings = ta.feature_gates(feature_gates)
    if once and not listen_addr:
        keys["listen_addr"] = "127.0.0.1:8080"  # nothing is served, so reports need no token
    reports_token = os.environ.get(REPORTS_TOKEN_VARIABLE, "").strip() or None
    prometheus = str(prometheus_path.absolute()) if prometheus_path else DEFAULT_PROGRAM
    source = ConfigSource(
        config_file, os.environ.get(SETTINGS_VARIABLE), keys, reports_token, prometheus, names
    )
    adoption = Adoption(adopt_from) if adopt_from else None
    files = source.watch
    with flags.exit_on_error(is_check=check), contextlib.ExitStack() as stack:
        config, warnings = source.load()
        warnings += gate_warnings
        if check or once:
            for warning in warnings:
                typer.echo(f"warning: {printable(str(warning))}", err=True)
        tls = grpc_ca_file, grpc_cert_file, grpc_key_file
        if check:
            GrpcListener(grpc_addr, *tls, grpc_token_file, allow_unauthenticated).check(
                peer_ca_file
            )
            typer.echo(_verdict(config))
            return
        if once:
            raise typer.Exit(0 if asyncio.run(dry_run.report(config, source, adoption)) else 1)

        rpc = GrpcListener(grpc_addr, *tls, grpc_token_file, allow_unauthenticated)
        replica = None
        if leader_elect:
            endpoint = replicas.peer_endpoint(advertise_addr, rpc, peer_ca_file, peer_server_name)
            namespace = lease_namespace or replicas.own_namespace()
            replica = Replica(Membership(namespace, lease_name, lease_duration, endpoint))
        store = stack.enter_context(contextlib.closing(Store(state_dir))) if state_dir else None
        core = Core(config, store, clock.now(), leads=replica is None)
        engine = Engine(
            core,
            source.folder,
            adoption,
            leadership=replica,
            state_dir=state_dir,
            prometheus=source.prometheus,
        )
        stack.callback(engine.writer.close)
        daemon = Allocator(source, engine, replica, gates)
        _log_warnings(warnings)
        if not (store or replica):
            log.warning("without --state-dir, a restart places every target afresh")
        log.info(
            "when a target moves, two collectors write its series: the store must take "
            "out-of-order samples, or each collector needs its own external label"
        )
        http, https = config.listen_addr, _https_listener(config.https)
        asyncio.run(serving.serve(daemon, http=http, https=https, rpc=rpc, config_files=files))


def _verdict(config: ConfigFile) -> str:
    monitors = " and those of prometheus_cr" if config.prometheus_cr.enabled else ""
    collectors = "by selector" if config.selects_collectors else len(config.steelyard.collectors)
    if config.steelyard.collectors_from:
        collectors = f"{collectors} and those of collectors_from"
    return f"ok (jobs: {len(config.config.scrape_configs)}{monitors}, collectors: {collectors})"


def _https_listener(https: Https) -> HttpsListener | None:
    ca, cert, key = map(
        Path, (https.ca_file_path, https.tls_cert_file_path, https.tls_key_file_path)
    )
    return HttpsListener(https.listen_addr, ca, cert, key, https.profile) if https.enabled else None


def _log_warnings(warnings: list[Problem]) -> None:
    for warning in warnings:
        log.warning("check the configuration", problem=str(warning))
