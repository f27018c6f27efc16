"""Real Nova, set up from docs/guides/nova.md, fed by a real metricsd and Prometheus."""

import itertools
import signal
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from lab import nova
from lab.processes import CHECKOUT, free_port, wait_until
from lab.servers import run
from steelyard.connection import read_token
from tests.metricsd.history import node_rates, prometheus_with
from tests.support.credentials import SERVER_NAME, Credentials
from tests.support.daemons import Metricsd
from tests.support.pages import snippet
from tests.support.tools import missing

RULES = snippet("guides/nova.md", "kind: Pipeline")
CONF = snippet("guides/nova.md", "[filter_scheduler]")
TLS_CONF = snippet("reference/nova.md", "ca_file =")
# Nova's own weighers would spread a burst by themselves.
OUR_WEIGHER_ALONE = "[filter_scheduler]\nweight_classes = steelyard.nova.SteelyardWeigher\n"

BUSY = {"busy": 0.9, "stalled": 0.0, "fair": 0.5, "idle": 0.1}
TEN = {f"twin-{n}": 0.3 + n / 1000 for n in range(10)}
HOSTS = list(BUSY)
RANKED = ["idle", "fair", "busy"]

everywhere = pytest.mark.parametrize(
    ("age", "eventlet"),
    [
        pytest.param(age, mode == "eventlet", id=f"{age}-{mode}")
        for age in ("oldest", "newest")
        for mode in ("eventlet", "native")
    ],
)


