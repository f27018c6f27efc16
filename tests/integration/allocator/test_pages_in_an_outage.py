"""The allocator's pages in Chromium, after one of four collectors has died."""

import json
import re
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from lab import stack
from lab.processes import wait_until
from lab.report_bodies import json_attributes
from steelyard.v1 import allocator_pb2 as pb
from tests.support.browser import figure, follow, problem, rows
from tests.support.reports import report
from tests.support.stand_ins import StandIns

COLLECTORS = ["c0", "c1", "c2", "c3"]
APPS = {f"app-{n}:80": 100 * n for n in range(1, 25)}
OTHERS = {"DB-Primary.example.org:9187": 500, "down:9187": 0}


@pytest.fixture(scope="module")
def fleet(browser, module_servers):
    listing = module_servers.folder / "apps.json"
    listing.write_text(json.dumps([{"targets": list(APPS)}]))
    config = stack.allocator_config(
        {"databases": [*OTHERS, "DB-Retired:9187"]},
        COLLECTORS,
        "1m",
        lost_after="1s",
        reports={"enabled": True},
        rebalance={"enabled": False},
    )
    jobs = config["config"]["scrape_configs"]
    rule = {"source_labels": ["__address__"], "regex": ".*Retired.*", "action": "drop"}
    jobs[0]["relabel_configs"] = [rule]
    jobs.append({"job_name": "apps", "file_sd_configs": [{"files": [listing.name]}]})
    allocator = module_servers.start_allocator(config, f"--state-dir={listing.parent / 'state'}")
    stand_ins = StandIns(allocator.url, COLLECTORS, ["apps", "databases"], APPS | OTHERS)
    module_servers.start(stand_ins)

    def targets(**request):
        request = pb.ListTargetsRequest(heaviest_first=True, **request)
        return allocator.call("ListTargets", request).targets

    wait_until(lambda: sum(bool(t.measured_samples) for t in targets()) == 25, "the sizes")
    dead = next(name for name in COLLECTORS if not targets(collector=name, search="9187"))
    orphans = targets(collector=dead)
    stand_ins.alive.remove(dead)
    wait_until(lambda: not targets(collector=dead), "its targets to move")
    return SimpleNamespace(
        allocator=allocator,
        url=allocator.url,
        listing=listing,
        dead=dead,
        orphans=orphans,
        targets=targets,
    )


def search(desk, fleet, text):
    desk.goto(f"{fleet.url}/ui/jobs")
    desk.get_by_label("Find a target").focus()
    desk.keyboard.insert_text(text)
    desk.keyboard.press("Enter")
    expect(desk.locator("h1")).to_have_text("Targets")


def time_of_loss(fleet):
    [loss] = fleet.allocator.call("ListMoves", pb.ListMovesRequest(collector=fleet.dead)).losses
    return time.strftime("%H:%M:%S UTC", time.gmtime(loss.loss_time.seconds))


def test_the_overview_says_when_and_why_and_what_went_where(desk, fleet):
    ids, shares = {each.assignment.target_id for each in fleet.orphans}, {}
    for target in fleet.targets():
        if target.assignment.target_id in ids:
            shares.setdefault(target.assignment.collector, []).append(target.weight)
    heaviest_first = sorted(shares.items(), key=lambda each: (-sum(each[1]), each[0]))
    parts = ", ".join(f"{len(ws)} to {name} (load {sum(ws):,})" for name, ws in heaviest_first)

    desk.goto(fleet.url)
    told = problem(desk, f"{fleet.dead} was lost at")
    expect(told).to_contain_text(time_of_loss(fleet))
    expect(told).to_contain_text("ago: it stopped polling. Its last poll was at")
    expect(told).to_contain_text(f"earlier. {len(ids)} targets moved: {parts}.")
    [batch] = [row for row in rows(desk, "Recent moves") if row[3].startswith(fleet.dead)]
    named = re.findall(r"app-\d+:80", batch[0])
    assert named == [each.assignment.instance for each in fleet.orphans[:3]]
    assert batch[4] == "owner lost: stopped polling"
    assert "By count" not in desk.locator(".bars thead").text_content()


def test_the_overview_plots_load_and_unscraped_targets(desk, fleet):
    failing = pb.ListTargetsRequest.CONDITION_UNSCRAPED
    wait_until(lambda: fleet.allocator.metric("steelyard_allocator_unscraped_targets"), "a failure")
    assert fleet.targets(condition=failing)
    desk.goto(fleet.url)
    desk.get_by_role("button", name="Pause").click()
    plots = desk.locator(".plots figure")
    expect(plots.first).to_contain_text(re.compile("Unscraped targets peak: [1-9]"))
    most = re.search("Total load peak: ([0-9,]+)", plots.nth(1).text_content())[1]
    assert int(most.replace(",", "")) >= sum(APPS.values())
    for plot in plots.all():
        line, box = plot.locator(".line").bounding_box(), plot.locator("svg").bounding_box()
        assert line["width"] >= box["width"] / 2
        assert line["y"] == pytest.approx(box["y"], abs=4)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("db-primary", ["DB-Primary.example.org:9187"]),
        (" http://db-primary.example.org:9187/metrics ", ["DB-Primary.example.org:9187"]),
        ("http://app-1/metrics", ["app-1:80"]),
        ("db-retired", ["DB-Retired:9187"]),
        ("https://DB-Retired:9187/metrics", ["DB-Retired:9187"]),
        ("http://app-1:81/metrics", []),
    ],
)
def test_a_search_ignores_case_and_takes_a_scrape_url(desk, fleet, text, found):
    search(desk, fleet, text)
    expect(desk.locator("td.name a")).to_have_text(found)


