"""Who may call the daemons' gRPC ports, from each client, and while credentials rotate."""

import asyncio
import contextlib
import dataclasses
import importlib
import pkgutil
import shutil
from types import SimpleNamespace

import grpc
import pytest

import steelyard.v1
from lab import stack
from lab.processes import wait_until
from steelyard.client import Endpoint, Follower, follow
from tests.metricsd.builders import pipeline
from tests.support.credentials import Credentials
from tests.support.rpcs import first_reply, path_of, reflected_methods

HEALTH = "/grpc.health.v1.Health/"
STATUS = "/steelyard.v1.MetricsService/GetStatus"


def allocator_config(**settings):
    return stack.allocator_config({"app": ["a:1"]}, ["c0"], "1s", **settings)


def outcome(endpoint, path):
    """Whether an empty request gets past authentication. The method itself may still refuse it."""
    with endpoint.channel() as channel:
        try:
            first_reply(channel, path, metadata=endpoint.metadata())
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                return "bad token"
            if "failed to connect" in error.details():
                return "no connection"
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise
    return "admitted"


@pytest.fixture(scope="module")
def every_rpc(module_servers):
    """The path of every RPC that the daemons list by reflection, or that the protos define."""
    metricsd = module_servers.start_metricsd([pipeline()])
    allocator = module_servers.start_allocator(allocator_config())
    methods = []
    for daemon in metricsd, allocator:
        with Endpoint(daemon.grpc_address).channel() as channel:
            grpc.channel_ready_future(channel).result(30)
            methods += reflected_methods(channel)
        daemon.stop()
    for module in pkgutil.iter_modules(steelyard.v1.__path__, "steelyard.v1."):
        if module.name.endswith("_pb2"):
            services = importlib.import_module(module.name).DESCRIPTOR.services_by_name.values()
            methods += [method for service in services for method in service.methods]
    paths = set(map(path_of, methods))
    assert paths > {f"{HEALTH}Check", STATUS, "/steelyard.v1.AllocatorService/DrainCollector"}
    assert any(path.endswith("/ServerReflectionInfo") for path in paths)
    return paths


@pytest.fixture(scope="module", params=["mtls", "token"])
def guarded(request, tmp_path_factory, module_servers):
    """Both daemons behind one kind of protection, with the allocator following metricsd."""
    kind, folder = request.param, tmp_path_factory.mktemp("guarded")
    ours, theirs = Credentials(folder / "ours"), Credentials(folder / "theirs")
    flags = ours.server_flags(kind)
    metricsd = module_servers.start_metricsd([pipeline()], None, *flags)
    link = {"address": metricsd.grpc_address, "collector_pipeline": "p", **ours.client(kind)}
    allocator = module_servers.start_allocator(allocator_config(metricsd=link), *flags)
    return SimpleNamespace(
        kind=kind, ours=ours, theirs=theirs, metricsd=metricsd, allocator=allocator
    )


@pytest.mark.parametrize("daemon", ["metricsd", "allocator"])
def test_every_rpc_admits_the_right_credentials_and_no_others(guarded, every_rpc, daemon):
    right = Endpoint(getattr(guarded, daemon).grpc_address, **guarded.ours.client(guarded.kind))
    theirs = guarded.theirs.client("mtls", "token")

    def outcomes(**changes):
        return {path: outcome(dataclasses.replace(right, **changes), path) for path in every_rpc}

    assert outcomes() == dict.fromkeys(every_rpc, "admitted")
    if guarded.kind == "token":
        refused = {p: "admitted" if p.startswith(HEALTH) else "bad token" for p in every_rpc}
        assert outcomes(token_file=None) == refused
        assert outcomes(token_file=theirs["token_file"]) == refused
    else:
        refused = dict.fromkeys(every_rpc, "no connection")
        assert outcomes(cert_file=None, key_file=None) == refused
        assert outcomes(cert_file=theirs["cert_file"], key_file=theirs["key_file"]) == refused
        assert outcomes(ca_file=None, cert_file=None, key_file=None) == refused


def test_a_client_refuses_a_server_that_it_cannot_verify(tmp_path, start_metricsd):
    ours, theirs = Credentials(tmp_path / "ours"), Credentials(tmp_path / "theirs")
    metricsd = start_metricsd([pipeline()], None, *ours.server_flags("mtls"))
    right = Endpoint(metricsd.grpc_address, **ours.client("mtls"))
    wait_until(lambda: outcome(right, STATUS) == "admitted", "the gRPC port")
    for change in {"server_name": None}, {"ca_file": theirs.client("mtls")["ca_file"]}:
        assert outcome(dataclasses.replace(right, **change), STATUS) == "no connection"


@pytest.mark.parametrize(
    ("daemon", "command", "printed"),
    [("metricsd", "status", "Pipeline p"), ("allocator", "collectors", "c0")],
)
def test_the_command_line(guarded, daemon, command, printed):
    cli = getattr(guarded, daemon).cli
    admitted = cli(command, *guarded.ours.client_flags(guarded.kind))
    assert printed in admitted.stdout, admitted.stderr

    hint = "--token-file" if guarded.kind == "token" else "--ca-file"
    for flags in [], guarded.theirs.client_flags(guarded.kind):
        refused = cli(command, *flags)
        assert (refused.returncode, refused.stdout) == (1, "")
        [line] = refused.stderr.splitlines()
        assert hint in line


async def test_the_python_client(guarded):
    endpoint = Endpoint(guarded.metricsd.grpc_address, **guarded.ours.client(guarded.kind))
    async with asyncio.timeout(30), contextlib.aclosing(follow(endpoint, "p")) as stream:
        assert (await anext(stream)).pipeline == "p"
    with contextlib.closing(Follower(endpoint, "p")) as follower:
        assert wait_until(follower.latest, "a snapshot").pipeline == "p"


def test_the_allocator_follows_metricsd(guarded):
    connected = "steelyard_allocator_metricsd_connected"
    wait_until(lambda: guarded.allocator.metric(connected) == 1, "the stream")


def test_rotated_credentials_take_effect_and_broken_ones_do_not(tmp_path, start_metricsd):
    old, new, mounted = (Credentials(tmp_path / name) for name in ("old", "new", "mounted"))

    def mount(credentials):
        """As a Secret volume is updated: one link is swapped."""
        (tmp_path / "next").symlink_to(credentials.folder)
        (tmp_path / "next").replace(mounted.folder)

    shutil.rmtree(mounted.folder)
    mount(old)
    metricsd = start_metricsd([pipeline()], None, *mounted.server_flags("mtls", "token"))

    def call(certificates, token):
        settings = certificates.client("mtls") | token.client("token")
        return outcome(Endpoint(metricsd.grpc_address, **settings), STATUS)

    wait_until(lambda: call(old, old) == "admitted", "the gRPC port")
    assert call(new, new) == "no connection"
    mount(new)
    assert [call(new, new), call(mounted, mounted)] == ["admitted", "admitted"]
    assert [call(old, new), call(new, old)] == ["no connection", "bad token"]

    broken = Credentials(tmp_path / "broken")
    shutil.copy(old.folder / "server.key", broken.folder)
    (broken.folder / "token").write_text("")
    mount(broken)
    assert [call(new, new), call(new, old)] == ["admitted", "bad token"]
    assert len(metricsd.events("keeping the old credentials")) == 2
    assert metricsd.stop() == 0
