"""Taking the Target Allocator's place: its file, flags, collector pods, mTLS and assignment."""

import contextlib
import http.client
import json
import socket
import ssl
from datetime import UTC, datetime

import pytest
import requests

from lab import loopback, stack
from lab.processes import free_port, wait_until
from lab.servers import run
from tests.support.allocators import served
from tests.support.credentials import key_pairs

ADDRESSES = [f"t{n}:80" for n in range(40)]
OPERATORS_LABELS = {"app.kubernetes.io/component": "opentelemetry-collector"}


def counts(daemon):
    return {name: len(addresses) for name, addresses in (served(daemon) or {}).items()}


def wait_for_counts(daemon, **expected):
    wait_until(lambda: counts(daemon) == expected, f"counts {expected}")


@pytest.fixture
def as_the_operator(control_plane, namespace, tmp_path, start_allocator):
    """Starts the allocator as the OpenTelemetry operator would, plus addresses and a kubeconfig."""

    def as_the_operator(*flags, kubeconfig=control_plane.kubeconfig, **keys):
        config = stack.allocator_config({"app": ADDRESSES}, [], "30s") | {
            "collector_selector": {"matchlabels": OPERATORS_LABELS, "matchexpressions": []},
            "filter_strategy": "relabel-config",
            "prometheus_cr": {"enabled": False, "scrape_interval": "30s"},
            **keys,
        }
        del config["steelyard"]
        path = stack.write_yaml(tmp_path / "targetallocator.yaml", config)
        env = {"OTELCOL_NAMESPACE": namespace.name, "GOMEMLIMIT": "1GiB"}
        # It hands on its own proxy, which the API server is not reached through.
        env |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{free_port()}")
        env |= dict.fromkeys(("NO_PROXY", "no_proxy"), ".svc")
        return start_allocator(
            path, f"--kubeconfig-path={kubeconfig}", *flags, env=env, ready=False
        )

    return as_the_operator


def collector_pod(namespace, name):
    namespace.pod(name, "127.0.0.9", {"labels": OPERATORS_LABELS}, nodeName="node-0")


def set_ready(namespace, name, ready):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
    namespace.patch("pods", f"{name}/status", status={"conditions": [condition]})


def test_collectors_are_the_pods_that_the_selector_picks(as_the_operator, namespace):
    namespace.pod("bystander", "127.0.0.9", nodeName="node-0")
    daemon = as_the_operator(
        allocation_strategy="consistent-hashing", collector_not_ready_grace_period="1h0m0s"
    )
    daemon.wait_ready()
    assert daemon.metric("opentelemetry_allocator_targets_unassigned") == 40

    collector_pod(namespace, "c0")
    wait_for_counts(daemon, c0=40)
    set_ready(namespace, "c0", False)
    collector_pod(namespace, "c1")
    wait_until(lambda: counts(daemon).get("c1"), "c1 to get targets")
    assert counts(daemon)["c0"] == 40, "within its grace period, and handing some on"

    # With a grace period and no kubelet, it stays terminating, and Ready.
    namespace.api.call("DELETE", namespace.path("pods", "c1"), {"gracePeriodSeconds": 600})
    wait_for_counts(daemon, c0=40)
    assert not daemon.events("check the configuration")


def test_a_pod_that_stays_unready_loses_its_targets(as_the_operator, namespace):
    for name in "c0", "c1":
        collector_pod(namespace, name)
    daemon = as_the_operator(collector_not_ready_grace_period="2s")
    wait_for_counts(daemon, c0=20, c1=20)
    set_ready(namespace, "c1", False)
    wait_for_counts(daemon, c0=40, c1=0)


def test_without_permission_it_serves_503_names_the_cause_and_forgets_nothing(
    as_the_operator, namespace, tmp_path
):
    for name in "c0", "c1":
        collector_pod(namespace, name)
    state = f"--state-dir={tmp_path / 'state'}"
    first = as_the_operator(state)
    wait_for_counts(first, c0=20, c1=20)
    before = served(first)
    first.stop()

    kubeconfig = namespace.api.write_kubeconfig(tmp_path / "kubeconfig", namespace.account("ta"))
    daemon = as_the_operator(state, kubeconfig=kubeconfig)
    wait_until(lambda: "cannot be listed" in daemon.get("/readyz").text, "the refusal")
    assert daemon.get("/jobs/app/targets", collector_id="c0").status_code == 503
    assert list(daemon.get("/scrape_configs").json()) == ["app"]
    (error,) = daemon.events("cannot find the collectors")
    assert f"missing permission to list pods in namespace {namespace.name}" in error["error"]

    namespace.allow("ta", "pods")
    assert wait_until(lambda: served(daemon), "the first list") == before
    daemon.wait_ready()


