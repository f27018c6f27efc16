import re

import pytest

from lab.processes import CHECKOUT
from metricsd.config import loading as config
from metricsd.config import promql
from steelyard.daemon.documents import ConfigError
from tests.metricsd.builders import datasource, load, pipeline, resource, step, write

EXAMPLE = CHECKOUT / "examples/nova-pipeline.yaml"
URL = "http://127.0.0.1:9090"
OAUTH2 = {"tokenUrl": URL, "clientId": "me", "clientSecretFile": "absent"}


def weigher(**params):
    return [datasource("d"), pipeline(weighers=[step("d", **params)])]


BROKEN = {
    "kind: should be Datasource, Knowledge or Pipeline; did you mean 'Pipeline'?": [
        resource("Pipelin", "p")
    ],
    "apiVersion: should be": [datasource("d") | {"apiVersion": "v1"}],
    "metadata.name: the Datasource at": [datasource("d"), datasource("d")],
    "alias: 'd' already names the Datasource 'd'": [datasource("d"), datasource("e", alias="d")],
    "maxage: unknown key; did you mean 'maxAge'?": [datasource("d", maxage="1m")],
    "query: not valid PromQL": [datasource("d", "rate(x[5m]")],
    "query: not valid PromQL: cannot convert": [datasource("d", "x offset 1e30")],
    "query: not valid PromQL: to compare, write ==": [datasource("d", "bad = 1")],
    "query: not valid PromQL: a syntax error": [datasource("d", 'x{a="b"} y')],
    "caFile: holds no PEM certificate": [datasource("d", caFile="c.yaml")],
    "query: over the limit of 256 operators": [datasource("d", "x+" * 8000 + "x")],
    "interval: '30' is not a duration": [datasource("d", interval=30)],
    "maxAge: must be longer than interval": [datasource("d", maxAge="30s")],
    "url: expected a base URL": [datasource("d", url="prometheus:9090")],
    "queryParams.query: set the datasource's own": [datasource("d", queryParams={"query": "x"})],
    "oauth2.clientSecretFile: cannot be read": [datasource("d", oauth2=OAUTH2)],
    "oauth2.tokenUrl: expected an http": [datasource("d", oauth2=OAUTH2 | {"tokenUrl": "a/b"})],
    "sigv4: cannot be combined with oauth2": [
        datasource("d", oauth2=OAUTH2, sigv4={"region": "a"})
    ],
    "caFile: cannot be read": [datasource("d", caFile="absent.pem")],
    "certFile: certFile and keyFile go together": [datasource("d", keyFile="k")],
    "spec: set either mapping, or datasource": [resource("Knowledge", "k", description="")],
    "spec.to: datasource, from and to go together": [
        datasource("d"),
        resource("Knowledge", "k", datasource="d", **{"from": "a"}),
    ],
    "params.datasource: no Datasource is named 'idel'; did you mean 'idle'?": [
        datasource("idle"),
        pipeline(weighers=[step("idel")]),
    ],
    "mapping.knowledgeRef: no Knowledge is named 'k'": weigher(mapping={"knowledgeRef": "k"}),
    "mapping.transform: 'sprig' is not a function": weigher(mapping={"transform": "{{ sprig }}"}),
    "mapping.labels: cannot be combined": weigher(mapping={"label": "a", "labels": ["b"]}),
    "labels: a compound key cannot": weigher(mapping={"labels": ["a", "b"], "transform": "c"}),
    "scale: expected minmax, raw, or two rising numbers": weigher(scale=[1, 0]),
    "params.scale: expected minmax": weigher(scale="01"),
    "weight: should be a finite number": weigher(weight="inf"),
    "weighers[1].id: an earlier step is known as 'd' too": [
        datasource("d"),
        pipeline(weighers=[step("d"), step("d")]),
    ],
    "filters[0].params.mapping: the key (instance) does not have as many labels": [
        datasource("d"),
        pipeline(filters=[step("d")], weighers=[step("d", mapping={"labels": ["a", "b"]})]),
    ],
    "onMissing: would exclude every host": [
        datasource("d", "x > 5"),
        pipeline(filters=[step("d", onMissing="exclude")]),
    ],
    "exclude: required when checkQuery is false": [
        datasource("d", "range_median(x)", checkQuery=False),
        pipeline(filters=[step("d")]),
    ],
}


@pytest.mark.parametrize(("message", "resources"), BROKEN.items(), ids=list(BROKEN))
def test_a_broken_resource_gets_one_error_with_file_line_and_key(message, resources):
    with pytest.raises(ConfigError) as caught:
        load(*resources)
    [problem] = caught.value.problems
    assert re.search(r"c\.yaml:\d+: .*" + re.escape(message), str(problem))


