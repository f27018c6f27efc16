"""Which calls the pages make, and what they do when one fails."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from allocator.api.pages.views import Views
from allocator.errors import CallError
from steelyard.daemon.pages.site import PageError
from steelyard.v1 import allocator_pb2 as pb


class Proxy:
    """Has one collector, which reports. `failures` are status codes, by the name of the call."""

    def __init__(self, targets=1, **failures):
        self.calls, self._targets, self._failures = Counter(), targets, failures

    async def unary(self, method, request):
        name = method.__name__
        self.calls[name] += 1
        if getattr(request, "condition", None):
            name = "failing"
        if name in self._failures:
            raise CallError(self._failures[name], "it failed")
        if name == "ListCollectors":
            collector = {"name": "c0", "capacity": 1, "reports": {"matched": 1}}
            return pb.ListCollectorsResponse(collectors=[collector], targets=self._targets)
        return getattr(pb, f"{method.__name__}Response")()


async def test_a_failed_call_is_not_taken_for_a_collector_that_sends_no_reports():
    with pytest.raises(PageError) as raised:
        await Views(Proxy(failing=StatusCode.UNAVAILABLE)).collector({"name": "c0"})
    assert raised.value.status == 503


async def test_the_overview_leaves_out_only_what_is_off_or_too_new_for_the_leader():
    proxy = Proxy(GetTimeline=StatusCode.UNIMPLEMENTED, GetSizing=StatusCode.FAILED_PRECONDITION)
    context = (await Views(proxy).overview({})).context
    assert context["plots"] is context["sizing"] is None
    with pytest.raises(PageError):
        await Views(Proxy(GetSizing=StatusCode.UNKNOWN)).overview({})


@pytest.mark.parametrize(("targets", "passes"), [(100, 3), (1_000_000, 1)])
async def test_overviews_of_many_targets_share_one_pass_for_a_while(monkeypatch, targets, passes):
    clock, proxy = SimpleNamespace(now=lambda: 100), Proxy(targets)
    monkeypatch.setattr("allocator.api.pages.views.clock", clock)
    views = Views(proxy)
    await asyncio.gather(*(views.overview({}) for _ in range(3)))
    assert proxy.calls["ListCollectors"] == proxy.calls["ListJobs"] == passes
    clock.now = lambda: 110
    await views.overview({})
    assert proxy.calls["ListCollectors"] == passes + 1
