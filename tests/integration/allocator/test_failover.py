"""Allocator replicas, with their Lease on a real API server."""

import json
import signal

import grpc
import pytest

from lab import failover_trial, stack
from lab.failover_trial import election_flags, leader_of
from lab.processes import wait_until
from lab.servers import run
from steelyard.v1.allocator_pb2 import DrainCollectorRequest, SetWeightOverrideRequest
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from tests.support.allocators import served
from tests.support.credentials import key_pairs

LEASES = "coordination.k8s.io/v1/leases"
LEASE = "steelyard-allocator"
VERBS = ("get", "create", "update")
COLLECTORS = ["c0", "c1"]
STORED = "steelyard_allocator_state_last_write_successful"


class Replicas:
    """Starts replicas, each with its own service account, so that one can be denied the Lease."""

    def __init__(self, start_allocator, namespace, folder):
        self._start, self._namespace, self._folder = start_allocator, namespace, folder
        self._accounts = {}
        config = stack.allocator_config({"app": []}, COLLECTORS, "1s")
        config["config"]["scrape_configs"][0]["file_sd_configs"] = [{"files": ["targets.json"]}]
        self._config = stack.write_yaml(folder / "allocator.yaml", config)
        self.list_targets(6)

    def list_targets(self, count):
        draft = self._folder / "draft"
        draft.write_text(json.dumps([{"targets": [f"t{n}" for n in range(count)]}]))
        draft.replace(self._folder / "targets.json")

    def add(self, *flags, duration="5s", ready=True):
        account = f"replica-{len(self._accounts)}"
        token = self._namespace.account(account)
        self._namespace.allow(account, "leases", verbs=VERBS)
        kubeconfig = self._namespace.api.write_kubeconfig(self._folder / account, token)
        election = election_flags(kubeconfig, self._namespace.name, duration)
        daemon = self._start(self._config, *election, *flags, ready=ready)
        self._accounts[daemon] = account
        return daemon

    def allow(self, daemon, verbs):
        self._namespace.allow(self._accounts[daemon], "leases", verbs=verbs)


@pytest.fixture
def replicas(namespace, tmp_path, start_allocator):
    return Replicas(start_allocator, namespace, tmp_path)


def count(daemon):
    return len(set().union(*(served(daemon) or {}).values()))


def leads(daemon):
    return daemon.metric("steelyard_allocator_leader") == 1


def test_killing_or_freezing_the_leader_moves_nothing(control_plane, namespace, tmp_path):
    flags = election_flags(control_plane.kubeconfig, namespace.name, "5s")
    seen = failover_trial.trial(tmp_path, flags, rounds=2)
    assert seen.faults == set()
    assert len(seen.owners) == 240
    assert seen.in_gaps["lists"] > seen.in_gaps["503s"]


def test_a_follower_passes_on_calls_and_polls_and_carries_them_into_its_own_term(
    replicas, namespace, tmp_path, start_allocator
):
    state = f"--state-dir={tmp_path / 'state'}"
    leader, follower = replicas.add(duration="30s"), replicas.add(state, duration="30s")
    assert leader_of([follower, leader]) is leader
    for path in "/jobs", "/scrape_configs":
        assert follower.get(path).content == leader.get(path).content

    assert " will move" in follower.cli("weight", "instance=t0", "--set=40").stdout
    assert "the override for instance=t0 says 40" in follower.cli("explain", "t0").stdout
    follower.get("/jobs/app/targets", collector_id="c-1")
    stranger = "'c-1' polls, but is not a listed collector and gets no targets; did you mean 'c1'?"
    wait_until(lambda: stranger in leader.cli("collectors").stdout, "the leader to hear of it")
    assert "no collector is named 'c9'" in follower.cli("undrain", "c9").stderr
    with grpc.insecure_channel(follower.grpc_address) as channel:
        drain = AllocatorServiceStub(channel).DrainCollector(DrainCollectorRequest(name="c0"))
        assert next(drain).collector.leaving_targets == 3
    assert served(follower) == served(leader)
    assert len(served(leader)["c1"]) == 6
    assert len(served(leader)["c0"]) == 3

    follower.child.send_signal(signal.SIGSTOP)
    with grpc.insecure_channel(leader.grpc_address) as channel:
        request = SetWeightOverrideRequest(override={"match": {"instance": "t1"}, "weight": 2})
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):  # it waits for the follower
            AllocatorServiceStub(channel).SetWeightOverride(request, timeout=1)
    follower.child.send_signal(signal.SIGCONT)

    # Only the follower sees the fetch that lets the handoff end, and the leader resigns during it.
    follower.get("/jobs/app/targets", collector_id="c1")
    moving = next(iter(served(leader)["c0"]))
    wait_until(lambda: "for another" in leader.cli("explain", moving).stdout, "the poll to arrive")
    assert leader.stop() == 0
    assert "Traceback" not in leader.output()
    lease = namespace.api.call("GET", namespace.path(LEASES, LEASE))["spec"]
    assert not lease.get("holderIdentity", "").startswith(leader.grpc_address)
    wait_until(lambda: not served(follower)["c0"], "the new leader to end the handoff")
    assert "instance=t0" in follower.cli("weight").stdout

    follower.stop()
    alone = start_allocator(follower.config, state)
    assert served(alone) == {"c0": set(), "c1": {f"t{n}" for n in range(6)}}


