"""The JSON Schemas say what the loaders do, as far as one key at a time can."""

import json
import re

import jsonschema
import pydantic
import pytest
import yaml

from allocator.config.jobs import CollectorsFrom
from allocator.config.loading import ConfigSource
from allocator.config.settings import Settings
from allocator.config.top_level import ConfigFile
from lab import schemas
from lab.processes import CHECKOUT
from metricsd.config import loading as metricsd_config
from metricsd.config.resources import Datasource, Knowledge, Pipeline
from steelyard.daemon import documents
from steelyard.daemon.documents import ConfigError
from steelyard.daemon.schema import _models_in

VALIDATORS = {
    path.stem: jsonschema.Draft7Validator(json.loads(path.read_bytes()))
    for path in schemas.FOLDER.glob("*.json")
}
ROOTS = {"allocator": [ConfigFile], "metricsd": [Datasource, Knowledge, Pipeline]}
NOT_OURS = {"collector.yaml", "targets.yaml"}  # Prometheus's formats
EXAMPLES = sorted(p for p in (CHECKOUT / "examples").glob("*.yaml") if p.name not in NOT_OURS)


def as_an_editor_reads(text):
    return json.loads(json.dumps(list(yaml.safe_load_all(text))))


def faults(name, text):
    errors = (e for each in as_an_editor_reads(text) for e in VALIDATORS[name].iter_errors(each))
    return [f"{cause.json_path}: {cause.message}" for e in errors for cause in causes(e)]


def causes(error):
    return [cause for inner in error.context for cause in causes(inner)] or [error]


def loads(name, text, folder):
    path = folder / "config.yaml"
    path.write_text(text)
    try:
        ConfigSource(path).load() if name == "allocator" else metricsd_config.load(path, "")
    except ConfigError:
        return False
    return True


def test_the_files_are_valid_and_up_to_date():
    found = {path.name: path.read_text("utf-8") for path in schemas.FOLDER.glob("*.json")}
    assert found == schemas.files(), "run `make schemas`"
    for validator in VALIDATORS.values():
        validator.check_schema(validator.schema)


@pytest.mark.parametrize("name", ROOTS)
def test_only_the_sections_of_a_file_are_defined_under_plain_names(name):
    schema = VALIDATORS[name].schema
    defined = set(schema["definitions"])
    assert defined == set(re.findall(r'"#/definitions/([^"]+)"', json.dumps(schema)))
    # If two models share a name, pydantic prefixes each with its module: rename one of them.
    assert [each for each in defined if not re.fullmatch("[A-Z][A-Za-z0-9]*", each)] == []


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_passes_the_schema_that_it_names(path):
    text = path.read_text()
    # An editor reads the comment of each document apart.
    named = {each.partition("$schema=")[2].partition("\n")[0] for each in text.split("\n---\n")}
    name = "allocator" if path.stem == "allocator" else "metricsd"
    assert named == {f"../schemas/{name}.json"}
    assert faults(name, text) == []


JOB = "config: {scrape_configs: [{job_name: a, %s}]}"
SETTINGS = JOB % "" + "\nsteelyard: {%s}"
RESOURCE = "{apiVersion: cortex.cloud/v1alpha1, kind: %s, metadata: {name: a}, spec: {%s}}\n"
QUERY = RESOURCE % ("Datasource", "type: prometheus, prometheus: {query: up, %s}")
PIPELINE = QUERY % "alias: b" + "---\n" + RESOURCE % ("Pipeline", "%s")
WEIGHER = PIPELINE % "weighers: [{name: generic, params: {datasource: b, %s}}]"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("allocator", JOB % "static_configs: [{labels: {port: 8080, on: true, v: 1.10, no: }}]"),
        ("allocator", JOB % "relabel_configs: [{action: Keep, regex: true}]"),
        ("allocator", JOB % "relabel_configs: [&a {action: drop}, {<<: *a, regex: 1}]"),
        ("allocator", JOB % "scrape_interval: 1d, a_key_of_a_newer_prometheus: 1"),
        ("allocator", JOB % "" + "\ncollector_namespace: a\ncollector_selector: {matchlabels: {}}"),
        ("allocator", SETTINGS % "lost_after: 1.5m, rebalance: {cooldown: 0}, metricsd: "),
        ("allocator", SETTINGS % "weight_overrides: [{match: {shard: 1}, weight: '3'}]"),
        ("allocator", "prometheus_cr: {enabled: true, scrape_interval: 30000000000}"),
        ("metricsd", "---\n" + QUERY % "interval: 1m30s, headers: {X-Scope-OrgID: 7}" + "---\n"),
        ("metricsd", WEIGHER % "scale: [-1, 0.5], mapping: {transform: '{{ .a }}'}"),
        ("metricsd", RESOURCE % ("Knowledge", "mapping: {'10.0.0.5:9100': 17}")),
    ],
)
def test_what_loads_passes(name, text, tmp_path):
    assert loads(name, text, tmp_path)
    assert faults(name, text) == []


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("allocator", SETTINGS % "colectors: []", "colectors"),
        ("allocator", SETTINGS % "rebalance: {tolerence: 0.1}", "tolerence"),
        (
            "allocator",
            SETTINGS % "collectors: [collector-0]",
            "collectors[0]: 'collector-0' is not",
        ),
        ("allocator", SETTINGS % "collectors: [{capacity: 2}]", "'name' is a required"),
        ("allocator", SETTINGS % "lost_after: 90", "90"),
        ("allocator", JOB % "scrape_interval: 1.5s", "1.5s"),
        ("allocator", JOB % "cosnul_sd_configs: []", "cosnul_sd_configs"),
        ("allocator", JOB % "relabel_configs: [{action: discard}]", "discard"),
        ("metricsd", RESOURCE % ("Datasorce", ""), "$.kind"),
        ("metricsd", RESOURCE % ("Datasource", ""), "'prometheus' is a required"),
        ("metricsd", QUERY % "max_age: 5m", "max_age"),
        ("metricsd", QUERY % "interval: 30", "interval"),
        ("metricsd", WEIGHER % "soft: true", "soft"),
        ("metricsd", WEIGHER % "scale: [0, 1, 2]", "scale"),
        ("metricsd", PIPELINE % "inputWeight: heavy", "inputWeight"),
        ("metricsd", "- a list", "not of type"),
    ],
)
def test_what_is_refused_fails(name, text, named, tmp_path):
    assert not loads(name, text, tmp_path)
    assert named in "\n".join(faults(name, text))


