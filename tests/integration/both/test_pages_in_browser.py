"""Both daemons' pages in Chromium, on a stack with one of each common mistake.

The browser reaches them only through a proxy that adds a path prefix, as an ingress would.
"""

import http.server
import json
import threading
from types import SimpleNamespace
from urllib.parse import quote_plus, urlsplit

import pytest
import requests
from playwright.sync_api import expect
from requests.adapters import HTTPAdapter, Retry

from allocator.targets.target import WEIGHT_ANNOTATION
from lab import stack
from lab.exporters import Exporter
from lab.processes import free_port, wait_until
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from tests.metricsd.builders import datasource, pipeline, resource, step
from tests.support.browser import follow, problem, rows

MARKUP = "</title></textarea>'\"><img src=x> & {{7*7}}"
JOB, COLLECTOR, HOST, VALUE = (f"{kind}{MARKUP}" for kind in ("job", "collector", "host", "value"))
LONG = "unbroken" * 40
SECRET = "hunter2"
IDLE = {"node-1": 0.9, "node-2": 0.5, "node-3": 0.7, HOST: 0.1, LONG: 0.2}


class PrefixingProxy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        _, prefix, name, rest = [*self.path.split("/", 3), "", ""][:4]
        if prefix != "behind" or name not in self.server.daemons:
            return self.send_error(404)
        url = f"{self.server.daemons[name].url}/{rest}"
        with requests.Session() as session:
            session.trust_env = False
            # On a busy machine, a daemon may answer 503 with Retry-After.
            retry = Retry(10, redirect=False, allowed_methods=None)
            session.mount(url, HTTPAdapter(max_retries=retry))
            form = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = session.request(self.command, url, data=form, allow_redirects=False)
        self.send_response(reply.status_code)
        for header in reply.headers.items():
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(reply.content)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def host_metrics():
    idle = "".join(f"idle{{host={json.dumps(host)}}} {value}\n" for host, value in IDLE.items())
    return idle + 'irq{host="node-3"} 0.012\n'


def metricsd_resources():
    by_host = {"label": "host"}
    return [
        *stack.example_resources("target-load.yaml"),
        datasource("idle", "idle", interval="1s", maxAge="1m", headers={"X-Key": SECRET}),
        datasource("irq", "irq > 0.005", interval="1s", maxAge="1m"),
        datasource("power", url=f"http://127.0.0.1:{free_port()}", headers={"X-Key": SECRET}),
        resource("Knowledge", "names", datasource="idle", **{"from": "host", "to": "host"}),
        pipeline(
            "nova",
            filters=[step("irq", mapping=by_host)],
            weighers=[step("idle", id=VALUE, weight=2, mapping=by_host)],
            placementPenalty={"amount": 1.5, "window": "1h"},
        ),
        pipeline("mislabelled", weighers=[step("idle", mapping={"label": "hostname"})]),
        pipeline("collapsed", weighers=[step("idle", mapping={"label": "job"})]),
        pipeline(f"green{MARKUP}", weighers=[step("power")]),
    ]


def allocator_config(exporter, discovery, metricsd):
    """Only the job `nodes` is ever scraped."""
    link = {"address": metricsd.grpc_address, "load_pipeline": "target-load"}
    names = ["c0", "never-started", COLLECTOR]
    config = stack.allocator_config({"nodes": [exporter.address]}, names, "1s", metricsd=link)
    config["steelyard"] |= {"lost_after": "1h", "rebalance": {"enabled": False}}
    groups = [
        {"targets": [f"app-{n}:80" for n in range(60)]},
        {"targets": ["greedy:80"], "labels": {WEIGHT_ANNOTATION: "500", "note": VALUE}},
        {"targets": [f"{LONG}:80"], "labels": {LONG: LONG}},
        {"targets": ["canary:80"], "labels": {"env": "test", "note": VALUE}},
    ]
    config["config"]["scrape_configs"] += [
        {
            "job_name": JOB,
            "static_configs": groups,
            "relabel_configs": [{"source_labels": ["env"], "regex": "test", "action": "drop"}],
            "basic_auth": {"username": "me", "password": SECRET},
            "params": {"api_token": [SECRET]},
        },
        *(
            {"job_name": name, "http_sd_configs": [{"url": f"http://me:{SECRET}@{at}?k={SECRET}"}]}
            for name, at in [("listed", discovery.address), ("cut-off", f"127.0.0.1:{free_port()}")]
        ),
    ]
    return config | {"allow_insecure_auth_secrets": True}


