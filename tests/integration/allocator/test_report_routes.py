"""The report routes of the real allocator. `tests/allocator/reports` has the decoders' cases."""

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from allocator.reports.limits import MAX_SENT_BYTES
from lab import otelcol, stack
from lab.exporters import Exporter
from lab.failover_trial import election_flags, leader_of
from lab.processes import Process, free_port, wait_until
from lab.servers import run
from tests.compatibility.releases import NoHistoryError, ReleasedCode
from tests.support.credentials import key_pairs
from tests.support.reports import FORMS, report
from tests.support.tools import missing, require

REQUESTS = "steelyard_allocator_report_requests_total"
VERSION_2 = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}


def config(targets=("t0",), collector="c0", **reports):
    settings = {"reports": reports} if reports else {}
    return stack.allocator_config({"app": targets}, [collector], "1m", **settings)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def await_load(allocator, load):
    name = "steelyard_allocator_collector_load"
    wait_until(lambda: allocator.metric(name) == load, f"a load of {load}")


def await_own_memory(allocator):
    name = "steelyard_allocator_collector_memory_bytes"
    assert wait_until(lambda: allocator.metric(name), "the collector's memory") > 10_000_000


def rewrite(allocator, document, outcome="configuration reloaded"):
    before = len(allocator.events(outcome))
    stack.write_yaml(allocator.config, document)
    wait_until(lambda: len(allocator.events(outcome)) > before, outcome)


def message(reply):
    """The text of a refusal, from the body that its protocol prescribes."""
    if reply.headers["Content-Type"] == "application/x-protobuf":
        [field] = UnknownFieldSet(Empty.FromString(reply.content))
        assert field.field_number == 2  # google.rpc.Status.message
        return field.data.decode()
    return reply.json()["message"] if "json" in reply.headers["Content-Type"] else reply.text


def test_each_form_sets_a_size_and_bad_input_changes_nothing(start_allocator):
    allocator = start_allocator(config(list(FORMS), "c 0", enabled=True))
    replies = [report(allocator.url, "c 0", {form: 100}, form=form) for form in FORMS]
    assert [(r.status_code, r.content) for r in replies] == [(200, b""), (200, b"{}"), (204, b"")]
    await_load(allocator, 300)
    assert report(allocator.url, None, headers={"X-Steelyard-Collector": "c+0"}).ok

    large = bytes(MAX_SENT_BYTES + 1)
    for form in FORMS:
        for status, words, collector, request in [
            (400, "?collector_id=NAME", None, {}),
            (400, "is not valid", "c 0", {"body": b"nonsense"}),
            (403, "'c1' is not a listed collector", "c1", {}),
            (413, "over 8 MiB", "c 0", {"body": large}),
            (413, "over 8 MiB", "c 0", {"body": iter([large])}),  # with no Content-Length
            (415, "'br' is not supported", "c 0", {"headers": {"Content-Encoding": "br"}}),
        ]:
            reply = report(allocator.url, collector, {form: 900}, form=form, **request)
            assert reply.status_code == status
            assert words in message(reply)
    assert report(allocator.url, "c 0", form="remote_write", headers=VERSION_2).status_code == 415

    assert report(allocator.url, "c 0", {"otlp": 200}).ok
    await_load(allocator, 400)
    assert allocator.metric(REQUESTS, protocol="otlp", outcome="accepted") == 4
    assert allocator.metric(REQUESTS, protocol="remote_write", outcome="too_large") == 2
    assert "Traceback" not in allocator.output()


def test_reports_and_their_token_follow_the_files(start_allocator, tmp_path):
    allocator, token = start_allocator(config()), tmp_path / "token"
    guarded = config(enabled=True, token_file="token")
    rewrite(allocator, guarded, "reload refused")  # the token's file is missing
    off = report(allocator.url, "c0")
    assert off.status_code == 404
    assert "steelyard.reports.enabled" in message(off)

    token.write_text("first-s3cret\n")
    rewrite(allocator, guarded)
    anonymous = report(allocator.url, "c0")
    assert (anonymous.status_code, anonymous.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert report(allocator.url, "c0", headers=bearer("first-s3cret")).ok
    token.write_text("the-second-s3cret\n")
    assert report(allocator.url, "c0", headers=bearer("first-s3cret")).status_code == 401
    assert report(allocator.url, "c0", headers=bearer("the-second-s3cret")).ok

    rewrite(allocator, config())
    assert report(allocator.url, "c0", headers=bearer("the-second-s3cret")).status_code == 404
    assert "s3cret" not in allocator.output()


def test_variables_turn_reports_on_and_a_client_certificate_needs_no_token(
    start_allocator, tmp_path
):
    ca, server, client = map(str, key_pairs(tmp_path / "tls"))
    address = f"127.0.0.1:{free_port()}"
    files = {"ca_file_path": ca, "tls_cert_file_path": server, "tls_key_file_path": server}
    env = {
        "STEELYARD_SETTINGS": "{collectors: [{name: c0}], reports: {enabled: true}}",
        "STEELYARD_REPORTS_TOKEN": "s3cret\n",
    }
    https = {"enabled": True, "listen_addr": address, **files}
    allocator = start_allocator(config() | {"https": https}, env=env)
    assert report(allocator.url, "c0").status_code == 401
    assert report(allocator.url, "c0", headers=bearer("s3cret")).ok
    assert report(f"https://{address}", "c0", verify=ca, cert=client).ok


@pytest.fixture
def start_replica(start_allocator, control_plane, namespace):
    flags = election_flags(control_plane.kubeconfig, namespace.name, "30s")
    return lambda document, env=None: start_allocator(document, *flags, env=env)


def test_a_follower_passes_reports_on_and_the_leaders_answers_back(start_replica):
    document = config(list(FORMS), enabled=True)
    leader, follower = start_replica(document), start_replica(document)
    assert leader_of([follower, leader]) is leader
    for form in FORMS:
        assert report(follower.url, "c0", {form: 100}, form=form).ok
    await_load(leader, 300)
    for collector, body in ("c1", None), ("c0", b"nonsense"):
        theirs, ours = (report(each.url, collector, body=body) for each in (leader, follower))
        assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)

    rewrite(leader, config(list(FORMS)))
    wait_until(lambda: report(follower.url, "c0").status_code == 503, "the leader to refuse")
    leader.stop()
    sizes = dict.fromkeys(FORMS, 200)
    wait_until(lambda: report(follower.url, "c0", sizes).ok, "the follower to lead")
    await_load(follower, 600)
    assert "Traceback" not in leader.output() + follower.output()


