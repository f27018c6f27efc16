"""The pages on the largest inputs, on bad requests, and while a daemon cannot answer."""

import html
import json
import re
import socket

import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from grpc import StatusCode

from allocator.api import pages
from allocator.errors import CallError
from lab import stack
from lab.exporters import Exporter
from lab.processes import wait_until
from tests.metricsd.builders import datasource, pipeline, step

MOST_BYTES = 512 * 1024
HUGE = '"' * 20_000  # each takes five bytes in HTML


def name(kind, n):
    """Long, and costly to escape, yet short enough to be in a link."""
    return f"{kind}-{n:04}" + '"' * 200


@pytest.fixture(scope="module")
def allocator(module_servers):
    folder = module_servers.folder
    crowded = {f"{n}{HUGE[:500]}": HUGE[:500] for n in range(1000)}
    groups = [
        {"targets": [f"small-{n}" for n in range(100_000)]},
        {"targets": [f"huge-{n}{HUGE}" for n in range(60)], "labels": {"pod": HUGE}},
        {"targets": [f"unwanted-{n}{HUGE}" for n in range(60)]},
        {"targets": ["crowded", "unwanted-crowded"], "labels": crowded},
    ]
    (folder / "targets.json").write_text(json.dumps(groups))
    for n in range(1000):
        (folder / f"broken-{n}.json").write_text("[")
    config = stack.allocator_config({}, [name("collector", n) for n in range(2000)], "1m")
    rule = {
        "source_labels": ["__address__"],
        "regex": f"unwanted.*|{HUGE[:2000]}",
        "action": "drop",
    }
    config["config"]["scrape_configs"] = [
        {
            "job_name": name("job", 0),
            "file_sd_configs": [{"files": ["targets.json"]}],
            "relabel_configs": [rule],
        },
        {"job_name": name("job", 1), "file_sd_configs": [{"files": ["broken-*.json"]}]},
        *({"job_name": name("job", n)} for n in range(2, 1001)),
    ]
    daemon = module_servers.start_allocator(config, ready=False)
    wait_until(lambda: "100,061" in daemon.get("/").text, "the placement", timeout=300, pause=1)
    return daemon


@pytest.fixture(scope="module")
def metricsd(module_servers):
    hosts = [*(f"host-{n}" for n in range(9_940)), *(f"{n}{HUGE}" for n in range(60))]
    text = "".join(f"x{{host={json.dumps(host)}}} {n}\n" for n, host in enumerate(hosts))
    mapping = {"label": "host"}
    resources = [
        datasource("x"),
        datasource("huge", "x >= 9940"),
        pipeline(
            filters=[step("huge", mapping=mapping)],
            weighers=[step("x", id=f"w{n}", mapping=mapping) for n in range(10)],
        ),
        *(
            pipeline(name("p", n), weighers=[step("huge", mapping={"label": "no"})])
            for n in range(300)
        ),
    ]
    targets = [{"targets": [module_servers.start(Exporter(text)).address]}]
    job = {"job_name": "x", "scrape_interval": "3s", "static_configs": targets}
    prometheus = module_servers.start_prometheus({"scrape_configs": [job]})
    wait_until(lambda: prometheus.query("up == 1"), "the first scrape")
    daemon = module_servers.start_metricsd(resources, prometheus.url, ready=False)
    wait_until(lambda: daemon.answers("/readyz"), "301 pipelines", timeout=300, pause=0.5)
    return daemon


def fetch(daemon, path, **query):
    """Gets a page, and tries again for as long as the daemon answers that it is busy."""
    reply = wait_until(
        lambda: [r] if (r := daemon.get(path, **query)).status_code != 503 else None, "an answer"
    )
    return reply[0]


def words(reply):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", reply.text)).split())


@pytest.mark.parametrize(
    ("path", "query", "shows"),
    [
        ("/", {}, "1 to 50 of 2,000"),
        ("/", {"page": "999"}, "1,951 to 2,000 of 2,000"),
        ("/ui/problems", {}, "1 to 50 of 1,002"),
        ("/ui/collector", {"name": name("collector", 7)}, "Heaviest targets"),
        ("/ui/jobs", {}, "1,001 jobs"),
        ("/ui/jobs", {"search": "job-099"}, "10 jobs"),
        ("/ui/job", {"name": name("job", 0)}, "Discovered100,122 Dropped61"),
        ("/ui/job", {"name": name("job", 1)}, "991 more problems"),
        ("/ui/targets", {"job": "job-0007"}, "the nearest of 1,001"),
        ("/ui/collector", {"name": "collector"}, "the nearest of 2,000"),
        ("/ui/targets", {}, "100,061 targets"),
        ("/ui/targets", {"search": '""""'}, "Dropped targets that match"),
        ("/ui/dropped", {}, "unwanted-0"),
        ("/ui/target", {"job": name("job", 0), "name": "crowded"}, "first 100 of 1,002"),
        ("/ui/target", {"job": name("job", 0), "name": "unwanted-crowded"}, "relabel_configs[0]"),
    ],
)
def test_the_allocators_pages_are_bounded(allocator, path, query, shows):
    reply = fetch(allocator, path, **query)
    assert shows in words(reply)
    assert len(reply.content) < MOST_BYTES


