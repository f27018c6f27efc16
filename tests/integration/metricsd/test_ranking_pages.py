"""The rank form and the table of hosts by steps, in Chromium on a desktop screen."""

import pytest
from playwright.sync_api import expect

from lab.exporters import Exporter
from lab.processes import wait_until
from tests.metricsd.builders import datasource, pipeline, step
from tests.support.browser import follow, problem, rows

HOSTS = [f"nova-compute-{n:03}.building-block-17.eu-de-1.cloud.example.org" for n in range(201)]
STEPS = [
    "hypervisor_memory_available_bytes",
    "hypervisor_cpu_contention_percent",
    "hypervisor_network_receive_bytes",
    "hypervisor_power_consumption_watts",
    "hypervisor_local_storage_free_bytes",
]


@pytest.fixture(scope="module")
def metricsd(browser, module_servers):
    text = "".join(
        f'{metric}{{host="{host}"}} {123_456_789_012 + n}\n'
        for metric in STEPS
        for n, host in enumerate(HOSTS)
    )
    targets = [{"targets": [module_servers.start(Exporter(text)).address]}]
    job = {"job_name": "x", "scrape_interval": "1s", "static_configs": targets}
    prometheus = module_servers.start_prometheus({"scrape_configs": [job]})
    wait_until(lambda: prometheus.query("up == 1"), "the first scrape")
    mapping = {"label": "host"}
    resources = [
        *(datasource(metric.replace("_", "-"), metric) for metric in STEPS),
        pipeline(
            "five",
            weighers=[step(name.replace("_", "-"), id=name, mapping=mapping) for name in STEPS],
        ),
        pipeline(
            "fifteen",
            weighers=[
                step(STEPS[0].replace("_", "-"), id=f"w{n}", mapping=mapping) for n in range(15)
            ],
        ),
    ]
    return module_servers.start_metricsd(resources, prometheus.url)


def rank(desk, metricsd, hosts, attributes=""):
    """Inserts the text as a paste does, which obeys a field's maxlength."""
    desk.goto(f"{metricsd.url}/ui/pipeline?name=five")
    for label, text in ("Host names", "\n".join(hosts)), ("Attributes", attributes):
        desk.get_by_label(label).focus()
        desk.keyboard.insert_text(text)
    desk.get_by_role("button", name="Rank").click()


def hidden_width(desk):
    return desk.locator(".scroll").evaluate("box => box.scrollWidth - box.clientWidth")


def test_every_pasted_name_is_ranked_and_stays_in_the_form(desk, metricsd):
    rank(desk, metricsd, HOSTS[:200])
    assert [row[0] for row in rows(desk, "would be told")] == HOSTS[199::-1]
    expect(desk.get_by_label("Host names")).to_have_value("\n".join(HOSTS[:200]))


@pytest.mark.parametrize(
    ("hosts", "attributes", "why"),
    [(HOSTS, "", "at most 200 hosts, and these are 201"), (HOSTS[:2], "flavor", "KEY=VALUE")],
    ids=["too many", "bad attribute"],
)
def test_a_refused_form_says_why_and_keeps_what_was_typed(desk, metricsd, hosts, attributes, why):
    rank(desk, metricsd, hosts, attributes)
    expect(problem(desk, "Nothing was ranked")).to_contain_text(why)
    expect(desk.get_by_label("Host names")).to_have_value("\n".join(hosts))
    expect(desk.get_by_label("Attributes")).to_have_value(attributes)


@pytest.mark.parametrize(("length", "why"), [(70_000, "60,000 characters"), (300_000, "256 KiB")])
def test_a_huge_paste_gets_a_message(desk, metricsd, length, why):
    rank(desk, metricsd, ["x" * length])
    expect(desk.locator(".notice")).to_contain_text(why)


def test_a_misspelt_host_is_marked_as_unknown_even_in_first_place(desk, metricsd):
    rank(desk, metricsd, [HOSTS[0], "nova-compute-O01"])
    assert [row[:2] for row in rows(desk, "would be told")] == [
        ["nova-compute-O01", "#1, unknown host"],
        [HOSTS[0], "#2"],
    ]
    expect(desk.locator("tbody .badge.fine")).to_have_count(0)


def test_five_steps_fit_the_screen_and_each_heading_leads_to_its_query(desk, metricsd):
    rank(desk, metricsd, HOSTS[:3])
    assert hidden_width(desk) == 0
    desk.goto(f"{metricsd.url}/ui/pipeline?name=five")
    assert hidden_width(desk) == 0
    follow(desk.locator(".scroll thead"), STEPS[-1])
    expect(desk.locator("pre").first).to_have_text(STEPS[-1])


def test_a_table_that_cannot_fit_says_that_it_scrolls(desk, metricsd):
    desk.goto(f"{metricsd.url}/ui/pipeline?name=fifteen")
    expect(desk.get_by_text("scroll it sideways")).to_be_visible()
    assert hidden_width(desk) > 0


def test_a_search_for_hosts_ignores_case(desk, metricsd):
    desk.goto(f"{metricsd.url}/ui/pipeline?name=five&search=COMPUTE-007")
    assert [row[0] for row in rows(desk, "1 host")] == [HOSTS[7]]
