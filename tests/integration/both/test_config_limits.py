"""Files at and past each limit, and files made to run away, under caps on memory and time."""

import asyncio
import os

import grpc
import pytest

from allocator.api.service import MAX_STREAMS
from allocator.discovery.groups import MAX_BYTES
from steelyard.connection import Endpoint
from steelyard.daemon.documents import MAX_FILE_BYTES, MAX_PROBLEMS
from steelyard.daemon.serving import MAX_REQUEST_BYTES
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from tests.metricsd.builders import datasource, pipeline, step, write
from tests.support.caps import cap, require_caps, run_capped


def bomb(leaf, levels):
    copies = (", ".join([f"*a{n}"] * 10) for n in range(levels))
    return f"a0: &a0 {leaf}\n" + "".join(f"a{n}: &a{n} [{c}]\n" for n, c in enumerate(copies, 1))


def with_job(keys="", settings="collectors: [{name: c}]"):
    return f"steelyard: {{{settings}}}\nconfig:\n  scrape_configs:\n  - {{job_name: j, {keys}}}\n"


@pytest.fixture
def allocator(tmp_path):
    def allocator(text, flag="--check", **settings):
        (tmp_path / "c.yaml").write_text(text)
        return run_capped("allocator", tmp_path / "c.yaml", flag, **settings)

    return allocator


def test_alias_bombs_in_metricsds_files(tmp_path):
    (tmp_path / "many.yaml").write_text(bomb("x", 12))
    (tmp_path / "long.yaml").write_text(bomb("x" * 100_000, 5))
    status, printed = run_capped("metricsd", tmp_path, "--check")
    assert status == 2
    assert "many.yaml:8: a7[0]: the file expands to over 2,000,000 values" in printed
    assert "long.yaml:4: a3[2]: the file expands to over 32,000,000 characters" in printed


def test_an_alias_bomb_in_the_allocators_file_or_variable(allocator):
    in_file = allocator(bomb("x" * 100_000, 5) + with_job("unknown: *a5"))
    in_variable = allocator(with_job(), env=os.environ | {"STEELYARD_SETTINGS": bomb("x", 12)})
    assert (in_file[0], in_variable[0]) == (2, 2)
    assert "c.yaml:4: a3[2]: the file expands to over" in in_file[1]
    assert "STEELYARD_SETTINGS:8: a7[0]: the file expands to over" in in_variable[1]


def test_a_target_file_past_a_limit_fails_alone(allocator, tmp_path):
    (tmp_path / "t-bomb.yaml").write_text(bomb("x", 12))
    (tmp_path / "t-deep.json").write_text("[" * 100_000)
    (tmp_path / "t-full.yaml").write_text("- targets: [a]\n#".ljust(MAX_FILE_BYTES))
    (tmp_path / "t-over.yaml").write_text("- targets: [b]\n#".ljust(MAX_FILE_BYTES + 1))
    with (tmp_path / "t-over.json").open("wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    status, printed = allocator(
        with_job("file_sd_configs: [{files: [t-*.yaml, t-*.json]}]"), "--once"
    )
    words = " ".join(printed.split())
    assert status == 1
    assert "t-bomb.yaml: line 8: a7[0]: the file expands to over" in words
    assert "t-deep.json: nested too deeply" in words
    assert "t-over.yaml: larger than the limit of 16 MiB" in words
    assert "t-over.json: larger than the limit of 1 GiB" in words
    assert "t-full.yaml" not in words


def test_a_flood_of_errors_or_warnings_is_cut_short(allocator):
    keys = ", ".join(f"key{n}: 1" for n in range(300))
    status, printed = allocator(
        with_job(settings=f"collectors: [&c {{name: c, {keys}}}{', *c' * 300}]")
    )
    assert (status, printed.count("unknown key")) == (2, MAX_PROBLEMS)
    assert "more errors follow" in printed
    _, printed = allocator(with_job(settings=f"collectors: [&c {{{keys}}}{', *c' * 999}]"))
    assert "301,000 errors, which is too many to list" in printed
    rules = f"relabel_configs: [&r {{action: drop, {keys}}}{', *r' * 300}]"
    status, printed = allocator(with_job(rules))
    assert (status, printed.count("unknown key")) == (0, MAX_PROBLEMS)