@pytest.mark.parametrize(
    ("path", "query", "shows"),
    [
        ("/", {}, "290 more problems"),
        ("/ui/problems", {}, "1 to 50 of 300"),
        ("/ui/pipeline", {"name": "p"}, "10,000 hosts"),
        ("/ui/pipeline", {"name": "p", "only": "excluded"}, "60 hosts"),
        ("/ui/pipeline", {"name": "p", "search": "host-993"}, "11 hosts"),
        ("/ui/rank", {"pipeline": "p", "hosts": " ".join(map(str, range(200)))}, "#200"),
        ("/ui/datasource", {"name": "huge"}, "1 to 50 of 301"),
    ],
)
def test_metricsds_pages_are_bounded(metricsd, path, query, shows):
    reply = fetch(metricsd, path, **query)
    assert shows in words(reply)
    assert len(reply.content) < MOST_BYTES


@pytest.mark.parametrize(
    ("daemon", "address", "status", "says"),
    [
        ("allocator", "/ui/nope", 404, "no page at this address"),
        ("allocator", "/debug/no/such", 404, "no page at this address"),
        ("allocator", "/debug", 200, "Imbalance"),
        ("metricsd", "/ui/nope", 404, "no page at this address"),
        ("allocator", "/ui/job", 400, "needs the parameter 'name'"),
        ("allocator", "/ui/job?name=<b>", 404, "No job is named “<b>”"),
        ("allocator", "/ui/collector?name=%00", 404, "No collector is named"),
        ("allocator", "/ui/targets?only=lost", 400, "must be one of unscraped, failing"),
        ("allocator", "/ui/targets?after=x", 400, "page_token"),
        ("allocator", "/ui/dropped?search=%ff", 200, "No dropped target matches"),
        ("allocator", "/ui/moves?page=-1", 200, "No recent moves"),
        ("metricsd", "/ui/datasource?name=hug", 404, "did you mean 'huge'?"),
        (
            "metricsd",
            f"/ui/rank?pipeline=p&hosts={','.join(map(str, range(201)))}",
            400,
            "at most 200",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_address_gets_a_page_that_says_why(request, daemon, address, status, says):
    reply = fetch(request.getfixturevalue(daemon), address)
    assert (reply.status_code, says in words(reply)) == (status, True)


@pytest.mark.parametrize("daemon", ["allocator", "metricsd"])
def test_pages_are_read_only_and_allow_no_script(request, daemon):
    server = request.getfixturevalue(daemon)
    policy = server.get("/ui/problems").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert "unsafe" not in policy
    with requests.Session() as session:
        session.trust_env = False
        assert session.post(server.url).status_code == 405


def test_before_the_first_placement_a_page_says_so(start, start_allocator):
    silent = start(socket.create_server(("127.0.0.1", 0)))
    config = stack.allocator_config({"app": []}, ["c0"], "1m")
    old = f"--adopt-from=http://127.0.0.1:{silent.getsockname()[1]}"
    reply = start_allocator(config, old, ready=False).get("/")
    assert (reply.status_code, reply.headers["Refresh"]) == (503, "3")
    assert "first placement" in words(reply)


def test_a_collector_that_never_polls_is_a_problem_though_no_other_polls(allocator):
    assert "and 1,997 more have not polled since" in words(fetch(allocator, "/"))


async def test_a_call_that_fails_is_explained():
    class Failing:
        async def unary(self, _method, _request):
            raise CallError(StatusCode.UNAVAILABLE, "the <leader> is away")

    app = web.Application()
    app.add_routes(pages.routes(Failing()))
    async with TestClient(TestServer(app)) as client:
        reply = await client.get("/")
        assert (reply.status, "the &lt;leader&gt; is away" in await reply.text()) == (503, True)
