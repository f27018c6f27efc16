"""Which of a cluster's resources are in force, with no cluster."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricsd.cluster import admission
from metricsd.cluster.admission import Outcome, Policy
from metricsd.config.linking import EMPTY
from metricsd.config.secrets import Secret, Secrets
from metricsd.evaluation import scoring
from tests.metricsd.builders import datasource, hosts, load, pipeline, resource, step

URL = "http://127.0.0.1:9090"
KEY = {"name": "login", "key": "k"}
NAMES = resource("Knowledge", "names", datasource="uname", **{"from": "a", "to": "b"})
GOOD = [
    datasource("cpu", "x > bool 85", alias="hot"),
    datasource("uname"),
    NAMES,
    pipeline(filters=[step("hot", onMissing="exclude", mapping={"knowledgeRef": "names"})]),
]


class Cluster:
    """Gives objects a uid and a generation, as the API server does."""

    def __init__(self, *resources, files=(), allowed=(), secrets=None):
        self.files, self.policy = load(*files) if files else EMPTY, Policy(URL, allowed)
        self.secrets, self.outcome = Secrets(secrets or {}), Outcome()
        self._entries, self._clock = {}, itertools.count(1000)
        self.apply(*resources)

    def apply(self, *resources):
        for each in resources:
            key, now = (each["kind"], each["metadata"]["name"]), str(next(self._clock))
            old = self._entries.get(key)
            meta = {
                "uid": old.uid if old else now,
                "creationTimestamp": old.created if old else now,
                "generation": old.generation + 1 if old else 1,
            }
            item = each | {"metadata": each["metadata"] | meta}
            self._entries[key] = admission.read(item, self.policy)
        self.outcome = admission.admit(
            self._entries.values(), self.outcome, self.files, self.policy, self.secrets
        )
        return self

    def delete(self, kind, name):
        del self._entries[kind, name]
        return self.apply()

    def restart(self):
        self.outcome = Outcome()
        return self.apply()

    @property
    def config(self):
        return self.outcome.config

    @property
    def refused(self):
        return list(map(str, self.config.refused))

    def query_of(self, name="p"):
        return self.config.datasources[self.config.pipelines[name].filters[0].datasource].spec.query


def test_any_order_of_arrival_gives_what_a_file_gives():
    expected = load(*GOOD).hash
    for order in itertools.permutations(GOOD):
        cluster = Cluster()
        for each in order:
            cluster.apply(each)
        assert (cluster.config.hash, cluster.refused) == (expected, [])


def test_a_bad_edit_to_a_datasource_changes_nothing_until_a_restart():
    cluster = Cluster(*GOOD)
    before = cluster.config
    cluster.apply(datasource("cpu", "x >"))
    [refused] = cluster.refused
    assert refused.startswith("Datasource cpu: spec.prometheus.query: not valid PromQL")
    assert refused.endswith("(its last good form stays in force)")
    assert (cluster.config.hash, cluster.config.datasources) == (before.hash, before.datasources)
    assert cluster.restart().config.pipelines == {}
    assert [each.endswith("(it is not in force)") for each in cluster.refused] == [True, True]


def test_a_pipelines_last_good_form_follows_good_edits_to_its_datasources():
    cluster = Cluster(*GOOD).apply(pipeline(filters=[step("typo")]))
    cluster.apply(datasource("cpu", "x > bool 90", alias="hot"))
    assert cluster.query_of() == "x > bool 90"


def test_a_pipeline_keeps_the_old_datasource_if_the_new_one_would_break_it():
    cluster = Cluster(*GOOD, pipeline("other", filters=[step("cpu")]))
    cluster.apply(datasource("cpu", "x > 85", alias="hot")).apply().apply()
    assert (cluster.query_of("p"), cluster.query_of("other")) == ("x > bool 85", "x > 85")
    assert cluster.config.datasources.keys() == {"cpu", "cpu@old", "uname"}
    [refused] = cluster.refused
    assert refused.startswith("Pipeline p: spec.filters[0].params.onMissing: would exclude every")
    cluster.apply(pipeline(filters=[step("cpu")]))
    assert (cluster.config.datasources.keys(), cluster.refused) == ({"cpu", "uname"}, [])


@pytest.mark.parametrize("gone", GOOD[:3], ids=lambda each: each["metadata"]["name"])
def test_what_is_deleted_runs_on_only_for_those_that_used_it(gone):
    cluster = Cluster(*GOOD)
    before, kind, name = cluster.config, gone["kind"], gone["metadata"]["name"]
    cluster.delete(kind, name)
    assert (cluster.config.hash, cluster.config.datasources) == (before.hash, before.datasources)
    [refused] = cluster.refused
    assert f"no {kind} is named" in refused

    params = {"mapping": {"knowledgeRef": name}} if kind == "Knowledge" else {}
    cluster.apply(pipeline("new", filters=[step("cpu" if params else name, **params)]))
    assert cluster.config.pipelines.keys() == {"p"}
    assert cluster.apply(gone).refused == []


def test_nothing_is_left_once_all_are_deleted():
    cluster = Cluster(*GOOD)
    for each in GOOD:
        cluster.delete(each["kind"], each["metadata"]["name"])
    assert cluster.config.hash == EMPTY.hash


def test_an_object_that_is_made_again_has_no_last_good_form():
    cluster = Cluster(*GOOD)
    del cluster._entries["Pipeline", "p"]  # both changes are seen at once
    assert cluster.apply(pipeline(filters=[step("typo")])).config.pipelines == {}


def test_a_file_has_its_names_to_itself_and_the_cluster_may_use_them():
    cluster = Cluster(datasource("cpu", "y"), datasource("hot"), *GOOD[1:], files=GOOD[:1])
    assert cluster.query_of() == "x > bool 85"
    assert [each.split(": ")[2] for each in cluster.refused] == [
        "a Datasource in metricsd's files has this name, and is used instead (it is not in force)",
        "'hot' already names the Datasource 'cpu' (it is not in force)",
    ]


@pytest.mark.parametrize("rival", [datasource("older", alias="hot"), datasource("hot")])
def test_an_alias_stays_with_the_datasource_that_has_it(rival):
    cluster = Cluster(datasource("older"), *GOOD).apply(rival).apply()
    [refused] = cluster.refused
    assert "'hot' already names the Datasource 'cpu'" in refused
    assert cluster.query_of() == "x > bool 85"


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


OAUTH2 = {"tokenUrl": f"{URL}/token", "clientId": "me", "clientSecretRef": KEY}
FORBIDDEN = {
    "bearerTokenFile: a resource in a cluster cannot name a file": {"bearerTokenFile": "t"},
    "use passwordSecret": {"basicAuth": {"username": "me", "passwordFile": "p"}},
    "use caSecret": {"caFile": "ca"},
    "use keySecret": {"certFile": "c", "keyFile": "k"},
    "use clientSecretRef": {"oauth2": OAUTH2 | {"clientSecretRef": None, "clientSecretFile": "s"}},
    "oauth2.caFile: a resource in a cluster": {"oauth2": OAUTH2 | {"caFile": "ca"}},
    "timeout: over the limit of 120s": {"timeout": "1h"},
    "sigv4: ": {"sigv4": {"region": "eu-west-1"}},
    "headers.HOST: it could choose a server": {"headers": {"HOST": "other"}},
    "headerSecrets.Host: it could choose a server": {"headerSecrets": {"Host": KEY}},
    "url: metricsd's --allow-url allows only": {"url": "http://store/b"},
    "url: expected a base URL": {"url": "http://store/a/admin?"},
    "tokenUrl: metricsd's --allow-url": {"oauth2": OAUTH2 | {"tokenUrl": "http://issuer"}},
    "'login' is not for http://store/a/2": {"url": "http://store/a/2", "bearerTokenSecret": KEY},
    f"'login' is not for {URL}": {"bearerTokenSecret": KEY},
    "'login' is not for this tokenUrl": {"url": "http://store/a/1", "oauth2": OAUTH2},
    "'login' has no key 'x'": {"url": "http://store/a/1", "caSecret": KEY | {"key": "x"}},
    "'plain' is not for": {"headerSecrets": {"X-Key": KEY | {"name": "plain"}}},
    "caSecret: no Secret is named 'absent'": {"caSecret": KEY | {"name": "absent"}},
    "caSecret.namespace: unknown key": {"caSecret": KEY | {"namespace": "other"}},
    "nested deeper than 64 levels": nested(500),
}


@pytest.mark.parametrize(("message", "keys"), FORBIDDEN.items(), ids=list(FORBIDDEN))
def test_a_datasource_reaches_only_what_it_is_given(message, keys):
    secrets = {
        "login": Secret.of({"steelyard.dev/url": "http://store/a/1"}, {"k": b"hunter22"}),
        "plain": Secret.of({}, {"k": b"hunter22"}),
        "absent": "no Secret is named 'absent'",
    }
    fine = datasource("fine", url="http://store/a/1", bearerTokenSecret=KEY)
    cluster = Cluster(fine, datasource("d", **keys), allowed=["http://store/a"], secrets=secrets)
    assert cluster.config.datasources.keys() == {"fine"}
    assert message in "\n".join(cluster.refused)
    assert "hunter22" not in repr(cluster.outcome)


def test_a_key_at_the_wrong_level_is_refused():
    [refused] = Cluster(pipeline() | {"filters": []}).refused
    assert refused.startswith("Pipeline p: filters: unknown key")


def test_the_newest_are_refused_past_the_limit(monkeypatch):
    monkeypatch.setattr(admission, "RESOURCES_PER_KIND", 2)
    cluster = Cluster(pipeline("c"), pipeline("b")).apply(pipeline("a"))
    assert cluster.refused == ["Pipeline a: over the limit of 2 of this kind (it is not in force)"]


FORMS = [
    *GOOD,
    datasource("cpu", "x > 85", alias="hot"),
    datasource("cpu", "x >"),
    datasource("cpu", checkQuery=False),
    datasource("uname", alias="hot"),
    datasource("hot"),
    resource("Knowledge", "names", datasource="hot", **{"from": "a", "to": "b"}),
    resource("Knowledge", "names"),
    pipeline(filters=[step("typo")]),
    pipeline(
        "q", filters=[step("cpu")], weighers=[step("uname", mapping={"knowledgeRef": "names"})]
    ),
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(FORMS), st.integers(0, 3)), max_size=15))
def test_whatever_happens_a_good_pipeline_stays_and_can_be_evaluated(changes):
    cluster = Cluster(*GOOD)
    for form, dice in changes:
        key, kept = (form["kind"], form["metadata"]["name"]), set(cluster.config.pipelines)
        if dice == 0 and key in cluster._entries:
            cluster.delete(*key)
            kept.discard(key[1])
        else:
            cluster.apply(form)
        config = cluster.config
        assert kept <= config.pipelines.keys()
        results = {name: hosts(a=1) for name in config.datasources}
        tables = {name: scoring.build_table(k, results) for name, k in config.knowledges.items()}
        for each in config.pipelines.values():
            assert each.datasources <= config.datasources.keys()
            assert not scoring.evaluate(each, results, tables).decisions.stale_steps
        assert (cluster.apply().config.hash, cluster.config.refused) == (
            config.hash,
            config.refused,
        )
        if not config.refused:
            fresh = admission.admit(
                cluster._entries.values(), Outcome(), EMPTY, cluster.policy, cluster.secrets
            )
            assert fresh.config.hash == config.hash