def test_collectors_and_weights(allocator):
    def settings(collectors, weight):
        listed = ", ".join(f"{{name: c{n}}}" for n in range(collectors))
        override = f"{{match: {{job: j}}, weight: {weight}}}"
        return with_job(settings=f"collectors: [{listed}], weight_overrides: [{override}]")

    assert allocator(settings(10_000, 10**12))[0] == 0
    status, printed = allocator(settings(10_001, 10**12 + 1))
    assert status == 2
    assert "at most 10000 items" in printed
    assert "weight: should be less than or equal to 1000000000000" in printed


def test_a_pathological_regex_runs_in_linear_time(allocator):
    job = with_job(
        f"static_configs: [{{targets: [t], labels: {{long: {'a' * 100_000}}}}}], "
        "relabel_configs: [{source_labels: [long], regex: (a+)+b, action: drop}]"
    )
    overrides = "weight_overrides: [{match: {long: (a|aa)+b}, weight: 5}], collectors"
    assert allocator(job.replace("collectors", overrides), "--once")[0] == 0


HUGE = "((a{100}){100}){100}"


def test_a_regex_too_large_to_compile_is_refused_by_the_allocator(allocator):
    job = with_job(f"relabel_configs: [{{regex: '{HUGE}', action: drop}}]")
    overrides = f"weight_overrides: [{{match: {{job: '{HUGE}'}}, weight: 5}}], collectors"
    status, printed = allocator(job.replace("collectors", overrides))
    assert (status, printed.count("invalid regex")) == (2, 2)


def test_groups_in_a_regex(allocator):
    rules = ", ".join(f"{{regex: '{'(a?)' * groups}', action: drop}}" for groups in (100, 101))
    [error] = allocator(with_job(f"relabel_configs: [{rules}]"))[1].splitlines()
    assert "relabel_configs[1].regex: invalid regex: over the limit of 100 capturing" in error


def test_metricsds_queries_transforms_and_weights(tmp_path):
    def check(extra, regex):
        queries = [
            "x #".ljust(65_536 + extra),
            "abs(" * (256 + extra) + "x" + ")" * (256 + extra),
            "x+" * (256 + extra) + "x",
            f'x{{a=~"{regex}"}}',
            '"' + '\\"' * 32_000 + '"' * (1 - extra),
        ]
        transforms = [
            "x" * (4096 + extra),
            "{{ .a" + " | lower" * (64 + extra) + " }}",
            f"{{{{ regexFind `{regex}` .a }}}}",
        ]
        weighers = [step("d0", id=n, mapping={"transform": t}) for n, t in enumerate(transforms)]
        config = write(
            tmp_path / "c.yaml",
            *(datasource(f"d{n}", query) for n, query in enumerate(queries)),
            pipeline("deep", filters=[step("d1"), step("d2")]),
            pipeline(weighers=[*weighers, step("d0", weight=10**15 + extra)]),
        )
        return run_capped("metricsd", config, "--check")

    assert check(0, "(a+)+b")[0] == 0
    status, printed = check(1, HUGE)
    causes = ["65,536 characters", *["256 operators"] * 2, "invalid regex", "not valid PromQL"]
    causes += ["4096 characters", "64 calls", "invalid regex", "less than or equal"]
    assert status == 2
    for cause, line in zip(causes, printed.splitlines(), strict=True):
        assert cause in line


async def test_the_allocators_calls(tmp_path, start_allocator):
    require_caps()
    (tmp_path / "c.yaml").write_text(with_job(f"static_configs: [{{targets: [{'a' * 100_000}]}}]"))
    daemon = start_allocator(tmp_path / "c.yaml", ready=False)
    cap(daemon.child.pid)
    daemon.wait_ready()
    async with Endpoint(daemon.grpc_address).async_channel() as channel:
        stub = AllocatorServiceStub(channel)

        def override(regex):
            rule = pb.WeightOverride(match={"instance": regex}, weight=2)
            return stub.SetWeightOverride(pb.SetWeightOverrideRequest(override=rule), timeout=60)

        assert (await override("(a+)+b")).matched_targets == 0
        assert (await override("(a+)+")).matched_targets == 1
        with pytest.raises(grpc.RpcError, match="invalid regex"):
            await override(HUGE)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            await override("a" * MAX_REQUEST_BYTES)

        request = pb.WatchAssignmentsRequest()
        calls = [stub.WatchAssignments(request) for _ in range(MAX_STREAMS + 1)]
        firsts = await asyncio.gather(*(call.read() for call in calls), return_exceptions=True)
    refusals = [first.code() for first in firsts if isinstance(first, grpc.RpcError)]
    assert refusals == [grpc.StatusCode.RESOURCE_EXHAUSTED]
