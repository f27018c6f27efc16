"""prometheus-operator's resources for tests. The CRDs have no schema, so they take anything."""

import base64
import json

import yaml

from lab.processes import wait_until
from lab.servers import run

GROUP = "monitoring.coreos.com"
VERSIONS = {"ServiceMonitor": "v1", "PodMonitor": "v1", "Probe": "v1", "ScrapeConfig": "v1alpha1"}
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def plural(kind):
    return f"{GROUP}/{VERSIONS[kind]}/{kind.lower()}s"


def install(api, *kinds):
    for kind in kinds:
        define(api, kind, VERSIONS[kind])


def define(api, kind, version):
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    name = f"{names['plural']}.{GROUP}"
    if not api.get(f"{_CRDS}/{name}").ok:
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        versions = [served | {"schema": {"openAPIV3Schema": anything}}]
        spec = {"group": GROUP, "scope": "Namespaced", "names": names, "versions": versions}
        api.call("POST", _CRDS, {"metadata": {"name": name}, "spec": spec})
    wait_until(lambda: api.get(f"/apis/{GROUP}/{version}/{names['plural']}").ok, "the CRD")


def uninstall(api, kind):
    path = f"{_CRDS}/{kind.lower()}s.{GROUP}"
    if api.get(path).ok:
        api.call("DELETE", path)
    wait_until(lambda: api.get(f"/apis/{plural(kind)}").status_code == 404, "the CRD to go")


def create(namespace, kind, name, spec, labels=None):
    """`spec` is YAML."""
    body = {"apiVersion": f"{GROUP}/{VERSIONS[kind]}", "kind": kind, "spec": yaml.safe_load(spec)}
    namespace.create(plural(kind), name, {"labels": labels}, **body)


def secret_data(**values):
    return {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}


def assert_prometheus_accepts(promtool, folder, jobs):
    """Checks only the syntax, since the files that a job names exist only on collectors."""
    path = folder / "collector.yaml"
    content = json.dumps({"scrape_configs": list(jobs)}, ensure_ascii=False)
    path.write_text(content.replace("$(SHARD)", "0"), encoding="utf-8")
    result = run(promtool, "check", "config", "--syntax-only", path)
    assert result.returncode == 0, result.stdout + result.stderr
