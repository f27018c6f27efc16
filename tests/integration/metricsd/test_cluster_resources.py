"""`kubectl apply` a rule: the real API server, kubectl and Prometheus, and metricsd under RBAC."""

import base64
import json
import time

import pytest
import yaml

from lab import crds, kubernetes
from lab.processes import CHECKOUT, free_port, wait_until
from lab.servers import run
from metricsd.cluster.conditions import DETAILS_SECONDS
from metricsd.config import loading
from tests.metricsd.builders import constant, datasource, pipeline, resource, step, write
from tests.support.daemons import Metricsd
from tests.support.deployments import AuditedCluster
from tests.support.kubernetes import Namespace
from tests.support.stores import stand_in, vector
from tests.support.tools import require

KINDS = ["datasources", "knowledges", "pipelines"]
READ = {"apiGroups": ["steelyard.dev"], "resources": KINDS, "verbs": ["list", "watch"]}
REPORT = READ | {"resources": [f"{kind}/status" for kind in KINDS], "verbs": ["update"]}
LOGIN = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["login"], "verbs": ["get"]}
IDLE = datasource("idle", constant(a=1, b=2, c=3))


def install_crds(cluster):
    cluster.apply("-f", crds.FILE)
    cluster.kubectl("wait", "--for=condition=Established", "-f", crds.FILE)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for program in (*kubernetes.PROGRAMS, "kubectl"):
        require(program, "run scripts/get-kubernetes")
    with AuditedCluster(tmp_path_factory.mktemp("resources")) as cluster:
        install_crds(cluster)
        yield cluster


@pytest.fixture(scope="module")
def prometheus(module_servers):
    return module_servers.start_prometheus({})


class Rules(Namespace):
    """A namespace, and an account for metricsd in it."""

    def __init__(self, cluster, servers, prometheus_url):
        super().__init__(cluster.api)
        self._cluster, self._servers = cluster, servers
        kubeconfig = self.api.write_kubeconfig(servers.folder / "kubeconfig", self.account("ours"))
        self.grant(READ, REPORT, LOGIN)
        self._url = prometheus_url
        self._flags = f"--watch-namespace={self.name}", f"--kubeconfig-path={kubeconfig}"

    def grant(self, *rules):
        self.patch("rbac.authorization.k8s.io/v1/roles", "ours", rules=rules)

    def start(self, *flags, files=(), ready=True):
        path = write(self._servers.folder / "files.yaml", *files)
        metricsd = Metricsd(path, self._url, *self._flags, *flags)
        if not files:
            metricsd.command.remove(f"--config-file={path}")
        metricsd.probe = "/readyz" if ready else "/livez"
        return self._servers.start(metricsd)

    def command(self, *flags):
        return run("steelyard-metricsd", f"--prometheus-url={self._url}", *self._flags, *flags)

    def kubectl(self, *arguments, **settings):
        return self._cluster.kubectl("-n", self.name, *arguments, **settings)

    def apply(self, *resources, flags=()):
        self.kubectl("apply", "-f-", *flags, input=yaml.safe_dump_all(resources))

    def is_ready(self, what, seconds=60):
        wait = "wait", "--for=condition=Ready", f"--timeout={seconds}s", what
        return self.kubectl(*wait, check=False).returncode == 0

    def status(self, plural, name):
        found = self.api.call("GET", self.path(f"steelyard.dev/v1/{plural}", name))
        status = found.get("status", {})
        return status if status.get("observedGeneration") == found["metadata"]["generation"] else {}

    def wait_for(self, plural, name, reason):
        """Returns the Ready condition's message."""

        def ready():
            conditions = self.status(plural, name).get("conditions", ())
            return [each for each in conditions if each["reason"] == reason]

        return wait_until(ready, f"{name} to be {reason}")[0]["message"]

    def writes(self):
        """The HTTP status of each attempt by metricsd to change something here."""
        events = map(json.loads, (self._cluster.folder / "audit.log").read_text().split("\n")[:-1])
        return [
            event["responseStatus"]["code"]
            for event in events
            if event["stage"] == "ResponseComplete"
            and event["verb"] not in ("get", "list", "watch")
            and event.get("objectRef", {}).get("namespace") == self.name
        ]


@pytest.fixture
def rules(cluster, servers, prometheus):
    return Rules(cluster, servers, prometheus.url)


def order(metricsd, name="p"):
    return "".join(metricsd.rank("abc", name).hosts)


