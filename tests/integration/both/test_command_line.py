"""The commands as an operator meets them: help, completion, and finding what is wrong."""

import os
import re
import shlex
import socket
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from allocator.main import app as allocator_app
from allocator.targets.target import WEIGHT_ANNOTATION
from lab import stack
from lab.processes import Process, free_port, wait_until
from lab.servers import run
from metricsd.main import app as metricsd_app
from steelyard import __version__
from steelyard.cli.main import app
from tests.metricsd.builders import constant, datasource, pipeline, step
from tests.support.commands import invoke
from tests.support.tools import require

PROGRAMS = {
    "steelyard": app,
    "steelyard-allocator": allocator_app,
    "steelyard-metricsd": metricsd_app,
}
COMMANDS = get_command(app).commands
HOSTILE = "[red]é\x1b[2J\n\u202e:smile:[/]"
AS_TEXT = r"[red]é\x1b[2J\n\u202e:smile:[/]"


@pytest.mark.parametrize("command", [*PROGRAMS, *(f"steelyard {name}" for name in COMMANDS)])
def test_help_has_examples_whose_flags_exist(command):
    program, *name = command.split()
    printed = invoke(*name, "--help", program=PROGRAMS[program], COLUMNS="200")
    examples = re.findall(rf"{command} .*", printed.output.partition("Example")[2])
    assert examples
    for example in examples:
        _, *words = shlex.split(example)
        parser = COMMANDS[words[0]] if program == "steelyard" else get_command(PROGRAMS[program])
        flags = {flag for parameter in parser.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= {*flags, "--help"}


@pytest.mark.parametrize("program", PROGRAMS)
def test_help_spells_out_every_flag_at_80_columns(program):
    printed = invoke("--help", program=PROGRAMS[program], COLUMNS="80").output
    flags = {flag for each in get_command(PROGRAMS[program]).params for flag in each.opts}
    assert flags <= set(printed.split())
    assert "<bool>" not in printed


@pytest.mark.parametrize("program", PROGRAMS)
def test_version(program):
    result = invoke("--version", program=PROGRAMS[program])
    assert (result.exit_code, result.output) == (0, f"steelyard {__version__}\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("steelyard targets --only un", ["unscraped", "unassigned", "unmeasured"]),
        ("steelyard-allocator --state", ["--state-dir"]),
        ("steelyard-metricsd --prom", ["--prometheus-url"]),
    ],
)
def test_completion_in_bash(typed, offered):
    require("bash", "install it")
    script = """
        eval "$($1 --show-completion)"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p $1 | sed 's/.*-F //')
        echo "${COMPREPLY[@]}"
    """
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = run("bash", "-ec", script, "bash", *typed.split(), env=variables)
    assert result.stdout.split() == offered, result.stderr


@pytest.fixture(scope="module")
def metricsd(module_servers):
    odd_name = HOSTILE.encode("unicode_escape").decode().replace(r"\xe9", "é")
    in_one_job = f'label_replace({constant(a=1, b=2)}, "job", "node", "", "")'
    resources = [
        datasource("idle", in_one_job),
        datasource("odd", constant(**{odd_name: 1})),
        datasource("misdirected", url=f"http://127.0.0.1:{free_port()}"),
        pipeline("no-such-label", weighers=[step("idle", mapping={"label": "node"})]),
        pipeline("shared-label", weighers=[step("idle", mapping={"label": "job"})]),
        pipeline("odd", filters=[step("odd")], weighers=[step("idle")]),
    ]
    return module_servers.start_metricsd(resources, module_servers.start_prometheus({}).url)


@pytest.fixture(scope="module")
def allocator(module_servers):
    """Of its two collectors, only c0 has polled."""
    config = stack.allocator_config({"app": []}, ["c0", "c1"], "1s")
    config["config"]["scrape_configs"][0] |= {
        "static_configs": [
            {"targets": ["small-0", "small-1", "small-2"]},
            {"targets": ["heavy"], "labels": {WEIGHT_ANNOTATION: "8"}},
            {"targets": ["mistaken"], "labels": {WEIGHT_ANNOTATION: "500"}},
            {"targets": ["odd"], "labels": {"instance": HOSTILE, WEIGHT_ANNOTATION: HOSTILE}},
            {"targets": ["unwanted", HOSTILE], "labels": {"env": "test"}},
            {"targets": ["staged"], "labels": {"env": "canary"}},
        ],
        "relabel_configs": [
            {"source_labels": ["env"], "regex": "test", "action": "drop"},
            {"source_labels": ["env"], "target_label": "stage"},
            {"source_labels": ["stage", "zone"], "regex": "canary;", "action": "drop"},
            {"target_label": "stage", "replacement": "too late"},
        ],
    }
    daemon = module_servers.start_allocator(config)
    daemon.get("/jobs/app/targets", collector_id="c0").raise_for_status()
    return daemon