@pytest.mark.parametrize(
    ("view", "field", "typed", "meant", "then"),
    [
        ("targets", "Job", "app", "apps", "24 targets"),
        ("targets", "Collector", "C1", "c1", "Heaviest first"),
        ("dropped", "Job", "databse", "databases", "DB-Retired"),
    ],
)
def test_a_wrong_name_in_a_filter_keeps_the_form_and_offers_names(
    desk, fleet, view, field, typed, meant, then
):
    desk.goto(f"{fleet.url}/ui/{view}")
    desk.get_by_label("Search").fill(":")
    desk.get_by_label(field).fill(typed)
    desk.get_by_role("button", name="Find").click()
    expect(desk.locator("h2")).to_have_text(f"No {field.lower()} is named “{typed}”")
    expect(desk.get_by_label(field)).to_have_value(typed)
    desk.locator(".choices a").first.click()
    expect(desk.get_by_label(field)).to_have_value(meant)
    expect(desk.get_by_label("Search")).to_have_value(":")
    expect(desk.locator("main")).to_contain_text(then)


def test_a_wrong_name_in_an_address_offers_names_too(desk, fleet):
    assert desk.goto(f"{fleet.url}/ui/job?name=app").status == 404
    follow(desk, "apps")
    expect(desk.locator("h1")).to_have_text("Jobapps")


def test_a_collectors_page_shows_its_failed_scrapes_and_its_memory(desk, fleet):
    [down] = wait_until(
        lambda: fleet.targets(condition=pb.ListTargetsRequest.CONDITION_FAILING), "a failure"
    )
    name = down.assignment.collector
    point = {"timeUnixNano": str(time.time_ns()), "asInt": str(300 * 2**20)}
    metric = {"name": "otelcol_process_memory_rss", "gauge": {"dataPoints": [point]}}
    own = {
        "resource": {"attributes": json_attributes({"service.name": "otelcol"})},
        "scopeMetrics": [
            {"scope": {"name": "go.opentelemetry.io/collector/service"}, "metrics": [metric]}
        ],
    }
    report(fleet.url, name, form="json", body=json.dumps({"resourceMetrics": [own]}))
    desk.goto(f"{fleet.url}/ui/collector?name={name}")
    expect(figure(desk, "Failed scrapes")).to_contain_text("1 target")
    expect(figure(desk, "Memory")).to_contain_text("300 MiB")
    expect(figure(desk, "Restarts")).to_contain_text("not known")
    assert [row[0].split()[0] for row in rows(desk, "scrapes fail")] == ["down:9187"]


class Overview:
    """The overview, on a clock that the test winds."""

    def __init__(self, desk, url):
        self._desk = desk
        desk.clock.install()
        desk.add_init_script(
            "self.fetches = 0; const real = fetch; self.fetch = (...a) => (fetches++, real(...a));"
        )
        desk.goto(url)
        expect(desk.locator("#refresh")).to_be_visible()
        desk.locator(".figures").evaluate("figures => figures.id = 'old'")

    def asks_again(self):
        before = self._desk.evaluate("fetches")
        self._desk.clock.run_for(10_000)
        return self._desk.evaluate("fetches") > before

    def wait_for_new_content(self):
        old = self._desk.locator("#old")
        wait_until(lambda: (self.asks_again(), not old.count())[1], "a refresh", pause=1)


def test_a_busy_allocator_is_asked_again_soon_and_only_later_called_out_of_date(desk, fleet):
    overview, banners = Overview(desk, fleet.url), []
    desk.route("**/", lambda route: route.fulfill(status=503, headers={"Retry-After": "3"}))
    desk.clock.pause_at(desk.evaluate("Date.now()") / 1000 + 1)
    desk.evaluate(
        "() => { self.waits = []; const real = setTimeout;"
        "self.setTimeout = (work, ms) => (waits.push(ms), real(work, ms)); }"
    )
    for tries in range(1, 6):
        desk.clock.run_for(10_000 if tries == 1 else 3000)
        wait_until(lambda tries=tries: desk.evaluate("waits.length") >= tries, "an answer")
        banners.append((desk.evaluate("waits.length"), desk.get_by_role("alert").is_visible()))
    assert all(is_shown == (tries > 4) for tries, is_shown in banners)
    assert set(desk.evaluate("waits")) == {3000}
    desk.unroute("**/")
    overview.wait_for_new_content()
    expect(desk.get_by_role("alert")).to_be_hidden()


