"""Files as kubectl prints them, and as Cortex's users write them."""

import pytest
import yaml

from lab import crds, schemas
from lab.processes import CHECKOUT
from metricsd.config import loading
from steelyard.daemon.documents import ConfigError
from tests.metricsd.builders import datasource, load, pipeline, resource, step, write

SEE = "; see the table of equivalents in docs/guides/metricsd-resources.md#coming-from-cortex"


def errors(*resources):
    with pytest.raises(ConfigError) as caught:
        load(*resources)
    return [str(each).split(": ", 1)[1] for each in caught.value.problems]


def listed(*items, kind="List"):
    return {"apiVersion": "v1", "kind": kind, "items": list(items), "metadata": {}}


def test_the_crds_are_up_to_date():
    assert crds.FILE.read_text("utf-8") == schemas.custom_resources(), "run `make schemas`"


@pytest.mark.parametrize("kind", ["List", "DatasourceList"])
def test_a_list_with_all_that_kubernetes_adds_is_the_same_configuration(kind):
    added = {"uid": "1", "generation": 2, "managedFields": [{"f:spec": {}}], "finalizers": ["a"]}
    stored = datasource("d") | {"metadata": {"name": "d", **added}, "status": {"series": 3}}
    assert load(listed(stored, kind=kind), listed()).hash == load(datasource("d")).hash


def test_an_error_in_a_list_is_on_its_own_line(tmp_path):
    path = write(tmp_path / "c.yaml", listed(datasource("d"), datasource("e", intreval="1s"), None))
    with pytest.raises(ConfigError) as caught:
        loading.load(path, "http://store")
    lines = path.read_text().splitlines()
    assert [lines[p.line - 1].strip() for p in caught.value.problems] == ["intreval: 1s", "- null"]
    assert errors(listed() | {"items": "none"}) == ["items: expected a list"]


def test_a_file_that_names_a_secret_loads_with_a_warning():
    [warning] = load(datasource("d", bearerTokenSecret={"name": "a", "key": "b"})).warnings
    assert "bearerTokenSecret: a Secret is read only for a resource in a cluster" in str(warning)


def weighing(*params, **keys):
    return datasource("d"), pipeline(weighers=[{"name": "generic", "params": list(params), **keys}])


SOURCE = {"key": "datasource", "stringValue": "d"}


def test_multiplier_and_listed_params_mean_what_our_keys_do():
    theirs = weighing(
        SOURCE,
        {"key": "scale", "stringListValue": ["0", "10"]},
        {"key": "mapping.label", "stringValue": "host"},
        {"key": "subtract.attribute", "stringValue": "vcpus"},
        {"key": "subtract.factor", "floatValue": 0.5},
        multiplier=0,
    )
    size = {"attribute": "vcpus", "factor": 0.5}
    ours = step("d", weight=0, scale=[0, 10], mapping={"label": "host"}, subtract=size)
    assert load(*theirs).pipelines == load(datasource("d"), pipeline(weighers=[ours])).pipelines


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        (weighing(SOURCE, weight=1, multiplier=2), "multiplier: cannot be combined with weight"),
        (weighing(SOURCE, SOURCE), "params[1].key: 'datasource' is already set"),
        (weighing(SOURCE, SOURCE | {"key": "datasource.a"}), "'datasource.a' is already set"),
        (weighing(SOURCE | {"intValue": 1}), "params[0]: expected key, and one of stringValue"),
        (weighing("d"), "params[0]: expected key"),
        (weighing(SOURCE, SOURCE | {"key": "scael"}), "did you mean 'scale'?"),
        (weighing(SOURCE | {"stringValue": "e"}), "params.datasource: no Datasource is named 'e'"),
    ],
)
def test_mistakes_in_those(resources, message):
    [error] = errors(*resources)
    assert message in error


STORED = {"databaseSecretRef": {"name": "db"}}
TYPED = {"query": "x", "type": "vrops_host_metric", "secretRef": {}, "timeRange": "1h"}
BUILT_IN = {"name": "vmware_binpack", "params": [{"key": "weights", "floatMapValue": {"a": 1}}]}
LACKING = {
    "spec.weighers[0].name: metricsd has no step 'vmware_binpack', only 'generic'": pipeline(
        weighers=[BUILT_IN | {"multiplier": 2}]
    ),
    "spec.filters[0].name: metricsd has no step 'taint', only 'generic'": pipeline(
        filters=[{"name": "taint"}]
    ),
    "spec.type: metricsd has no type of pipeline 'detector', only 'filter-weigher'": pipeline(
        type="detector", detectors=[], createDecisions=True
    ),
    "spec.ignorePreselection: a key of Cortex's": pipeline(ignorePreselection=True),
    "spec.type: metricsd has no type of datasource 'openstack', only 'prometheus'": resource(
        "Datasource", "d", type="openstack", openstack={"type": "nova"}, **STORED
    ),
    "spec.prometheus.type: metricsd has no type of metric 'vrops_host_metric', only 'generic'": (
        resource("Datasource", "d", type="prometheus", prometheus=TYPED, **STORED)
    ),
    "spec.extractor.name: metricsd has no extractor 'host_az_extractor'": resource(
        "Knowledge", "k", extractor={"name": "host_az_extractor"}, recency="1m", dependencies={}
    ),
    "kind: should be Datasource, Knowledge or Pipeline": resource("KPI", "k"),
}


@pytest.mark.parametrize("message", LACKING)
def test_what_only_cortex_has_gets_one_line_that_points_to_the_table(message):
    assert errors(LACKING[message] | {"apiVersion": "cortex.cloud/v1alpha1"}) == [message + SEE]


def test_the_table_is_there_and_the_manuals_examples_load():
    manual = (CHECKOUT / "docs/guides/metricsd-resources.md").read_text()
    assert "\n## Coming from Cortex\n" in manual
    blocks = [each.partition("```")[0] for each in manual.split("```yaml")[1:]]
    written = [each for block in blocks for each in yaml.safe_load_all(block)]
    assert len(load(*(each for each in written if each["kind"] != "Secret")).pipelines) == 2
