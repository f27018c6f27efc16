import time
from types import SimpleNamespace

from metricsd.api.pages import problems
from metricsd.pipelines.state import Usage
from steelyard import terminal
from steelyard.cli import metricsd_views
from steelyard.v1 import metricsd_pb2 as pb


def test_the_warning_ages_out_and_the_count_stays(capsys):
    usage = Usage()
    ranking = SimpleNamespace(
        hosts=["typo"], unknown_hosts=["typo"], rejected={}, skipped_steps=(), skipped_filters=[]
    )
    usage.count(ranking, stale=False)

    def warned_after(minutes):
        pipeline = pb.PipelineStatus(
            version=1,
            unknown_candidates=usage.unknown_candidates,
            unknown_examples=usage.unknown_examples(time.monotonic() + 60 * minutes),
        )
        terminal.console().print(metricsd_views.status(pb.GetStatusResponse(pipelines=[pipeline])))
        on_page = bool(list(problems.of_pipeline(pipeline, [])))
        return on_page, "no step knew" in capsys.readouterr().out

    assert warned_after(14) == (True, True)
    assert warned_after(16) == (False, False)
    assert usage.unknown_candidates == 1