def test_a_rule_is_applied_edited_broken_and_deleted(rules, prometheus, tmp_path):
    metricsd = rules.start()
    hot = step("hot", mapping={"knowledgeRef": "names"})
    good = pipeline(filters=[hot], weighers=[step("idle")])
    rules.apply(good)
    assert rules.wait_for("pipelines", "p", "Refused").startswith(
        "spec.filters[0].params.datasource: no Datasource is named 'hot'; "
    )
    names = resource("Knowledge", "names", mapping={"ip": "c"})
    rules.apply(IDLE, datasource("hot", constant(ip=1, stray=0)), names)
    assert rules.is_ready("pipeline/p")
    assert order(metricsd) == "ba"
    wait_until(lambda: rules.status("datasources", "idle").get("series") == 3, "the series")
    heading, row = map(str.split, rules.kubectl("get", "pipelines").stdout.splitlines())
    assert heading == ["NAME", "READY", "REASON", "HOSTS", "EXCLUDED", "UNMAPPED", "AGE"]
    assert row[:-1] == ["p", "True", "InForce", "3", "1", "1"]
    assert rules.status("pipelines", "p")["unmappedNames"] == ["stray"]

    exported = tmp_path / "exported.yaml"
    exported.write_text(rules.kubectl("get", "steelyard", "-oyaml", "--show-managed-fields").stdout)
    in_force = metricsd.events("the rules in force")[-1]["hash"]
    assert loading.load(exported, prometheus.url).hash == in_force
    assert "pipelines: 1" in rules.command("--check").stdout

    # Helm does not ask for strict validation, so the API server would drop an unknown key.
    typo = pipeline(filters=[hot], weighers=[step("idle") | {"wieght": -1}])
    rules.apply(typo, pipeline("other", weighers=[step("idle")]), flags=["--validate=false"])
    error = "spec.weighers[0].wieght: unknown key; did you mean 'weight'?"
    assert rules.wait_for("pipelines", "p", "Refused") == (
        f"{error} (its last good form stays in force)"
    )
    assert rules.is_ready("pipeline/other")
    assert (order(metricsd), order(metricsd, "other")) == ("ba", "cba")
    assert "wieght" in metricsd.cli("status").stdout
    checked, once = rules.command("--check"), rules.command("--once")
    assert (checked.returncode, once.returncode) == (2, 1)
    assert checked.stderr == f"error: Pipeline p: {error} (it is not in force)\n"
    assert "Ranking by other" in once.stdout

    listed = {"multiplier": -1, "params": [{"key": "datasource", "stringValue": "idle"}]}
    rules.apply(pipeline(filters=[hot], weighers=[listed]), flags=["--server-side"])
    assert rules.is_ready("pipeline/p")
    assert order(metricsd) == "ab"
    rules.kubectl("delete", "datasource/idle", "pipeline/other")
    assert "no Datasource is named 'idle'" in rules.wait_for("pipelines", "p", "Refused")
    assert order(metricsd) == "ab"
    rules.kubectl("delete", "pipeline/p")
    wait_until(lambda: [d.name for d in metricsd.status().datasources] == ["hot"], "the deletion")


def test_wait_does_not_pass_on_an_older_generation(rules):
    rules.apply(IDLE)
    metricsd = rules.start()
    assert rules.is_ready("datasource/idle")
    metricsd.stop()
    assert rules.is_ready("datasource/idle", seconds=0)
    rules.apply(datasource("idle", "up"))
    assert not rules.is_ready("datasource/idle", seconds=0)