@pytest.fixture
def cli(allocator, metricsd):
    addresses = {
        "STEELYARD_ALLOCATOR": allocator.grpc_address,
        "STEELYARD_METRICSD": metricsd.grpc_address,
    }

    return lambda *arguments: invoke(*arguments, **addresses).output


def test_status_names_a_wrong_label_and_a_wrong_url(cli):
    assert "`steelyard status`" in cli("rank", "no-such-label", "a")
    problems = cli("status").partition("Problems:")[2]
    assert re.search(r"misdirected: cannot query http://127.0.0.1:\d+: .*refused", problems)
    assert re.search(r"no-such-label/idle: 2 unmapped.*no label node; has instance, job", problems)
    assert "shared-label/idle: all 2 series map to one subject" in problems


def test_collectors_draws_loads_and_points_to_what_is_wrong(cli):
    wait_until(lambda: "c0, c1 have not" not in cli("collectors"), "c0's poll to be noted")
    printed = cli("collectors")
    rows = [line.split() for line in printed.splitlines()[2:4]]
    assert [row[:4] for row in rows] == [["c0", "1", "8", "█" * 12], ["c1", "5", "5", "█" * 8]]
    assert sorted(int(row[4]) for row in rows) == [3, 10]  # three targets each
    assert "c1 has not polled since the allocator started" in printed
    hinted = re.search(r"invalid annotations: 2 \(steelyard (.*)\)", printed)[1]
    assert "invalid annotation '500': not from 1 to 100" in cli(*hinted.split())


def test_a_search_that_finds_nothing_leads_to_the_rule_that_dropped_it(cli):
    assert "--only dropped" in cli("targets", "--search=unwanted")
    [row] = cli("targets", "--search=unwanted", "--only=dropped").splitlines()[2:]
    assert re.search(r'unwanted .*relabel_configs\[0\].*"regex":"test"', row)


def test_a_search_that_finds_kept_targets_also_points_to_the_dropped(cli):
    assert "--only dropped" in cli("targets", "--search=small")
    assert "--only dropped" not in cli("targets")


def test_a_drop_shows_the_values_that_its_rule_read(cli, allocator):
    page = allocator.get("/ui/target", job="app", name="staged").text
    for shown in cli("explain", "staged"), re.sub("<[^>]*>", "", page):
        assert 'stage="canary", set by the job or an earlier rule' in shown
        assert 'zone="", since it is not set' in shown


def test_collectors_names_a_job_whose_discovery_hangs_and_an_idle_collector(start, start_allocator):
    mute = start(socket.create_server(("127.0.0.1", 0)))
    source = {"url": f"http://127.0.0.1:{mute.getsockname()[1]}", "refresh_interval": "5m"}
    config = stack.allocator_config({"stuck": []}, ["c0"], "1s")
    config["config"]["scrape_configs"][0]["http_sd_configs"] = [source]
    daemon = start_allocator(config, ready=False)

    def collectors():
        return invoke("collectors", f"--allocator={daemon.grpc_address}").output

    wait_until(lambda: "still waiting for discovery: stuck" in collectors(), "the job's name")
    assert "c0 has not polled" in collectors()


def test_once_names_wrongly_annotated_targets_and_fails_only_on_a_problem(tmp_path):
    config = stack.allocator_config({"app": []}, ["c0"], "1s")
    [job] = config["config"]["scrape_configs"]
    job["static_configs"] = [{"targets": ["mistaken"], "labels": {WEIGHT_ANNOTATION: "500"}}]

    def once():
        path = stack.write_yaml(tmp_path / "config.yaml", config)
        result = run("steelyard-allocator", f"--config-file={path}", "--once")
        return result.returncode, result.stdout.splitlines()[-1]

    status, line = once()
    assert status == 0
    assert re.fullmatch("warning: .*: mistaken in job app has '500'", line)
    job["http_sd_configs"] = [{"url": f"http://127.0.0.1:{free_port()}"}]
    status, line = once()
    assert (status, line.split(":")[0]) == (1, "problem")