@pytest.fixture(scope="module")
def running(browser, module_servers):
    start = module_servers.start
    exporter = start(Exporter(host_metrics()))
    discovery = start(Exporter('[{"targets": ["from-http:80"]}]', "application/json"))
    central = module_servers.start_prometheus({}, stack.RECEIVER_FLAG)
    metricsd = module_servers.start_metricsd(metricsd_resources(), central.url)
    config = allocator_config(exporter, discovery, metricsd)
    allocator = module_servers.start_allocator(config)
    for name in "never-started", COLLECTOR:  # so that c0 gets the one real target
        drain(allocator, name)
    scraping = stack.collector_config("c0", allocator.url, ["nodes"], central, "1s")
    module_servers.start_prometheus(scraping)
    for name in "never-started", COLLECTOR:
        undrain(allocator, name)
    allocator.get("/jobs/nodes/targets", collector_id=COLLECTOR)
    wait_until(lambda: allocator.metric("steelyard_allocator_measured_ratio"), "a load")
    wait_until(lambda: all(s.series or s.error for s in metricsd.status().datasources), "data")

    proxy = start(http.server.ThreadingHTTPServer(("127.0.0.1", 0), PrefixingProxy))
    proxy.daemons = {"allocator": allocator, "metricsd": metricsd}
    threading.Thread(target=proxy.serve_forever, args=(0.1,), daemon=True).start()
    module_servers.callback(proxy.shutdown)
    base = f"http://127.0.0.1:{proxy.server_port}/behind/"
    return SimpleNamespace(base=base, exporter=exporter, **proxy.daemons)


def drain(allocator, name):
    with Endpoint(allocator.grpc_address).channel() as channel:
        next(AllocatorServiceStub(channel).DrainCollector(pb.DrainCollectorRequest(name=name)))


def undrain(allocator, name):
    with Endpoint(allocator.grpc_address).channel() as channel:
        AllocatorServiceStub(channel).UndrainCollector(pb.UndrainCollectorRequest(name=name))


@pytest.fixture(scope="module")
def phone(browser, running):
    """A phone-sized tab, and a list of its console messages and requests for anything but pages."""
    surprises = []

    def check(request):
        is_page = request.is_navigation_request() or request.url == f"{running.base}allocator/"
        if not (is_page and request.url.startswith(running.base)):
            surprises.append(request.url)

    tab = browser.new_page(base_url=running.base, viewport={"width": 375, "height": 700})
    tab.on("request", check)
    tab.on("console", lambda message: surprises.append(message.text))
    return tab, surprises


@pytest.fixture
def page(phone):
    tab, surprises = phone
    surprises.clear()
    yield tab
    assert surprises == []