def test_the_overview_refreshes_itself_and_keeps_what_is_being_typed(desk, fleet):
    overview = Overview(desk, fleet.url)
    desk.get_by_label("Find a target").press_sequentially("app-")
    overview.wait_for_new_content()
    desk.keyboard.type("7")
    expect(desk.get_by_label("Find a target")).to_have_value("app-7")


def test_the_refresh_waits_for_a_selection_and_can_be_paused(desk, fleet):
    overview = Overview(desk, fleet.url)
    problem(desk, "was lost").locator("strong").select_text()
    expect(desk.locator("#refresh")).to_contain_text("Waiting for you")
    assert not overview.asks_again()
    assert "was lost" in desk.evaluate("getSelection().toString()")

    desk.get_by_role("button", name="Pause").click()
    desk.evaluate("getSelection().removeAllRanges()")
    assert not overview.asks_again()
    desk.get_by_role("button", name="Resume").click()
    overview.wait_for_new_content()


def test_the_overview_may_run_only_its_own_script(fleet):
    policy = fleet.allocator.get("/").headers["Content-Security-Policy"]
    assert re.fullmatch(
        "default-src 'none'; [^*]*; script-src 'sha256-[^ ]+'; connect-src 'self'", policy
    )
    assert "unsafe" not in policy


def test_a_moves_link_to_a_target_that_has_gone_shows_its_history(desk, fleet):
    gone = fleet.orphans[0].assignment.instance
    draft = fleet.listing.with_suffix(".new")
    draft.write_text(json.dumps([{"targets": [each for each in APPS if each != gone]}]))
    draft.replace(fleet.listing)
    wait_until(lambda: not fleet.targets(search=gone), "the target to go")
    desk.goto(f"{fleet.url}/ui/moves")
    follow(desk, gone)
    expect(desk.locator("h1")).to_contain_text(gone)
    expect(desk.locator(".notice")).to_contain_text("no longer discovered")
    assert rows(desk, "Recent moves")[-1][3].startswith(f"{fleet.dead} → ")
    assert desk.goto(f"{fleet.url}/ui/target?job=apps&name=never-was").status == 404


@pytest.mark.parametrize(
    ("job", "said"), [("databases", "no such dropped target"), ("database", "databases")]
)
def test_a_made_up_dropped_target_is_not_found(fleet, job, said):
    reply = fleet.allocator.get("/ui/target", job=job, name="a:80", dropped="0" * 16)
    assert reply.status_code == 404
    assert said in reply.text
    assert "no longer discovered" not in reply.text


def test_across_a_restart_an_open_overview_warns_and_then_says_still_lost(desk, fleet):
    overview, since = Overview(desk, fleet.url), time_of_loss(fleet)
    fleet.allocator.stop()
    wait_until(overview.asks_again, "a try")
    expect(desk.get_by_role("alert")).to_contain_text("This page is out of date")
    expect(problem(desk, "was lost")).to_be_visible()

    fleet.allocator.start()
    fleet.allocator.wait_ready()
    overview.wait_for_new_content()
    expect(desk.get_by_role("alert")).to_be_hidden()
    told = problem(desk, fleet.dead).filter(has_text="is still lost, since")
    expect(told).to_contain_text(since)
    expect(told).to_contain_text("it stopped polling. Its last poll was at")
    expect(told).to_contain_text(f"earlier. {len(fleet.orphans)} targets moved")
    assert f"{fleet.dead} is still lost, since" in fleet.allocator.cli("collectors").stdout


def test_the_refresh_waits_while_a_field_in_the_page_is_filled(desk, start_allocator):
    names = [f"c{n}" for n in range(60)]  # so many that the page has a field to find one
    allocator = start_allocator(stack.allocator_config({"app": []}, names, "1m"))
    overview = Overview(desk, allocator.url)
    desk.get_by_label("Collector").fill("c5")
    desk.get_by_label("Collector").blur()
    assert not overview.asks_again()
    desk.get_by_label("Collector").clear()
    desk.get_by_label("Collector").blur()
    overview.wait_for_new_content()


def test_a_stored_target_is_not_called_gone_while_its_discovery_fails(
    desk, start_allocator, tmp_path
):
    (tmp_path / "app.json").write_text('[{"targets": ["a:80"]}]')
    config = stack.allocator_config({"app": []}, ["c0"], "1m")
    config["config"]["scrape_configs"][0]["file_sd_configs"] = [{"files": ["app.json"]}]
    state = f"--state-dir={tmp_path / 'state'}"
    start_allocator(config, state).stop()
    (tmp_path / "app.json").write_text("[")
    desk.goto(f"{start_allocator(config, state, ready=False).url}/ui/targets")
    desk.locator("td.name a").click()
    expect(desk.locator(".notice")).to_contain_text("has not yet found this target again")