@pytest.mark.parametrize(("limit", "rows"), [(0, 6), (3, 3), (5, 5), (9, 6)])
def test_a_list_spans_pages_up_to_its_limit(cli, monkeypatch, limit, rows):
    monkeypatch.setattr("steelyard.cli.allocator._PAGE_SIZE", 2)
    printed = cli("targets", f"--limit={limit}")
    assert len(set(re.findall("^app .*", printed, re.M))) == rows
    assert ("--limit 0 shows all" in printed) == (rows < 6)


@pytest.mark.parametrize(
    "arguments",
    [
        ["targets"],
        ["targets", "--only=dropped"],
        ["explain", "odd"],
        ["explain", HOSTILE],
        ["undrain", HOSTILE],
        ["rank", "odd", HOSTILE, "--explain"],
        ["rank", "shared-label", HOSTILE],
        ["status"],
    ],
    ids=ascii,
)
def test_markup_and_control_characters_show_as_text(cli, arguments):
    printed = cli(*arguments)
    assert AS_TEXT in printed
    assert not {"\x1b", "\u202e"} & set(printed)


def test_watch_shows_names_as_text(metricsd, start, tmp_path):
    arguments = "watch", "odd", f"--metricsd={metricsd.grpc_address}"
    watch = start(Process("steelyard", *arguments, log=tmp_path / "log"))
    wait_until(lambda: ":smile:" in watch.output(), "the first table")
    assert AS_TEXT in watch.output()


def test_tables_survive_an_output_that_takes_only_ascii(allocator):
    variables = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = run("steelyard", "collectors", f"--allocator={allocator.grpc_address}", env=variables)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.isascii()
    assert "c1" in result.stdout


def test_moves_tells_what_a_drain_did(start, tmp_path, start_allocator):
    config = stack.allocator_config({"app": ["a:1", "b:1"]}, ["c0", "c1"], "1s")
    daemon = start_allocator(config)

    def moves(*flags):
        return invoke("moves", *flags, f"--allocator={daemon.grpc_address}").output

    assert moves().startswith("No moves")
    arguments = "drain", "c0", f"--allocator={daemon.grpc_address}"
    start(Process("steelyard", *arguments, log=tmp_path / "drain.log"))
    wait_until(lambda: "ago" in moves(), "a move")
    assert re.search(r"ago +app +[ab]:1 +1 +c0 +c1 +drained, in handoff", moves("--each"))
    assert re.search(r"ago +1 +1 +c0 +c1 +drained, in handoff +app [ab]:1 \(1\)", moves())
    assert moves("--collector=c9").startswith("No moves")
    assert "no collector is named 'c-1'; did you mean 'c1'?" in moves("--collector=c-1")


def test_weight_tells_what_it_replaces(start_allocator):
    in_file = [{"match": {"job": "app"}, "weight": 7}]
    config = stack.allocator_config({"app": ["a:1"]}, ["c0", "c1"], "1s", weight_overrides=in_file)
    daemon = start_allocator(config)

    def weight(*arguments):
        result = invoke("weight", *arguments, f"--allocator={daemon.grpc_address}")
        assert result.exit_code == 0
        return " ".join(result.stdout.split())

    same = "the override with the same patterns"
    assert f"It replaces {same}: weight 7." in weight("job=app", "--set=100")
    assert same not in weight("job=app", "--set=100")
    assert same not in weight("job=other", "--set=5")
    assert f"would replace {same}: weight 100." in weight("job=app", "--dedicated", "--dry-run")
    assert f"{same}: weight 100. For both, give --set with" in weight("job=app", "--dedicated")


@pytest.mark.parametrize("name", COMMANDS)
def test_an_absent_daemon_is_one_line_and_a_failure(name):
    absent = f"127.0.0.1:{free_port()}"
    needed = ["x" for parameter in COMMANDS[name].params if parameter.required]
    variables = {"STEELYARD_ALLOCATOR": absent, "STEELYARD_METRICSD": absent}
    if name == "collector-config":  # it asks over HTTP, as a collector does
        needed = ["--format=otel", "--collector=x", f"--allocator-url=http://{absent}"]
    result = invoke(name, *needed, **variables)
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(
        rf"error: no answer from .* at \S*{absent}: [Cc]onnection refused(; .*)?\n", result.stderr
    )


def test_an_http_port_is_named_as_such(cli, metricsd):
    assert "that is an HTTP port" in cli("status", "--metricsd", metricsd.url.split("//")[1])
