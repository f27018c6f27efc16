"""What recording adds to Rank, and how a search by id grows with the number of records."""

import contextlib
import random
import tempfile
import time
import uuid
from pathlib import Path
from statistics import mean, median

from benchmarks import skipping
from benchmarks.rank import CALLS_PER_ROUND, HOSTS, ROUNDS, Case
from benchmarks.scored_hosts import PIPELINE, host_names, metricsd_for
from metricsd.records.archive import FILE_NAME, Archive
from metricsd.records.store import Retention, Row
from steelyard import terminal
from steelyard.connection import Endpoint
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

RECORDING_GOAL = 1.15
SEARCH_GOAL = 2
FEW, MANY = 10_000, 1_000_000
SEARCHES = 2000
_BATCH = 10_000
_ATTRIBUTES = {"flavor": "m1.large", "vcpus": "4", "memory_mb": "8192", "operation": "create"}


def main() -> bool:
    skipping.require_prometheus()
    with tempfile.TemporaryDirectory() as folder:
        sample, is_cheap = _recording(Path(folder))
        return _searching(Path(folder), sample) and is_cheap


def _recording(folder: Path) -> tuple[pb.DecisionRecord, bool]:
    print(f"\nRank on {HOSTS:,} hosts, with and without a record")
    hosts, chance = host_names(HOSTS), random.Random(0)
    settings = {
        "not recorded": "--decisions-max-age=0",
        "in memory": "--decisions-max-age=1h",
        "with --state-dir": f"--state-dir={folder / 'daemon'}",
    }
    with contextlib.ExitStack() as stack:
        cases = []
        for name, flag in settings.items():
            metricsd = stack.enter_context(metricsd_for(hosts, flags=[flag]))
            channel = stack.enter_context(Endpoint(metricsd.grpc_address).channel())
            cases.append(Case(name, metricsd, channel, reserve_id="vm", attributes=_ATTRIBUTES))
        for _ in range(2 * ROUNDS):
            requests = [chance.sample(hosts, HOSTS) for _ in range(CALLS_PER_ROUND)]
            for each in chance.sample(cases, len(cases)):
                each.run_round(requests)
        latest = pb.ListDecisionsRequest(pipeline=PIPELINE, limit=1)
        [sample] = MetricsServiceStub(channel).ListDecisions(latest, timeout=30).records
        # The whole run's CPU, since records are written between the rounds too.
        cpu = [each.cpu_so_far() / len(each.waits) for each in cases]
    waits = [median(each.waits) for each in cases]
    columns = "Median ms", "Ratio", "Server's CPU, ms", "CPU ratio"
    table = terminal.table("Records", *columns, numeric=columns)
    for case, wait, used in zip(cases, waits, cpu, strict=True):
        figures = wait * 1e3, wait / waits[0], used * 1e3, used / cpu[0]
        table.add_row(case.name, *(f"{figure:.2f}" for figure in figures))
    size = f"A record has {sample.refused} refusals, and takes {sample.ByteSize():,} bytes."
    goal = f"The goal is a call that takes {RECORDING_GOAL} times as long at most."
    terminal.console().print(table, size, goal, sep="\n")
    return sample, max(waits) <= RECORDING_GOAL * waits[0]


def _searching(folder: Path, sample: pb.DecisionRecord) -> bool:
    print(f"\nA search by id, among {FEW:,} records and among {MANY:,}")
    del sample.rejected[3:]  # So that a million fit in about a gigabyte.
    chance = random.Random(0)
    with contextlib.ExitStack() as stack:
        filled = {}
        for count in FEW, MANY:
            archive = Archive(folder / str(count), Retention(max_age=86_400, max_bytes=2**40))
            stack.callback(archive.close)
            filled[count] = archive, _fill(archive, sample, count, chance)
        seconds: dict[int, list[float]] = {count: [] for count in filled}
        for _ in range(SEARCHES):
            for count, (archive, ids) in filled.items():
                wanted = pb.ListDecisionsRequest(id=chance.choice(ids))
                began = time.perf_counter()
                [found] = archive.search(wanted).records
                seconds[count].append(time.perf_counter() - began)
                assert found.id == wanted.id
    table = terminal.table("Records", "File, MB", "Median µs", "Mean µs", "Ratio")
    for count, each in seconds.items():
        size = (folder / str(count) / FILE_NAME).stat().st_size / 1e6
        times = f"{median(each) * 1e6:.0f}", f"{mean(each) * 1e6:.0f}"
        table.add_row(
            f"{count:,}", f"{size:,.0f}", *times, f"{median(each) / median(seconds[FEW]):.2f}"
        )
    terminal.console().print(table, f"The goal is a ratio of {SEARCH_GOAL} at most.", sep="\n")
    return median(seconds[MANY]) <= SEARCH_GOAL * median(seconds[FEW])


def _fill(
    archive: Archive, sample: pb.DecisionRecord, count: int, chance: random.Random
) -> list[str]:
    ids = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(count)]
    for start in range(0, count, _BATCH):
        rows = []
        for each in ids[start : start + _BATCH]:
            sample.id = each
            sample.time.GetCurrentTime()
            rows.append(Row.of(sample))
        archive.add(rows, time.time())
    return ids