def test_without_the_lease_nothing_is_placed_and_the_lists_are_still_served(replicas):
    leader, follower = replicas.add(), replicas.add()
    before = served(leader)
    for daemon in follower, leader:
        replicas.allow(daemon, ["list"])
    wait_until(lambda: not leads(leader), "the leader to stop placing")
    replicas.list_targets(8)
    found = "opentelemetry_allocator_targets"
    wait_until(lambda: leader.metric(found) == 8, "the new targets to be discovered")

    refused = follower.cli("weight", "instance=t0", "--set=40")
    assert "nothing is being placed" in refused.stderr
    assert "missing permission to get 'steelyard-allocator'" in follower.cli("collectors").stdout
    assert served(leader) == served(follower) == before

    replicas.allow(leader, VERBS)
    wait_until(lambda: count(follower) == 8, "the leader to go on")


def test_a_leader_that_is_cut_off_and_replaced_serves_no_old_list(replicas):
    old, new = replicas.add(), replicas.add()
    before = served(old)
    replicas.allow(old, ["list"])
    wait_until(lambda: leads(new), "a new leader")
    replicas.list_targets(8)
    wait_until(lambda: count(new) == 8, "new targets")
    assert all(before[name] <= served(new)[name] for name in COLLECTORS)
    assert served(old) is None
    assert "may have been replaced" in old.get("/readyz").text
    assert old.cli("collectors").returncode == 1

    replicas.allow(old, VERBS)
    wait_until(lambda: served(old) == served(new), "the old leader to follow")


def test_a_frozen_follower_does_not_stop_the_leader_and_wakes_to_no_old_list(replicas):
    leader, follower = replicas.add(), replicas.add()
    follower.child.send_signal(signal.SIGSTOP)
    replicas.list_targets(8)
    wait_until(lambda: count(leader) == 8, "new targets")
    follower.child.send_signal(signal.SIGCONT)
    assert wait_until(lambda: served(follower), "a list") == served(leader)


def test_a_replica_that_takes_over_while_behind_serves_nothing_until_it_has_discovered(
    replicas, tmp_path
):
    leader, follower = replicas.add(), replicas.add()
    follower.child.send_signal(signal.SIGSTOP)
    replicas.list_targets(8)
    wait_until(lambda: leader.events("a follower left"), "the follower to be given up")
    (tmp_path / "targets.json").write_text("[")
    leader.stop(signal.SIGKILL)
    follower.child.send_signal(signal.SIGCONT)
    wait_until(lambda: follower.events("discovery failed"), "the follower to take over")
    assert served(follower) is None
    assert follower.events("without a current copy")
    replicas.list_targets(8)
    wait_until(lambda: count(follower) == 8, "discovery to recover")


def test_replicas_that_cannot_store_go_on_from_memory(replicas, tmp_path):
    folders = tmp_path / "a", tmp_path / "b"
    leader, follower = (replicas.add(f"--state-dir={folder}") for folder in folders)
    for folder in folders:
        (folder / "allocator.db-journal").mkdir()  # now no transaction can begin
    replicas.list_targets(8)
    wait_until(lambda: count(leader) == count(follower) == 8, "new targets")
    assert leads(leader)
    assert leader.metric(STORED) == follower.metric(STORED) == 0
    assert follower.cli("weight", "instance=t0", "--set=40").returncode == 0
    assert "a restart would lose" in " ".join(leader.cli("collectors").stdout.split())
    for folder in folders:
        (folder / "allocator.db-journal").rmdir()
    wait_until(lambda: leader.metric(STORED) == follower.metric(STORED) == 1, "both to store")


def token_flag(folder, token):
    (folder / token).write_text(token)
    return f"--grpc-token-file={folder / token}"


