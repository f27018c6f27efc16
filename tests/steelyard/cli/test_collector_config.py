"""What `steelyard collector-config` renders and writes, with a stand-in for the allocator."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
import yaml

from lab import loopback
from lab.processes import free_port
from lab.servers import run
from steelyard.cli.collector_config import calls, otel, prometheus, writing
from steelyard.cli.collector_config.model import CannotRender, Choices, Rendered, Setup
from steelyard.cli.collector_config.sidecar import Sidecar
from tests.support.commands import invoke

CHOICES = Choices("c0", "http://127.0.0.1:1", remote_write_url="http://127.0.0.1:2/write")
SHARD = {"action": "keep", "source_labels": ["__tmp_hash"], "regex": "$(SHARD)"}
DOLLARS = {"action": "replace", "target_label": "a", "regex": "(.*)$", "replacement": "${1}$$"}
ODD_NAMES = ["a b/c+d?e#f&g%", "1e3", "y", "null", "${env:HOME}$$", "x\n- y: '\"", "é\u2028😀"]


def setup_of(*names, **fields):
    jobs = {name: {"job_name": name, "relabel_configs": [DOLLARS, SHARD]} for name in names}
    return Setup(jobs, **{"collectors": ["c0", "c1"], **fields})


class Replies(loopback.Server):
    """Answers every request with `reply`, a status and a body."""

    def __init__(self, reply):
        self.reply = reply
        server = self

        class Handler(loopback.Handler):
            def do_GET(self):
                self.send_response(server.reply[0])
                self.end_headers()
                self.wfile.write(server.reply[1])

            do_POST = do_GET

        super().__init__(Handler)


@pytest.fixture
def allocator(start):
    return start(Replies((200, msgspec.json.encode(setup_of("app")))))


def command(allocator, *flags):
    usual = "--format=prometheus", "--collector=c0", f"--allocator-url={allocator.url}"
    return invoke("collector-config", *usual, *map(str, flags))


def test_each_job_polls_the_allocator_and_keeps_every_rule_but_the_shards():
    [job] = prometheus.render(CHOICES, setup_of("a/b c"), {}).config["scrape_configs"]
    assert job["relabel_configs"] == [DOLLARS]
    url = "http://127.0.0.1:1/jobs/a%2Fb+c/targets?collector_id=c0"
    assert job["http_sd_configs"] == [{"url": url, "refresh_interval": "10s"}]


def test_the_shard_is_0_wherever_else_a_job_names_it():
    setup = Setup({"a": {"job_name": "a", "metrics_path": "/$(SHARD)"}}, collectors=["c0"])
    [job] = prometheus.render(CHOICES, setup, {}).config["scrape_configs"]
    assert job["metrics_path"] == "/0"


@pytest.mark.parametrize("reports", [False, True])
def test_reports_are_included_only_if_the_allocator_takes_them(reports):
    setup = setup_of("app", reports=reports)
    for rendered in prometheus.render(CHOICES, setup, {}), otel.render(CHOICES, setup, "s3cret"):
        assert ("scrape_samples_scraped" in writing.as_yaml(rendered)) == reports
    assert otel.render(CHOICES, setup, "s3cret").holds_secrets == reports


def test_a_token_that_is_needed_is_asked_for():
    setup = setup_of("app", reports=True, reports_need_token=True)
    with pytest.raises(CannotRender, match="--reports-token-file"):
        prometheus.render(CHOICES, setup, {})
    rendered = otel.render(CHOICES, setup, None)
    assert '"Bearer ${env:STEELYARD_REPORTS_TOKEN}"' in writing.as_yaml(rendered)
    assert "set STEELYARD_REPORTS_TOKEN" in rendered.warnings[0]


def test_jobs_with_masked_secrets_are_named_in_the_file_and_left_out():
    setup = setup_of("app", "db", jobs_with_secrets=["db"], secrets_are_masked=True)
    rendered = prometheus.render(CHOICES, setup, {})
    assert [job["job_name"] for job in rendered.config["scrape_configs"]] == ["app"]
    assert not rendered.holds_secrets
    for each in rendered, otel.render(CHOICES, setup, None):
        assert "'db'; use its HTTPS port" in writing.as_yaml(each).splitlines()[1]


@pytest.mark.parametrize("mode", [[], ["--agent"]], ids=["server", "agent"])
def test_promtool_accepts_any_names(promtool_3, tmp_path, mode):
    setup = setup_of(*ODD_NAMES, reports=True)
    rendered = prometheus.render(replace(CHOICES, collector="".join(ODD_NAMES)), setup, {})
    writing.write(path := tmp_path / "config.yaml", writing.as_yaml(rendered), private=False)
    assert yaml.safe_load(path.read_text()) == rendered.config
    result = run(promtool_3, "check", "config", *mode, path)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("reports", [False, True])
@pytest.mark.parametrize(
    "more", [{}, {"otlp_url": "http://127.0.0.1:2", "telemetry_port": 0}], ids=["default", "otlp"]
)
def test_the_collector_accepts_any_name(otelcol, tmp_path, reports, more):
    choices = replace(CHOICES, collector="".join(ODD_NAMES) + "${no:such}", **more)
    rendered = otel.render(choices, setup_of(reports=reports), "a${no:such}")
    writing.write(path := tmp_path / "config.yaml", writing.as_yaml(rendered), private=False)
    result = run(otelcol, "validate", f"--config={path}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "flags", [[], ["--format=otel"], ["--format=otel", "--otlp-url=http://127.0.0.1:2"]]
)
def test_the_external_label_is_there_unless_it_is_turned_off(allocator, flags):
    assert "external_labels" in command(allocator, *flags).stdout
    without = command(allocator, *flags, "--no-external-label").stdout
    assert "external_labels" not in without
    assert "collector_id" in without  # the allocator still has to know who polls


def test_a_bases_external_labels_stay_when_the_collectors_is_turned_off():
    base = {"global": {"external_labels": {"cluster": "eu"}}}
    rendered = prometheus.render(replace(CHOICES, external_label=False), setup_of("app"), base)
    assert rendered.config["global"] == {"external_labels": {"cluster": "eu"}}


def test_a_base_is_kept_as_it_was_written(allocator, tmp_path):
    (base := tmp_path / "base.yaml").write_text(
        "global: {external_labels: {a: on, b: 010, c: 1.10, d: 'true', e: $SITE}}\n"
        "remote_write: [{url: 'http://127.0.0.1:2', queue_config: {capacity: 5}}]\n"
        "scrape_configs: [{job_name: own, honor_labels: true}]\n"
    )
    result = command(allocator, f"--base={base}")
    lines = {line.strip() for line in result.stdout.splitlines()}
    assert {"a: on", "b: 010", "c: 1.10", "e: $SITE", "capacity: 5", "collector: c0"} <= lines
    config = yaml.safe_load(result.stdout)
    assert config["global"]["external_labels"]["d"] == "true"
    assert [job["job_name"] for job in config["scrape_configs"]] == ["own", "app"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("scrape_configs: [{job_name: app}]", "has the job 'app'"),
        ("remote_write: {url: x}", "remote_write must be a list"),
        ("[]", "expected one Prometheus config"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_base_that_cannot_be_used_is_refused(allocator, tmp_path, text, said):
    (base := tmp_path / "base.yaml").write_text(text)
    result = command(allocator, f"--base={base}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert said in result.stderr


def test_an_unknown_collector_is_told_the_known_ones(allocator):
    result = command(allocator, "--collector=c-1")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "it has c0, c1; did you mean 'c1'?" in result.stderr
    assert "collector_id=c-1" in command(allocator, "--collector=c-1", "--unlisted").stdout


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((503, b"not ready: no jobs\n"), "is not ready: no jobs"),
        ((404, b""), "answers 404"),
        ((200, b"{}"), "not an allocator's"),
    ],
)
def test_a_bad_reply_prints_nothing(allocator, reply, said):
    allocator.reply = reply
    result = command(allocator)
    assert (result.exit_code, result.stdout) == (1, "")
    assert said in result.stderr


def test_an_absent_allocator_is_one_line(allocator):
    result = command(allocator, f"--allocator-url=http://127.0.0.1:{free_port()}")
    [line] = result.stderr.splitlines()
    assert "Connection refused; check --allocator-url" in line


@pytest.mark.parametrize(
    "flags",
    [
        "--watch",
        "--format=otel --watch --output=x",
        "--format=otel --base=x",
        "--base=x --output=x",
        "--otlp-url=http://127.0.0.1:2",
        "--cert-file=x",
        "--ca-file=x",
        "--collector=",
        "--refresh=0",
        "--allocator-url=127.0.0.1:8080",
        "--allocator-url=http://u:hunter2@127.0.0.1:1",
        "--remote-write-url=http://u:hunter2@[",
    ],
)
def test_options_that_cannot_work_are_refused(allocator, flags):
    result = command(allocator, *flags.split())
    assert result.exit_code == 2
    assert "hunter2" not in result.output


def test_the_file_is_private_only_while_it_holds_secrets(allocator, tmp_path):
    def mode(*flags):
        assert command(allocator, f"--output={tmp_path / 'out'}", *flags).exit_code == 0
        assert [path.name for path in tmp_path.iterdir()] == ["out"]
        return (tmp_path / "out").stat().st_mode & 0o777

    assert mode() == 0o644
    assert mode("--remote-write-url=http://u:hunter2@127.0.0.1:2") == 0o600
    assert mode() == 0o644
    allocator.reply = 200, msgspec.json.encode(setup_of("db", jobs_with_secrets=["db"]))
    assert mode() == 0o600


class Watched:
    """A sidecar whose allocator gives `version`, and whose Prometheus answers as `server` does."""

    def __init__(self, path: Path, server):
        self.path, self.server, self.version, self.loaded = path, server, 1, []
        self.step = Sidecar(path, self._render, self._reload).step

    def on_disk(self):
        return yaml.safe_load(self.path.read_text())["version"]

    def _render(self):
        if self.version is None:
            raise CannotRender("it is away")
        return Rendered({"version": self.version}, [], holds_secrets=False)

    def _reload(self):
        calls.reload(self.server.url)
        self.loaded.append(self.on_disk())


@pytest.fixture
def watched(start, tmp_path):
    return Watched(tmp_path / "config.yaml", start(Replies((200, b""))))


def test_the_sidecar_reloads_once_for_each_change_and_outlasts_the_allocator(watched, capsys):
    for watched.version in 1, 1, None, None, 1, 2, 2:
        watched.step()
        assert watched.on_disk() == (watched.version or 1)
    assert watched.loaded == [1, 2]
    assert capsys.readouterr().err.count("it is away") == 1


def test_a_failed_reload_is_tried_again_even_while_the_allocator_is_away(watched, capsys):
    watched.server.reply = 403, b"Lifecycle API is not enabled."
    watched.step()
    assert "--web.enable-lifecycle" in capsys.readouterr().err
    watched.server.reply, watched.version = (200, b""), None
    watched.step()
    assert watched.loaded == [1]


def test_a_file_that_prometheus_refuses_is_taken_back_and_tried_again(watched):
    watched.step()
    watched.server.reply, watched.version = (500, b"no such file"), 2
    watched.step()
    assert watched.on_disk() == 1
    watched.server.reply = 200, b""
    watched.step()
    assert watched.loaded == [1, 2]