@pytest.mark.parametrize(
    ("daemon", "views"),
    [
        ("allocator", {"collector", "jobs", "job", "targets", "dropped", "target", "moves"}),
        ("metricsd", {"pipeline", "datasource", "problems", "decisions"}),
    ],
)
def test_every_link_leads_to_a_page_that_fits_a_phone_and_is_only_text(
    page, running, daemon, views
):
    root = f"{running.base}{daemon}/"
    waiting, seen = [root], set()
    while waiting:
        url = waiting.pop()
        assert page.goto(url).status == 200, url
        found = page.evaluate(
            """() => ({
                links: [...document.links].map(link => link.href),
                foreign: document.querySelectorAll("img, script").length,
                right: Math.max(...[...document.querySelectorAll("body, body *")]
                    .map(each => each.getBoundingClientRect().right)),
                width: document.documentElement.scrollWidth,
                html: document.documentElement.outerHTML,
            })"""
        )
        own_scripts = int(url == f"{running.base}allocator/")  # the one that refreshes it
        assert (found["foreign"], found["width"], found["right"]) == (own_scripts, 375, 375), url
        assert SECRET not in found["html"], url
        for link in found["links"]:
            assert link.startswith(root)
            # Of the many targets that are alike, one will do.
            is_alike = "/ui/target?" in link and quote_plus(JOB) in link and "canary" not in link
            kind = "alike" if is_alike else link
            if "/ui/" in link and kind not in seen:
                seen |= {kind, link}
                waiting.append(link)
    assert {urlsplit(link).path.rpartition("/")[2] for link in seen} - {"alike"} == views


def test_markup_in_a_name_or_a_label_shows_as_text(page):
    page.goto("allocator/")
    follow(page, COLLECTOR)
    expect(page.locator("h1")).to_contain_text(COLLECTOR)
    expect(page).to_have_title(f"{COLLECTOR} · allocator")
    follow(page, "Jobs")
    follow(page, JOB)
    expect(page.locator("h1")).to_contain_text(JOB)
    page.get_by_label("Find a target").fill(VALUE)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Search")).to_have_value(VALUE)
    follow(page, "greedy:80")
    expect(page.get_by_text(VALUE, exact=True)).to_have_count(2)  # final, and as discovered

    page.goto("metricsd/")
    follow(page, "nova")
    page.get_by_label("Host names").fill(HOST)
    page.get_by_role("button", name="Rank").click()
    assert [row[0] for row in rows(page, "would be told")] == [HOST]
    expect(page.get_by_label("Host names")).to_have_value(HOST)


