import time
from types import SimpleNamespace

from metricsd.api.pages import problems
from metricsd.pipelines.usage import Usage
from steelyard.cli import metricsd_problems
from steelyard.v1 import metricsd_pb2 as pb


def test_the_warning_ages_out_and_the_count_stays():
    usage = Usage()
    ranking = SimpleNamespace(
        hosts=["typo"], unknown_hosts=["typo"], rejected={}, skipped_steps=(), skipped_filters=[]
    )
    usage.count_call(ranking, time.monotonic(), stale=False)

    def warned_after(minutes):
        pipeline = pb.PipelineStatus(
            version=1,
            unknown_candidates=usage.unknown_candidates,
            unknown_examples=usage.unknown_examples(time.monotonic() + 60 * minutes),
        )
        printed = "".join(metricsd_problems.find(pb.GetStatusResponse(pipelines=[pipeline])))
        on_page = bool(list(problems.of_pipeline(pipeline, [])))
        return on_page, "no step knew" in printed

    assert warned_after(14) == (True, True)
    assert warned_after(16) == (False, False)
    assert usage.unknown_candidates == 1
