"""The queue between a ranking and the disk."""

import asyncio
import threading

from metricsd import limits
from metricsd.records.archive import Archive
from metricsd.records.recorder import Recorder
from metricsd.records.store import Retention
from steelyard import _records
from steelyard.v1 import metricsd_pb2 as pb

ROOMY = Retention(max_age=3600, max_bytes=2**30)


def record(id, size=0):
    made = _records.begin("p", "rank", {}, id=id)
    made.note = "x" * size
    return made


async def ids(recorder):
    return [each.id for each in (await recorder.search(pb.ListDecisionsRequest())).records]


async def test_a_stalled_disk_costs_records_and_not_time_or_memory(monkeypatch):
    stalled, resumed, add = threading.Event(), threading.Event(), Archive.add

    def slow_add(*arguments):
        stalled.set()
        resumed.wait(60)
        add(*arguments)

    monkeypatch.setattr(Archive, "add", slow_add)
    recorder = Recorder(None, ROOMY)
    running = asyncio.create_task(recorder.run())
    await asyncio.to_thread(stalled.wait, 60)
    for n in range(20):
        recorder.add(record(str(n), size=1_000_000))
    assert recorder.dropped == {"backlog": 3}
    assert "not keeping up" in recorder.problems[0]
    resumed.set()
    assert (await ids(recorder))[0] == "16"
    running.cancel()
    await asyncio.wait([running])


async def test_waiting_records_are_written_at_the_end(tmp_path):
    recorder = Recorder(tmp_path, ROOMY)
    running = asyncio.create_task(recorder.run())
    assert await ids(recorder) == []
    recorder.add(record("last"))
    recorder.add(record("huge", size=limits.RECORD_BYTES))
    running.cancel()
    await asyncio.wait([running])
    archive = Archive(tmp_path, ROOMY)
    assert [each.id for each in archive.search(pb.ListDecisionsRequest()).records] == ["last"]
    archive.close()
    assert recorder.dropped == {"size": 1}


async def test_when_it_is_off_a_search_says_so(tmp_path):
    recorder = Recorder(tmp_path, ROOMY._replace(max_age=0))
    recorder.add(record("vm"))
    await recorder.run()
    reply = await recorder.search(pb.ListDecisionsRequest())
    assert not reply.records
    assert "--decisions-max-age is 0" in reply.problems[0]
    assert list(tmp_path.iterdir()) == []