def test_two_replicas_that_disagree_and_see_new_counts_at_each_poll_stop_writing(rules, start):
    def growing(_):
        return 200, vector(*map(str, range(len(store.requests)))), {}

    def refreshes():
        """How often the counts of two resources may have been written by now."""
        return 2 * ((time.monotonic() - began) // DETAILS_SECONDS)

    store, began = start(stand_in(growing)), time.monotonic()
    rules.apply(datasource("d", interval="100ms", maxAge="1h"), pipeline(weighers=[step("d")]))
    replicas = [rules.start(f"--prometheus-url={store.url}") for _ in range(2)]

    def polls(count):
        goal = len(store.requests) + count
        wait_until(lambda: len(store.requests) > goal, "more polls")

    assert rules.is_ready("pipeline/p")
    polls(60)
    assert 2 <= rules.writes().count(200) <= 2 + refreshes()  # one for each resource
    assert all(each.status().datasources[0].series > 30 for each in replicas)

    replicas[1].stop()
    rules.start(f"--prometheus-url=http://127.0.0.1:{free_port()}")
    assert "Connection refused" in rules.wait_for("datasources", "d", "NoData")
    assert "spec.weighers[0]: no fresh data" in rules.wait_for("pipelines", "p", "NoData")
    polls(40)
    assert 4 <= rules.writes().count(200) <= 4 + refreshes()
    assert len(rules.writes()) <= 6 + 2 * refreshes()  # with those that lost a race


def test_a_secret_goes_only_where_it_allows_and_is_rotated(rules, start):
    def guarded(request):
        is_valid = request.headers["Authorization"] == f"Bearer {store.token}"
        return 200 if is_valid else 401, vector("a"), {}

    def data(token):
        return {"token": base64.b64encode(token.encode()).decode()}

    store, other = start(stand_in(guarded)), start(stand_in(guarded))
    store.token = "first-secret"
    for name in "login", "unlisted":
        allows = {"annotations": {"steelyard.dev/url": store.url}}
        rules.create("secrets", name, allows, data=data(store.token))
    token = {"bearerTokenSecret": {"name": "login", "key": "token"}, "interval": "200ms"}
    rules.apply(
        datasource("ours", url=store.url, **token),
        datasource("elsewhere", url=other.url, **token),
        datasource("unlisted", url=store.url, bearerTokenSecret={"name": "unlisted", "key": "k"}),
        datasource("barred", url=f"http://127.0.0.1:{free_port()}"),
        datasource("file", bearerTokenFile="token"),
    )
    metricsd = rules.start(f"--allow-url={store.url}", f"--allow-url={other.url}")
    assert rules.is_ready("datasource/ours")
    for name, cause in {
        "elsewhere": f"bearerTokenSecret: the Secret 'login' is not for {other.url}",
        "unlisted": "bearerTokenSecret: missing permission to get 'unlisted'",
        "barred": "url: metricsd's --allow-url allows only",
        "file": "bearerTokenFile: a resource in a cluster cannot name a file",
    }.items():
        assert f"spec.prometheus.{cause}" in rules.wait_for("datasources", name, "Refused")

    store.token = "second-secret"
    assert "did not accept the credentials" in rules.wait_for("datasources", "ours", "NoData")
    rules.patch("secrets", "login", data=data(store.token))
    assert rules.is_ready("datasource/ours")
    assert other.requests == []
    shown = (
        metricsd.output()
        + str(metricsd.status())
        + rules.kubectl("get", "steelyard", "-oyaml").stdout
    )
    assert "first-secret" not in shown
    assert "second-secret" not in shown


def test_files_and_the_cluster_together(rules):
    ours = pipeline("ours", weighers=[step("idle")])
    metricsd = rules.start(files=[IDLE, ours])
    rules.apply(pipeline(weighers=[step("idle", weight=-1)]), pipeline("ours"))
    assert rules.is_ready("pipeline/p")
    assert "in metricsd's files has this name" in rules.wait_for("pipelines", "ours", "Refused")
    assert (order(metricsd), order(metricsd, "ours")) == ("abc", "cba")
    metricsd.reload(datasource("idle", constant(a=3, b=2, c=1)))
    assert rules.is_ready("pipeline/ours")
    assert order(metricsd) == "cba"


def test_explain_describes_the_keys_and_the_examples_are_accepted(rules):
    for key, words in {
        "pipeline.spec.filters.params.onStale": "younger than maxAge",
        "datasource.spec.prometheus.interval": "Default: 30s",
        "pipeline.status.excluded": "filters exclude",
    }.items():
        assert words in " ".join(rules.kubectl("explain", key).stdout.split())
    for path in (CHECKOUT / "examples").glob("*.yaml"):
        if "schemas/metricsd.json" in (text := path.read_text()):
            text = text.replace("cortex.cloud/v1alpha1", "steelyard.dev/v1")
            rules.kubectl("apply", "--dry-run=server", "-f-", input=text)


def test_missing_rights_missing_crds_and_an_outage_are_waited_out(cluster, rules):
    def is_held_up_by(cause):
        reply = metricsd.get("/readyz")
        return reply.status_code == 503 and cause in reply.text

    cluster.kubectl("delete", "crd", "knowledges.steelyard.dev")
    rules.apply(IDLE, pipeline(weighers=[step("idle")]))
    rules.grant(LOGIN)
    metricsd = rules.start(ready=False)
    wait_until(lambda: is_held_up_by("missing permission to list pipelines"), "the refusal")
    rules.grant(READ)
    wait_until(lambda: is_held_up_by("install Steelyard's CRDs"), "the missing CRD")
    assert not metricsd.status().ready
    install_crds(cluster)
    metricsd.wait_ready()
    assert order(metricsd) == "cba"
    wait_until(lambda: "permission to update the status" in metricsd.output(), "the refusal")
    rules.grant(READ, REPORT)
    assert rules.is_ready("pipeline/p")

    cluster.api.stop()
    try:
        wait_until(lambda: "no connection" in metricsd.output(), "the outage")
        assert (order(metricsd), metricsd.answers("/readyz")) == ("cba", True)
        assert rules.command("--check").returncode == 2
        with_files = rules.start(files=[datasource("d", constant(a=1)), pipeline("ours")])
        assert [each.name for each in with_files.status().pipelines] == ["ours"]
    finally:
        cluster.api.start()
    rules.apply(pipeline(weighers=[step("idle", weight=-1)]))
    wait_until(lambda: order(metricsd) == "abc", "the edit")
    wait_until(lambda: len(with_files.status().pipelines) == 2, "the cluster's pipeline")


def test_a_replica_that_would_have_no_pipeline_is_not_ready(rules):
    rules.apply(IDLE, pipeline(weighers=[step("idle") | {"wieght": 2}]))
    metricsd = rules.start(ready=False)
    wait_until(lambda: "every Pipeline is refused" in metricsd.get("/readyz").text, "the reason")
    assert (
        "some resources are refused" in metricsd.post("/extender/p/filter", {"NodeNames": []}).text
    )
    rules.apply(pipeline(weighers=[step("idle")]))
    metricsd.wait_ready()