def python_of(age):
    return nova.find_python(age) or missing("Nova not found: run scripts/get-nova")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    python_of("newest")
    rates = {}
    for host, busy in (BUSY | TEN).items():
        rates |= node_rates(host, busy=busy, stalled=0.02 if host == "stalled" else 0)
    with prometheus_with(rates, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def metricsd_in(folder, prometheus, *flags):
    """Not yet started: nova.conf needs its address, and Nova must be able to start first."""
    (folder / "rules.yaml").write_text(RULES)
    return Metricsd(folder / "rules.yaml", prometheus.url, *flags)


def scheduler_in(folder, metricsd, more_conf="", age="newest", eventlet=False):
    conf = CONF.replace("127.0.0.1:8091", metricsd.grpc_address) + more_conf
    return nova.Scheduler(python_of(age), folder, conf, eventlet=eventlet)


def wait_for_ranking(scheduler, expected, hosts=HOSTS):
    for worker in range(nova.WORKERS):
        wait_until(
            lambda worker=worker: scheduler.boot(hosts, worker=worker).ranking == expected,
            f"the ranking {expected}",
        )


def test_the_manuals_query_and_dry_run(prometheus, tmp_path):
    query = snippet("guides/nova.md", "avg by", language="promql").strip()
    assert query in RULES
    (tmp_path / "rules.yaml").write_text(RULES)
    command = snippet("guides/nova.md", "--once").replace("http://127.0.0.1:9090", prometheus.url)
    printed = run(*command.split(), cwd=tmp_path, check=True).stdout
    assert ["1", "idle"] in [line.split()[:2] for line in printed.splitlines()]


@everywhere
def test_the_manuals_nova_conf_picks_the_idlest_healthy_host(
    prometheus, start, tmp_path, age, eventlet
):
    metricsd = metricsd_in(tmp_path, prometheus)
    scheduler = start(scheduler_in(tmp_path, metricsd, age=age, eventlet=eventlet))
    start(metricsd)
    assert scheduler.child.pid not in scheduler.workers()
    assert metricsd.metric("steelyard_pipeline_watchers") == 0

    wait_for_ranking(scheduler, RANKED)
    outcome = scheduler.boot(HOSTS)
    assert (outcome.picks, outcome.eventlet) == (["idle"], eventlet)
    wait_until(
        lambda: metricsd.metric("steelyard_pipeline_watchers") == nova.WORKERS, "a stream each"
    )

    for worker in range(nova.WORKERS):
        scheduler.boot(HOSTS, worker=worker, instance=f"vm-{worker}")
        instance = str(uuid.uuid5(uuid.NAMESPACE_OID, f"vm-{worker}"))
        [record] = wait_until(lambda id=instance: metricsd.decisions(id=id), "the record")
        assert [each.explanation.host for each in record.hosts] == RANKED
        assert [each.host for each in record.rejected] == ["stalled"]
        assert scheduler.output().count(f"decided for instance {instance}: 3 of 4 hosts") == 1
    assert scheduler.stop() == 0


@pytest.mark.parametrize(
    ("conf", "note", "refused"),
    [
        ("enabled_filters = SteelyardFilter,ComputeFilter", "is not the last filter", 1),
        ("weight_classes = nova.scheduler.weights.all_weighers", "runs with no weigher", 1),
        ("enabled_filters = ComputeFilter", "", 0),
    ],
)
def test_any_arrangement_gives_one_record_for_a_request(
    prometheus, start, tmp_path, conf, note, refused
):
    metricsd = start(metricsd_in(tmp_path, prometheus))
    scheduler = start(scheduler_in(tmp_path, metricsd, f"[filter_scheduler]\n{conf}\n"))
    names = (str(n) for n in itertools.count())

    def ranked_record():
        name = next(names)
        scheduler.boot(HOSTS, instance=name)
        instance = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
        [record] = wait_until(lambda: metricsd.decisions(id=instance), "the record")
        return record if record.hosts else None

    record = wait_until(ranked_record, "decisions to arrive")
    assert note in record.note
    assert record.refused == refused


@everywhere
def test_over_tls_every_request_is_answered_whatever_becomes_of_metricsd(
    prometheus, start, tmp_path, age, eventlet
):
    ours = Credentials(tmp_path / "credentials")
    metricsd = metricsd_in(tmp_path, prometheus, *ours.server_flags("mtls", "token"))
    conf = TLS_CONF.replace("/etc/nova/steelyard", str(ours.folder))
    conf += f"server_name = {SERVER_NAME}\nmax_age = 3\non_unavailable = "
    keep, exclude = (
        start(scheduler_in(tmp_path / policy, metricsd, conf + policy, age, eventlet))
        for policy in ("keep", "exclude")
    )

    def settles(*, available, workers=range(nova.WORKERS)):
        expected = {keep: RANKED if available else HOSTS, exclude: RANKED if available else []}
        calls = [(scheduler, worker) for scheduler in expected for worker in workers] * 3

        def as_expected(call):
            scheduler, worker = call
            return scheduler.boot(HOSTS, worker=worker).ranking == expected[scheduler]

        with ThreadPoolExecutor(len(calls)) as pool:
            wait_until(lambda: all(list(pool.map(as_expected, calls))), f"{available=}")

    # Use only worker 0 for now, so that worker 1's first request meets a frozen metricsd.
    settles(available=False, workers=[0])
    assert exclude.boot(["stalled"], rebuild=True).picks == ["stalled"]
    start(metricsd)
    settles(available=True, workers=[0])
    metricsd.child.send_signal(signal.SIGSTOP)
    settles(available=False)
    metricsd.child.send_signal(signal.SIGCONT)
    settles(available=True)
    metricsd.stop(signal.SIGKILL)
    settles(available=False)
    metricsd.start()
    settles(available=True)

    log = keep.output()
    assert "Steelyard has no decisions" in log
    assert "Steelyard has decisions" in log
    assert read_token(ours.folder / "token") not in log


@pytest.mark.parametrize(
    ("age", "eventlet", "kind"),
    [("oldest", True, "mtls"), ("newest", True, "token"), ("newest", False, "mtls")],
)
def test_workers_move_to_whichever_replica_works(prometheus, start, tmp_path, age, eventlet, kind):
    ours = Credentials(tmp_path / "credentials")
    first, second = (metricsd_in(tmp_path, prometheus, *ours.server_flags(kind)) for _ in "12")
    options = {**ours.client(kind), "on_unavailable": "exclude"}
    conf = CONF.replace("127.0.0.1:8091", f"{first.grpc_address}, {second.grpc_address}")
    conf += "".join(f"{name} = {value}\n" for name, value in options.items())
    scheduler = start(nova.Scheduler(python_of(age), tmp_path / "nova", conf, eventlet=eventlet))

    def workers_reach(metricsd):
        def arrived():
            for worker in range(nova.WORKERS):
                assert scheduler.boot(HOSTS, worker=worker).ranking == RANKED
            return metricsd.metric("steelyard_pipeline_watchers") == nova.WORKERS

        wait_until(arrived, "both streams", pause=0.2)

    start(second)
    wait_for_ranking(scheduler, RANKED)
    start(first)
    second.stop(signal.SIGKILL)
    workers_reach(first)
    second.start()
    first.child.send_signal(signal.SIGSTOP)
    workers_reach(second)


@pytest.fixture(scope="module")
def pair(prometheus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nova")
    metricsd = metricsd_in(folder, prometheus)
    conf = "host_key = nodename\n" + OUR_WEIGHER_ALONE
    with scheduler_in(folder, metricsd, conf) as scheduler, metricsd:
        yield scheduler, metricsd


@pytest.fixture
def scheduler(pair):
    """The scheduler of `pair` has no weigher but ours, and knows hosts by nodename."""
    wait_for_ranking(pair[0], RANKED)
    return pair[0]


@pytest.fixture
def edit_rules(pair):
    def edit(old, new):
        assert old in RULES
        pair[1].reload(*yaml.safe_load_all(RULES.replace(old, new)))

    yield edit
    pair[1].reload(*yaml.safe_load_all(RULES))


def test_twenty_boots_spread_because_of_the_penalty(scheduler, edit_rules):
    assert Counter(scheduler.boot(TEN, instances=20).picks) == dict.fromkeys(TEN, 2)

    builds = Counter()
    for n in range(20):
        hosts = [{"host": host, "builds": builds[host]} for host in TEN]
        builds.update(scheduler.boot(hosts, worker=n % nova.WORKERS).picks)
    assert builds == dict.fromkeys(TEN, 2)

    edit_rules("placementPenalty: {amount: 0.05, window: 5m}", "")
    wait_until(lambda: scheduler.boot(TEN, instances=20).picks == ["twin-0"] * 20, "a herd")


def boot_in_turn(scheduler, hosts, count, **flavor):
    """Each is a new instance, on alternate workers. No compute node ever claims one."""
    return [
        scheduler.boot(hosts, instance=str(uuid.uuid4()), worker=n % nova.WORKERS, **flavor).picks[
            0
        ]
        for n in range(count)
    ]


def test_overlapping_boots_on_several_workers_spread_like_one_multi_create(scheduler):
    def hosts(service):
        """The same nodes under other services, which have had no placement."""
        return [{"host": f"{service}/{name}", "nodename": name} for name in TEN]

    together = scheduler.boot(hosts("together"), instances=30).picks
    assert set(Counter(together).values()) == {3}
    overlapping = boot_in_turn(scheduler, hosts("overlapping"), 30)
    assert [host.replace("overlapping", "together") for host in overlapping] == together


def test_what_another_scheduler_placed_counts_until_the_window_ends(scheduler, edit_rules):
    def winner(instances):
        hosts = [{"host": "a", "nodename": "idle", "instances": instances}, "fair"]
        return scheduler.boot(hosts).picks[0]

    # They score 0.9 and 0.5, and a placement costs 0.05.
    assert [winner(instances) for instances in (20, 27, 29, 27, 29)] == [
        "a",
        "a",
        "fair",
        "a",
        "fair",
    ]
    edit_rules("window: 5m", "window: 1s")
    wait_until(lambda: winner(29) == "a", "the window's end")


def test_a_placement_can_count_by_its_size(scheduler, edit_rules):
    edit_rules("window: 5m", "window: 5m, size: {attribute: vcpus, factor: 0.5}")
    building = [{"host": "idle", "builds": 40}, "fair"]  # Builds have no size, and stop counting.
    for worker in range(nova.WORKERS):
        wait_until(lambda w=worker: scheduler.boot(building, worker=w).picks == ["idle"], "sizes")
    hosts = [{"host": "b", "nodename": "idle"}, {"host": "c", "nodename": "fair"}]
    assert boot_in_turn(scheduler, hosts, 4, vcpus=6) == ["b", "b", "b", "c"]


def test_rules_see_the_request(scheduler, edit_rules):
    when = 'when: {flavor: "hana.*", extra_specs.hw:numa_nodes: "2", operation: create}'
    fits = "subtract: {attribute: vcpus, factor: 0.1}"
    mapping = 'mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}'
    filters = f"""  filters:
  - {{id: fits, {when}, params: {{datasource: cpu-idle, {fits}, {mapping}}}}}
  - {{id: zone, params: {{datasource: cpu-idle, match: {{zone: availability_zone}}}}}}
"""
    edit_rules("  filters:\n", filters)
    hana = {"name": "hana.xl", "vcpus": 6, "extra_specs": {"hw:numa_nodes": "2"}}
    wait_until(lambda: scheduler.boot(HOSTS, **hana).ranking == ["idle"], "the new rules")
    assert scheduler.boot(HOSTS, **hana | {"vcpus": 4}).ranking == ["idle", "fair"]
    assert scheduler.boot(HOSTS, **hana | {"name": "m1.xl"}).ranking == RANKED
    assert "not apply 'zone', because the request has no availability_zone" in scheduler.output()


def test_the_penalty_still_counts_below_the_lowest_score(scheduler):
    hosts = [{"host": "idle", "builds": 40}, {"host": "busy", "builds": 10}]
    assert scheduler.boot(hosts).picks == ["busy"]


def test_a_rebuild_is_not_filtered_and_a_refused_boot_logs_why(scheduler):
    assert scheduler.boot(["stalled"], rebuild=True).picks == ["stalled"]
    assert scheduler.boot(["stalled"]).picks == []
    assert "step='irq-stalled', reason='the query returned it" in scheduler.output()


def test_a_soft_filter_gives_way_only_for_the_last_host(scheduler, edit_rules):
    edit_rules("datasource: irq-stalled", "datasource: irq-stalled\n      soft: true")
    wait_for_ranking(scheduler, ["stalled"], hosts=["stalled"])
    assert scheduler.boot(HOSTS).ranking == RANKED


def test_host_key_chooses_the_name(scheduler):
    hosts = [{"host": f"service-of-{name}", "nodename": name} for name in HOSTS]
    assert scheduler.boot(hosts).ranking == [f"service-of-{name}" for name in RANKED]


def test_an_aggregate_overrides_the_multiplier(scheduler):
    def winner(multiplier):
        fair = {"host": "fair", "aggregate": {"steelyard_weight_multiplier": multiplier}}
        return scheduler.boot([fair, "idle"]).picks[0]

    # They score 0.5 and 0.9, and nova.conf's multiplier is 10.
    assert [winner(each) for each in ("17", "19", "many")] == ["idle", "fair", "idle"]
    assert [winner(each) for each in ("nan", "inf")] == ["idle", "idle"]
    assert "Steelyard ignores steelyard_weight_multiplier=nan" in scheduler.output()


def test_a_naming_mismatch_is_logged_once(scheduler):
    for _ in range(3):
        assert scheduler.boot(["b.example.org", "a.example.org"]).picks == ["b.example.org"]
    assert scheduler.output().count("Nova's are named like 'b.example.org'") == 1


def test_an_excluded_name_that_nearly_matches_a_host_is_logged(scheduler, edit_rules):
    scheduler.boot(["idle", "unmonitored.example.org", "stalled-2"])
    scheduler.boot(["idle", "stalled", "stalled.example.org"])
    assert "Steelyard kept host" not in scheduler.output()

    scheduler.boot(["idle", "stalled.example.org"])
    assert "'stalled.example.org', although filter 'irq-stalled' excludes" in scheduler.output()

    # Now remove the filter's mapping. Each worker warns once, and the second has not yet.
    edit_rules('mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}\n  w', "\n  w")
    wait_for_ranking(scheduler, ["stalled"], hosts=["stalled"])
    assert "kept host 'stalled', although filter 'irq-stalled' excludes" in scheduler.output()


def test_a_near_match_is_logged_for_a_filter_that_depends_on_the_request(
    prometheus, start, tmp_path
):
    metricsd = metricsd_in(tmp_path, prometheus)
    documents = list(yaml.safe_load_all(RULES))
    [spec] = (each["spec"] for each in documents if each["kind"] == "Pipeline")
    spec["filters"][0]["when"] = {"flavor": "hana.*"}
    metricsd.config.write_text(yaml.safe_dump_all(documents))
    start(metricsd)
    scheduler = start(scheduler_in(tmp_path, metricsd))
    wait_until(lambda: not scheduler.boot(["stalled"], name="hana.xl").picks, "the filter")

    scheduler.boot(["idle", "stalled.example.org"], name="m1.xl")
    assert "Steelyard kept host" not in scheduler.output()
    scheduler.boot(["idle", "stalled.example.org"], name="hana.xl")
    assert "'stalled.example.org', although filter 'irq-stalled' excludes" in scheduler.output()


def test_stale_data_is_logged_and_so_is_its_end(scheduler, edit_rules):
    edit_rules("    query: avg", f"    url: http://127.0.0.1:{free_port()}\n    query: avg")
    wait_for_ranking(scheduler, ["busy", "fair", "idle"])
    assert "so steps ['cpu-idle'] follow their onStale" in scheduler.output()
    edit_rules("", "")
    wait_for_ranking(scheduler, RANKED)
    assert "Steelyard has fresh data" in scheduler.output()


def test_a_pipeline_that_cannot_rank_hosts_counts_as_unavailable(scheduler, edit_rules):
    edit_rules('transform: "{{ .instance | stripPort | stripDomain }}"', "labels: [job, instance]")
    wait_for_ranking(scheduler, HOSTS)
    assert "its subjects have compound keys" in scheduler.output()


def test_an_error_in_the_plugin_is_logged_and_does_not_fail_the_boot(scheduler):
    too_many_for_a_float = 10**400
    hosts = ["busy", "stalled", {"host": "idle", "builds": too_many_for_a_float}]
    assert scheduler.boot(hosts).ranking == ["busy", "idle"]
    assert "Steelyard failed, and acts as if it had no decisions" in scheduler.output()
    assert "OverflowError" in scheduler.output()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("on_unavailable = ignore", r"on_unavailable.*Valid values are \[keep, exclude\]"),
        ("weight_multiplier = nan", "weight_multiplier must be finite, not nan"),
        ("address = http://127.0.0.1:8090", r"\[steelyard\] write a gRPC address as HOST:PORT"),
    ],
)
def test_a_bad_option_stops_the_scheduler_at_its_start(pair, start, tmp_path, line, message):
    scheduler = start(scheduler_in(tmp_path, pair[1], line))
    with pytest.raises(RuntimeError, match=message):
        scheduler.workers()


def test_workers_do_not_inherit_a_full_garbage_collection_that_is_due():
    program = """
import gc, steelyard.nova
gc.disable()
for _ in range(20):
    gc.collect(1)  # Each brings a full collection nearer.
steelyard.nova.SteelyardFilter()
print(gc.get_count()[2])
"""
    assert run(python_of("oldest"), "-c", program, cwd=CHECKOUT, check=True).stdout == "0\n"