def test_every_error_is_reported_on_its_own_line(tmp_path):
    text = EXAMPLE.read_text().replace("weight:", "wieght:").replace("> 0.005", ">")
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        config.load(tmp_path, URL)
    lines = [text.splitlines()[problem.line - 1].strip() for problem in caught.value.problems]
    assert lines == ["query: |", "wieght: 1.0"]


def test_references_are_checked_in_and_to_resources_that_have_other_errors():
    steps = [step("alias"), step("typo", scale="?", mapping={"knowledgeRef": "k"})]
    with pytest.raises(ConfigError) as caught:
        load(datasource("d", alias="alias", interval="?"), pipeline(weighers=steps))
    keys = [problem.key[-1] for problem in caught.value.problems]
    assert keys == ["interval", "datasource", "scale", "knowledgeRef"]


@pytest.mark.parametrize("broken", ["kind: [", "kind: Datasource\nspec: {prometheus: {query: x}}"])
def test_a_resource_whose_name_cannot_be_read_may_be_the_one_meant(tmp_path, broken):
    write(tmp_path / "a.yaml", pipeline(weighers=[step("d")]))
    (tmp_path / "b.yaml").write_text(broken)
    with pytest.raises(ConfigError) as caught:
        config.load(tmp_path, URL)
    assert {problem.file for problem in caught.value.problems} == {str(tmp_path / "b.yaml")}


@pytest.mark.parametrize(
    "settings",
    [{"url": "http://me:hunter2@host"}, {"headers": {"X-Key": "hunter2\nX: y"}}],
    ids=["url", "header"],
)
def test_errors_quote_no_secret(settings):
    with pytest.raises(ConfigError) as caught:
        load(datasource("d", **settings))
    assert "hunter2" not in str(caught.value)


def test_a_file_saved_on_windows_loads_the_same(tmp_path):
    saved = tmp_path / "saved.yaml"
    saved.write_text(f"---\n{EXAMPLE.read_text()}---\n", encoding="utf-8-sig", newline="\r\n")
    clean, other = config.load(EXAMPLE, URL), config.load(saved, URL)
    assert [d.spec for d in other.datasources.values()] == [
        d.spec for d in clean.datasources.values()
    ]
    assert other.knowledges == clean.knowledges
    assert other.pipelines.keys() == clean.pipelines.keys()


def test_a_folder_is_one_configuration_without_its_hidden_files(tmp_path):
    write(tmp_path / "a.yaml", pipeline(filters=[step("alias")], weighers=[step("d")]))
    write(tmp_path / "b.yml", datasource("d", alias="alias", interval="10s"))
    write(tmp_path / ".b.yaml", datasource("d"))
    loaded = config.load(tmp_path, URL)
    assert loaded.pipelines["p"].datasources == {"d"}
    assert (loaded.datasources["d"].url, loaded.datasources["d"].max_age) == (URL, 30)


def test_an_emptied_file_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="holds no resources"):
        config.load(write(tmp_path / "c.yaml"), URL)


@pytest.mark.parametrize(
    ("query", "rule"),
    [
        ("x > 5", "present"),
        ("(up == 0)", "present"),
        ("x > 5 or y > 3", "present"),
        ("max by (instance) (x > 5)", "present"),
        ('label_replace(x > 5, "a", "b", "", "")', "present"),
        ("(up == 0) * on (instance) group_left (nodename) node_uname_info", "present"),
        ("x and on (instance) y > 5", "present"),
        ("x > 5 unless maintenance", "present"),
        ("(x > bool 5) == 1", "present"),
        ("max_over_time((up == 0)[5m:])", "present"),
        ('up == 0 or absent(up{instance="a"})', "present"),
        ("x > bool 5 or absent_over_time(x[5m])", "nonzero"),
        ("x", "nonzero"),
        ('x{a=">"} # y > 5', "nonzero"),
        ("x > bool 5", "nonzero"),
        ("max by (instance) (x > bool 5)", "nonzero"),
        ("(x > bool 5) and on (instance) role == 1", "nonzero"),
        ("x > 5 or up * 0", "nonzero"),
        ("errors / (requests > 0)", "nonzero"),
    ],
)
def test_the_exclude_rule_follows_from_the_query(query, rule):
    assert promql.default_exclude(query) == rule


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ({"params": {"datasource": "d", "shadow": True}}, "belongs one level up, beside 'params'"),
        ({"params": {"datasource": "d"}, "maxExcluded": 0.5}, "belongs under 'params'"),
    ],
)
def test_a_key_at_the_wrong_level_is_told_where_it_belongs(written, hint):
    with pytest.raises(ConfigError, match=hint):
        load(datasource("d"), pipeline(filters=[written]))