SPELLINGS = """
    ~ '' word 0 1 -1 7 0.5 1.10 1_000 '7' '0.5' 1e3 true False yes 'true' 'OFF' 30s 1m30s 1.5s 1d
    500us 5\N{GREEK SMALL LETTER MU}s :8080 KEEP aaaa https raw 10MB
    [] [word] [0,1] [~] [{}] {} {a:_b} {a:_1} {a:_~} {a:_[b]}
"""
SPELLINGS = [spelling.replace(":_", ": ") for spelling in SPELLINGS.split()]
WRONG_TYPE = ("_type", "_parsing", "literal_error", "enum", "missing", "extra_forbidden")
KNOWN_DISAGREEMENTS = {
    "allocator": [
        "ConfigFile.allocation_fallback_strategy: [] []",  # the loader takes these for null
        "ConfigFile.allocation_fallback_strategy: {} []",
        "Rule.action: ~ ['enum']",  # the one optional key that Prometheus refuses a null for
    ],
    "metricsd": [],
}


def models_below(model):
    yield model
    for field in model.model_fields.values():
        for inner in _models_in(field.annotation):
            yield from models_below(inner)


def errors_at(model, key, value):
    try:
        model.model_validate({key: value})
    except pydantic.ValidationError as error:
        return [each["type"] for each in error.errors() if each["loc"][:1] == (key,)]
    return []


@pytest.mark.parametrize("name", ROOTS)
def test_every_key_agrees_with_the_loader_on_every_spelling(name):
    values = [
        (text, documents.parse(f"k: {text}", "")[0].data["k"], as_an_editor_reads(f"k: {text}")[0])
        for text in SPELLINGS
    ]
    validator, disagreements = VALIDATORS[name], []
    definitions = validator.schema["definitions"]
    for model in {model for root in ROOTS[name] for model in models_below(root)}:
        keys = definitions[model.__name__]["properties"]
        for key, schema in keys.items():
            for text, loaded, edited in values:
                errors = errors_at(model, key, loaded)
                passes = validator.evolve(schema=schema).is_valid(edited["k"])
                # Bounds on quoted numbers, and rules written in Python, are the loader's alone.
                must_fail = any(error.endswith(WRONG_TYPE) for error in errors)
                if (not errors and not passes) or (must_fail and passes):
                    disagreements.append(f"{model.__name__}.{key}: {text} {errors}")
    assert sorted(disagreements) == KNOWN_DISAGREEMENTS[name]


@pytest.mark.parametrize(
    ("name", "models"),
    [
        ("allocator", [ConfigFile, *set(models_below(Settings)) - {*models_below(CollectorsFrom)}]),
        ("metricsd", [model for root in ROOTS["metricsd"] for model in models_below(root)]),
    ],
)
def test_keys_that_are_not_prometheuss_are_described(name, models):
    definitions = VALIDATORS[name].schema["definitions"]
    keys = (item for model in models for item in definitions[model.__name__]["properties"].items())
    bare = {key for key, schema in keys if "description" not in schema}
    assert bare <= {"kind", "metadata", "spec", "type", "name", "username"}