def test_its_flags_are_taken_as_go_spells_them(tmp_path):
    config = stack.allocator_config({"app": []}, ["c0"], "30s")
    config["config"]["scrape_configs"][0]["bearer_token"] = "hunter2"
    path = stack.write_yaml(tmp_path / "ta.yaml", config | {"allow_insecure_auth_secrets": True})

    def check(*flags):
        zap = "--zap-log-level", "2", "--zap-devel", "--zap-encoder=json"
        return run("steelyard-allocator", f"--config-file={path}", *zap, "--check=true", *flags)

    assert check("--feature-gates=+targetallocator.targetsremainingattributes").stderr == ""
    assert "unknown gate 'later'" in check("--feature-gates=-later").stderr
    assert "masked" not in check("--enable-prometheus-cr-watcher=false").stderr
    assert "masked" in check("--allow-insecure-auth-secrets=false").stderr
    assert "https.ca_file_path: required" in check("--enable-https-server=true").stderr
    assert check("--no-such-flag").returncode == 2


def test_an_empty_flag_unsets_a_file(control_plane, namespace, tmp_path, start_allocator):
    """The operator writes each of its `args` as --name=value, even if the value is empty."""
    collector_pod(namespace, "c0")
    config = stack.allocator_config({"app": ADDRESSES}, [], "30s") | {
        "kube_config_file_path": str(tmp_path / "absent"),
        "https": {"ca_file_path": "ca.pem"},
    }
    env = {"OTELCOL_NAMESPACE": namespace.name, "KUBECONFIG": str(control_plane.kubeconfig)}
    daemon = start_allocator(config, "--kubeconfig-path=", "--feature-gates=", env=env)
    wait_for_counts(daemon, c0=40)

    flags = f"--config-file={daemon.config}", "--enable-https-server=true", "--https-ca-file="
    assert "--https-ca-file: required" in run("steelyard-allocator", *flags, "--check").stderr


def test_secrets_are_real_only_over_mutual_tls_and_certificates_reload(tmp_path, start_allocator):
    def password(trusting, showing):
        with loopback.session() as session:
            session.verify = str(trusting / "ca.pem")
            session.cert = showing and str(showing / "client.pem")
            try:
                reply = session.get(f"https://127.0.0.1:{port}/scrape_configs", timeout=30)
            except requests.ConnectionError:
                return None
        return reply.json()["app"]["basic_auth"]["password"]

    old, new, live, port = tmp_path / "old", tmp_path / "new", tmp_path / "live", free_port()
    key_pairs(old)
    key_pairs(new)
    live.symlink_to(old)
    config = stack.allocator_config({"app": []}, ["c0"], "30s")
    config["config"]["scrape_configs"][0]["basic_auth"] = {"username": "u", "password": "hunter2"}
    files = {"ca-file": "ca.pem", "tls-cert-file": "server.pem", "tls-key-file": "server.pem"}
    flags = [f"--https-{flag}={live / name}" for flag, name in files.items()]
    flags += ["--enable-https-server", f"--listen-addr-https=127.0.0.1:{port}"]
    daemon = start_allocator(config, *flags)

    assert password(old, old) == "hunter2"
    assert password(old, None) is password(old, new) is None
    plain = requests.get(f"{daemon.url}/scrape_configs", headers={"X-Forwarded-Proto": "https"})
    assert plain.json()["app"]["basic_auth"]["password"] == "<secret>"
    with contextlib.closing(http.client.HTTPConnection(daemon.url.removeprefix("http://"))) as bare:
        bare.request("GET", "https://127.0.0.1/scrape_configs")
        assert b"<secret>" in bare.getresponse().read()
    assert [event["jobs"] for event in daemon.events("secrets are masked")] == [["app"]]

    live.unlink()
    assert password(old, old) == "hunter2", "files that cannot be used leave the old ones in force"
    live.symlink_to(new)
    assert password(new, new) == "hunter2"
    assert password(new, old) is None
    assert "hunter2" not in daemon.output()


def test_the_https_flags_beat_the_file_and_limit_the_handshake(tmp_path, start_allocator):
    ca, server, client = map(str, key_pairs(tmp_path / "pki"))
    https = {"ca_file_path": ca, "tls_cert_file_path": server, "tls_key_file_path": server}
    https |= {"enabled": True, "listen_addr": f"127.0.0.1:{(port := free_port())}"}
    config = stack.allocator_config({"app": []}, ["c0"], "30s")
    daemon = start_allocator(
        config | {"https": https | {"min_version": "VersionTLS13"}},
        "--https-min-version=VersionTLS12",
        "--https-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        "--https-curve-preferences=4588",
        "--https-curve-preferences=29,23",
    )
    context = ssl.create_default_context(cafile=ca)
    context.load_cert_chain(client)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as connection:
        connection.connect(("127.0.0.1", port))
        assert connection.cipher()[0] == "ECDHE-ECDSA-AES128-GCM-SHA256"
    (warning,) = daemon.events("check the configuration")
    assert "only 23 (prime256v1) is offered" in warning["problem"]