def test_a_replica_with_no_state_defers_to_a_leader_that_cannot_renew(replicas, tmp_path):
    leader = replicas.add(token_flag(tmp_path, "right"), duration="2s")
    stranger = replicas.add(token_flag(tmp_path, "wrong"), duration="2s", ready=False)
    wait_until(lambda: stranger.events("cannot mirror"), "a refusal")
    replicas.allow(leader, ["list"])
    with pytest.raises(TimeoutError):  # it would be its turn after 3 s
        wait_until(lambda: stranger.events("leading"), "a takeover", timeout=6)
    leader.stop(signal.SIGKILL)
    wait_until(lambda: count(stranger) == 6, "a takeover, now that nobody has the state")


def test_a_replica_with_no_state_defers_to_one_that_has_just_restarted(replicas, tmp_path):
    kept = token_flag(tmp_path, "right"), f"--state-dir={tmp_path / 'state'}"
    token = f"--token-file={tmp_path / 'right'}"
    old = replicas.add(*kept)
    assert old.cli("weight", "instance=t0", "--set=40", token).returncode == 0
    stranger = replicas.add(token_flag(tmp_path, "wrong"), ready=False)
    wait_until(lambda: stranger.events("cannot mirror"), "a refusal")
    old.stop(signal.SIGKILL)
    # By its longer Lease, its turn comes well after the stranger's, as after a slow restart.
    restarted = replicas.add(*kept, duration="14s", ready=False)
    wait_until(lambda: stranger.events("leading") or restarted.events("leading"), "a takeover")
    assert not stranger.events("leading")
    assert "instance=t0" in restarted.cli("weight", token).stdout


def test_no_replica_is_ready_while_every_poll_would_fail(replicas, tmp_path):
    (tmp_path / "targets.json").write_text("[")
    both = [replicas.add(ready=False) for _ in range(2)]
    for each in both:
        wait_until(lambda each=each: "no job's targets" in each.get("/readyz").text, "the reason")
    replicas.list_targets(6)
    for each in both:
        each.wait_ready()
        assert count(each) == 6


def test_monitors_do_not_overtake_an_adoption(control_plane, namespace, start_allocator):
    config = stack.allocator_config({"app": ["t0", "t1"]}, ["c0"], "1s")
    old = start_allocator(config)
    old.child.send_signal(signal.SIGSTOP)
    config["steelyard"]["collectors"].append({"name": "c1"})
    config |= {"prometheus_cr": {"enabled": True}, "collector_namespace": namespace.name}
    flags = election_flags(control_plane.kubeconfig, namespace.name, "10s")
    new = start_allocator(config, f"--adopt-from={old.url}", *flags, ready=False)

    def has_renewed():
        lease = namespace.api.get(namespace.path(LEASES, LEASE)).json().get("spec", {})
        return lease.get("renewTime") != lease.get("acquireTime")

    wait_until(has_renewed, "a term long enough for the monitors to be listed")
    old.child.send_signal(signal.SIGCONT)
    assert wait_until(lambda: served(new), "a list") == {"c0": {"t0", "t1"}, "c1": set()}


def test_deleting_the_lease_deposes_nobody(replicas, namespace):
    leader, follower = replicas.add(), replicas.add()
    namespace.delete(LEASES, LEASE)
    path = namespace.path(LEASES, LEASE)
    lease = wait_until(lambda: namespace.api.get(path).json().get("spec"), "a new Lease")
    assert lease["holderIdentity"].startswith(leader.grpc_address)
    assert not leads(follower)


def test_replicas_prove_themselves_to_each_other(replicas, tmp_path):
    ca, pem, _ = key_pairs(tmp_path, "allocator.test")
    tls = f"--grpc-ca-file={ca}", f"--grpc-cert-file={pem}", f"--grpc-key-file={pem}"

    def add(token, **settings):
        (tmp_path / token).write_text(token)
        flags = f"--grpc-token-file={tmp_path / token}", "--peer-server-name=allocator.test"
        return replicas.add(*tls, *flags, **settings)

    leader, follower, stranger = add("right"), add("right"), add("wrong", ready=False)
    assert served(follower) == served(leader)
    wait_until(lambda: "token is missing or wrong" in stranger.get("/readyz").text, "a refusal")
    assert served(stranger) is None
    assert len(stranger.events("cannot mirror")) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grpc-addr=:0", "--allow-unauthenticated"], "needs --advertise-addr"),
        (["--advertise-addr=198.51.100.7"], "gRPC listens only on 127.0.0.1:8081"),
        (["--advertise-addr=127.0.0.1:x"], "'127.0.0.1:x' is not an address"),
        (["--lease-duration=1s"], "at least 2s"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, message):
    config = f"--config-file={stack.CHECKOUT}/examples/allocator.yaml"
    ended = run("steelyard-allocator", config, "--leader-elect", "--lease-namespace=a", *flags)
    assert ended.returncode != 0
    assert message in ended.stderr