def test_very_long_names_wrap(page):
    page.goto("allocator/ui/targets?search=unbroken")
    page.locator("td.name a").click()
    expect(page.locator("h1")).to_contain_text("…")
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_the_colours_follow_the_system(page):
    page.goto("metricsd/")
    page.emulate_media(color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


def test_bars_are_as_long_as_the_loads(page):
    page.goto("allocator/")
    page.get_by_role("button", name="Pause").click()
    row = page.locator(".bars tbody tr", has=page.get_by_role("link", name="c0", exact=True))
    load = int(row.locator(".number").first.text_content())
    by_count = int(row.locator(".ghost title").text_content().removeprefix("by count: "))
    drawn = sum(part.bounding_box()["width"] - 1 for part in row.locator("rect:not(.ghost)").all())
    thin = row.locator("rect.ghost").bounding_box()["width"]
    assert drawn / thin == pytest.approx(load / by_count, rel=0.05)
    left, mark = row.locator(".bar").bounding_box()["x"], row.locator("line").bounding_box()["x"]
    fair_share = int(row.locator("line title").text_content().removeprefix("fair share: "))
    assert (mark + 1 - left) / drawn == pytest.approx(fair_share / load, rel=0.05)


def test_paging_through_targets_sees_each_once(page):
    page.goto("allocator/ui/targets?search=app-")
    first = rows(page, "60 targets")
    follow(page, "Next")
    expect(page.get_by_role("link", name="First")).to_be_visible()
    both = first + rows(page, "60 targets")
    assert sorted(row[0].split()[0] for row in both) == sorted(f"app-{n}:80" for n in range(60))


def test_a_measured_target_tells_its_story(page, running):
    page.goto("allocator/ui/job?name=nodes")
    expect(page.locator("tbody")).to_contain_text("load pipeline, ")
    follow(page, running.exporter.address)
    expect(page.locator(".facts")).to_contain_text("c0 fetches its list")
    expect(page.locator(".facts")).to_contain_text("6 measured samples per scrape")
    page.goto("allocator/ui/moves")
    assert "owner drained" in {row[4] for row in rows(page, "Changes of owner")}


@pytest.mark.parametrize(
    ("address", "heading"),
    [
        ("jobs", "Jobs"),
        ("scrape_configs", "Jobs"),
        ("targets", "Targets"),
        ("target?target_hash=42", "Targets"),
        (f"job?job_id={quote_plus(JOB)}", f"Job{JOB}"),
        ("collector?collector_id=c0", "Collectorc0"),
    ],
)
def test_the_target_allocators_addresses_lead_to_the_matching_views(page, address, heading):
    page.goto(f"allocator/debug/{address}")
    expect(page.locator("h1")).to_have_text(heading)


def test_the_form_ranks_as_the_api_does_and_leaves_no_trace(page, running):
    typed = ["node-1", "node-2", "node-3", "node1"]
    running.metricsd.rank(["node-1"], "nova", reserve_id="vm")
    before = running.metricsd.status().pipelines[1]
    page.goto("metricsd/ui/pipeline?name=nova")
    assert rows(page, "5 hosts")[0] == [
        "node-3",
        "excluded",
        "1.500",
        "0.012 → exclude",
        "0.7 → +1.500",
    ]
    page.get_by_label("Host names").fill("node-1, node-2\r\nnode-3 node1")
    page.get_by_role("button", name="Rank").click()
    *passed, refused = rows(page, "would be told")
    expect(problem(page, "No step has a value for node1")).to_be_visible()
    assert running.metricsd.status().pipelines[1] == before

    reply = running.metricsd.rank(typed, "nova")
    assert [(row[0], float(row[2])) for row in passed] == list(
        zip(reply.hosts, reply.scores, strict=True)
    )
    assert (passed[-1][0], passed[-1][-1], refused[:2]) == (
        "node-1",
        "-1.500",
        ["node-3", "refused"],
    )


def test_a_wrong_mapping_label_is_diagnosed(page):
    page.goto("metricsd/")
    expect(problem(page, "collapsed")).to_contain_text("maps all 5 series to one host, nodes")
    expect(problem(page, "mislabelled")).to_contain_text("no label hostname; has")
    follow(problem(page, "mislabelled"), "Show")
    expect(page.locator("main")).to_contain_text('host="node-1"')


def test_a_wrong_prometheus_url_is_diagnosed(page):
    page.goto("metricsd/")
    expect(problem(page, "power fails")).to_contain_text("Connection refused")
    follow(problem(page, "power fails"), "Show")
    expect(page.locator(".facts")).to_contain_text("--prometheus-url")


def test_a_dropped_target_is_diagnosed(page):
    page.goto("allocator/")
    page.get_by_label("Find a target").fill(" canar ")
    page.keyboard.press("Enter")
    follow(page, "canary:80")
    expect(page.locator(".facts")).to_contain_text("source_labels: [env], regex: 'test'")
    expect(page.locator(".facts")).to_contain_text('env="test", as discovered')
    follow(page, JOB)
    expect(page.locator(".figures dd")).to_contain_text(["63", "1", "0", "62"])


def test_an_annotation_of_500_is_diagnosed(page):
    page.goto("allocator/")
    follow(problem(page, "invalid weight annotation"), "Show")
    [(name, *_)] = rows(page, "1 target")
    assert name.startswith("greedy:80 ")
    assert name.endswith("invalid annotation '500'")


def test_a_collector_that_never_polls_is_diagnosed(page):
    page.goto("allocator/")
    follow(problem(page, "never-started has not polled"), "Show")
    expect(page.locator("h1")).to_contain_text("never-started")


def test_failing_discovery_leads_to_its_job(page):
    page.goto("allocator/")
    follow(problem(page, "job cut-off"), "Show")
    expect(problem(page, "not known yet")).to_be_visible()
