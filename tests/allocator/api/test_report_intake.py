import contextlib

import pytest

from allocator.api.report_intake import MAX_BYTES_IN_FLIGHT, MAX_IN_FLIGHT, ReportIntake
from allocator.reports import replies
from allocator.reports.refusals import Refusal


def test_requests_in_flight_are_bounded_and_the_refusal_is_retryable():
    intake = ReportIntake(None, None)
    for _ in range(2):  # the second time shows that every place was given back
        with contextlib.ExitStack() as waiting:
            for _ in range(MAX_IN_FLIGHT):
                waiting.enter_context(intake.admitted())
            with pytest.raises(Refusal, match="256 reports") as caught:
                waiting.enter_context(intake.admitted())
    for reply in replies.otlp(caught.value, ""), replies.remote_write(caught.value):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "2")


def test_bytes_in_flight_are_bounded():
    intake = ReportIntake(None, None)
    for _ in range(2):
        with intake.admitted() as first, intake.admitted() as second:
            first(MAX_BYTES_IN_FLIGHT - 1)
            second(1)
            with pytest.raises(Refusal, match="32 MiB"):
                second(1)
