"""Short ways to write resources and series, and to get decisions from them with no server."""

import tempfile
from pathlib import Path

import msgspec
import yaml

from metricsd.config import loading as config
from metricsd.evaluation import scoring
from metricsd.evaluation.mapping import Series


def resource(kind, name, **spec):
    return {
        "apiVersion": "steelyard.dev/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def datasource(name, query="x", **settings):
    return resource("Datasource", name, prometheus={"query": query, **settings})


def pipeline(name="p", **spec):
    return resource("Pipeline", name, schedulingDomain="nova", **spec)


def step(source, **params):
    own = {key: params.pop(key) for key in ("id", "weight", "when", "shadow") if key in params}
    return {"name": "generic", **own, "params": {"datasource": source, **params}}


def write(path, *resources):
    path.write_text(yaml.safe_dump_all(resources, sort_keys=False))
    return path


def load(*resources):
    with tempfile.TemporaryDirectory() as folder:
        return config.load(write(Path(folder, "c.yaml"), *resources), "http://127.0.0.1:9090")


def series(value, **labels):
    return Series(msgspec.Raw(msgspec.json.encode(labels)), (0.0, float(value)))


def hosts(**values):
    return [series(value, instance=host) for host, value in values.items()]


def evaluate(results, *resources, **spec):
    """Evaluates a pipeline on `results`, in which None stands for a stale datasource."""
    given = {each["metadata"]["name"] for each in resources}
    sources = [datasource(name) for name in results if name not in given]
    loaded = load(*sources, *resources, pipeline(**spec))
    fresh = {name: result for name, result in results.items() if result is not None}
    tables = {name: scoring.build_table(each, fresh) for name, each in loaded.knowledges.items()}
    return scoring.evaluate(loaded.pipelines["p"], fresh, tables)


def decide(results, *resources, **spec):
    return evaluate(results, *resources, **spec).decisions


def constant(**values):
    """A query that gives each host its value on any Prometheus, with nothing scraped."""
    return " or ".join(
        f'label_replace(vector({value}), "instance", "{host}", "", "")'
        for host, value in values.items()
    )