def test_a_leader_from_before_reports_makes_the_sender_retry(start_replica, tmp_path):
    try:
        old = ReleasedCode("bc246d2", tmp_path / "release")
    except NoHistoryError as error:
        missing(str(error))
    leader = start_replica(config(), old.env)
    reply = report(start_replica(config(enabled=True)).url, "c0")
    assert old.ran("allocator", leader.output())
    assert reply.status_code == 503
    assert "it runs an older release" in message(reply)


@pytest.fixture
def scraped(start, start_allocator):
    """An allocator that wants a token, with one target of 40 samples."""
    target = start(Exporter.of_size(40))
    document = config([target.address], enabled=True)
    document["config"]["global"] = {"scrape_interval": "2s"}
    return start_allocator(document, env={"STEELYARD_REPORTS_TOKEN": "s3cret"})


def test_a_real_opentelemetry_collector(scraped, start_otelcol):
    url, token = f"{scraped.url}/v1/metrics", bearer("s3cret")
    exporter = {"metrics_endpoint": f"{url}?collector_id=c0", "headers": token}
    document = otelcol.collector_config("c0", scraped.url, {"otlp_http": exporter})
    headers = token | {"X-Steelyard-Collector": "c0"}
    own = {
        "protocol": "http/protobuf",
        "endpoint": url,
        "headers": [{"name": name, "value": value} for name, value in headers.items()],
    }
    reader = {"periodic": {"interval": 1000, "exporter": {"otlp": own}}}
    document["service"]["telemetry"] = {"metrics": {"readers": [reader]}}
    start_otelcol("c0", document)
    await_load(scraped, 40)
    await_own_memory(scraped)
    assert not scraped.events("a report was refused")


def test_a_real_prometheus_agent(scraped, start, tmp_path):
    program = require("prometheus-current", "run scripts/get-current-prometheus")
    address = f"127.0.0.1:{free_port()}"
    targets = {"url": f"{scraped.url}/jobs/app/targets?collector_id=c0", "refresh_interval": "1s"}
    write = {
        "url": f"{scraped.url}/api/v1/write?collector_id=c0",
        "authorization": {"credentials": "s3cret"},
        "queue_config": {"batch_send_deadline": "200ms"},
    }
    document = {
        "global": {"scrape_interval": "2s", "external_labels": {"collector": "c0"}},
        "scrape_configs": [
            {"job_name": "app", "http_sd_configs": [targets]},
            {"job_name": "steelyard-self", "static_configs": [{"targets": [address]}]},
        ],
        "remote_write": [write],
    }
    flags = (
        f"--config.file={stack.write_yaml(tmp_path / 'agent.yaml', document)}",
        f"--storage.agent.path={tmp_path / 'wal'}",
        f"--web.listen-address={address}",
    )
    start(Process(program, "--agent", *flags, log=tmp_path / "agent.log"))
    await_load(scraped, 40)
    await_own_memory(scraped)
    assert not scraped.events("a report was refused")
    assert not scraped.metric("steelyard_allocator_reported_scrapes_total", result="unmatched")


def test_a_wrong_token_is_a_problem_that_names_a_listed_collector(start_allocator):
    allocator = start_allocator(config(enabled=True), env={"STEELYARD_REPORTS_TOKEN": "right"})
    for name in "c0", "made-up":
        assert report(allocator.url, name, headers=bearer("wrong")).status_code == 401
    for shown in allocator.cli("collectors").stdout, allocator.get("/").text:
        assert "reports from c0 are refused" in " ".join(shown.split())
        assert "made-up" not in shown


def test_a_dry_run_needs_no_token_but_a_check_does(tmp_path):
    path = stack.write_yaml(tmp_path / "allocator.yaml", config(enabled=True))
    assert run("steelyard-allocator", f"--config-file={path}", "--once").returncode == 0
    assert "--listen-addr" in run("steelyard-allocator", f"--config-file={path}", "--check").stderr