def test_a_feature_gate_counts_remaining_targets_by_job_and_namespace(start_allocator):
    def remaining():
        lines = daemon.get("/metrics").text.splitlines()
        return sorted(line.removeprefix(name) for line in lines if line.startswith(name))

    name = "opentelemetry_allocator_targets_remaining"
    config = stack.allocator_config({"app": ["bare:80"]}, ["c0"], "30s")
    job = config["config"]["scrape_configs"][0]
    in_shop = {"targets": ADDRESSES[:3], "labels": {"__meta_kubernetes_namespace": "shop"}}
    job["static_configs"].append(in_shop)
    job["relabel_configs"] = [{"action": "drop", "source_labels": ["__address__"], "regex": "t0.*"}]
    gate = "targetallocator.targetsremainingattributes"

    daemon = start_allocator(config, f"--feature-gates={gate}")
    assert wait_until(remaining, "the counts") == [
        '{job_name="app",k8s_namespace_name=""} 1.0',
        '{job_name="app",k8s_namespace_name="shop"} 2.0',
    ]
    daemon = start_allocator(config, f"--feature-gates={gate},-{gate}")
    assert remaining() == [" 3.0"]


class TestAdoption:
    JOB = "serviceMonitor/a b/0"

    def config(
        self,
        tmp_path,
        name,
        strategy,
        collectors=("c0", "c1", "c2"),
        addresses=ADDRESSES,
        **settings,
    ):
        config = stack.allocator_config({self.JOB: addresses}, collectors, "30s", **settings)
        return stack.write_yaml(
            tmp_path / f"{name}.yaml", config | {"allocation_strategy": strategy}
        )

    @pytest.fixture
    def old(self, tmp_path, start_allocator):
        """The allocator to adopt from. Its assignment is so uneven that no strategy makes it."""
        heavy = [{"match": {"instance": "t[12]:80"}, "weight": 30}]
        return start_allocator(
            self.config(tmp_path, "old", "least-weighted", weight_overrides=heavy)
        )

    @pytest.mark.parametrize("strategy", ["least-weighted", "consistent-hashing"])
    def test_the_first_200_is_the_old_assignment_and_it_lasts(
        self, old, tmp_path, strategy, start_allocator
    ):
        before = served(old, self.JOB)
        flags = f"--adopt-from={old.url}/", f"--state-dir={tmp_path / 'state'}"
        new = start_allocator(self.config(tmp_path, "new", strategy), *flags, ready=False)
        assert wait_until(lambda: served(new, self.JOB), "the first 200", pause=0) == before

        old.stop()
        new.stop()
        new.start()
        assert wait_until(lambda: served(new, self.JOB), "the first 200", pause=0) == before
        assert new.events("not adopting")

        self.config(
            tmp_path,
            "new",
            strategy,
            ["c0", "c1", "c2", "c3"],
            rebalance={"enabled": True, "interval": "1s"},
        )
        wait_until(lambda: served(new, self.JOB).get("c3"), "a newcomer to get targets")

    def test_once_prints_what_would_move(self, old, tmp_path):
        before = served(old, self.JOB)
        lone = min(before, key=lambda name: len(before[name]))
        others = sorted(before.keys() - {lone})
        gone = min(before[others[0]])
        addresses = [*(a for a in ADDRESSES if a != gone), "fresh:80"]
        path = self.config(
            tmp_path, "new", "least-weighted", others, addresses, rebalance={"enabled": True}
        )
        report = run(
            "steelyard-allocator", f"--config-file={path}", f"--adopt-from={old.url}", "--once"
        )

        changed = len(before[lone]) + 1
        assert (
            f"On adoption: {40 - changed} stay, {changed} move or stop, 1 are new." in report.stdout
        )
        rows = {line.split()[2]: line for line in report.stdout.splitlines() if ":80" in line}
        assert rows.keys() == before[lone] | {gone, "fresh:80"}
        assert "not a target here" in rows[gone]
        assert "Rebalancing would then move" in report.stdout

    def test_the_target_allocators_replies_are_understood(self, tmp_path, start_allocator):
        """From a stand-in that answers in its format, with labels that we do not discover."""
        link = "/jobs/serviceMonitor%2Fa+b%2F0/targets"
        groups = [
            {"targets": [a], "labels": {"__address__": a, "__meta_x": "y"}} for a in ADDRESSES
        ]
        replies = {
            "/jobs": {self.JOB: {"_link": link}},
            link: {
                "c0": {"_link": "/debug", "targets": []},
                "c1": {"_link": "/debug", "targets": groups},
            },
        }

        class Handler(loopback.Handler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(replies[self.path]).encode())

        with loopback.Server(Handler) as server:
            path = self.config(tmp_path, "new", "consistent-hashing")
            new = start_allocator(path, f"--adopt-from={server.url}", ready=False)
            first = wait_until(lambda: served(new, self.JOB), "the first 200")
        assert first == {"c0": set(), "c1": set(ADDRESSES), "c2": set()}

    def test_with_nobody_to_ask_it_says_so_and_places_afresh(self, tmp_path, start_allocator):
        nobody = f"--adopt-from=http://127.0.0.1:{free_port()}"
        new = start_allocator(self.config(tmp_path, "new", "least-weighted"), nobody, ready=False)
        assert served(new, self.JOB) is None
        assert sum(map(len, wait_until(lambda: served(new, self.JOB), "a list").values())) == 40
        assert new.events("placing afresh")
