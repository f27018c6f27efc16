"""The real Helm, on the chart in deploy/."""

import json
import os

import yaml

from lab.processes import CHECKOUT
from lab.servers import run
from tests.support.tools import require

CHART = CHECKOUT / "deploy"
STORE = "http://prometheus.monitoring:9090"
LEAST = {  # all that the chart must be given
    "image": {"repository": "steelyard"},
    "collectors": {"remoteWriteUrl": f"{STORE}/api/v1/write"},
}


class Helm:
    def __init__(self, folder, kubeconfig=os.devnull):
        """Its own files go under `folder`."""
        self._program = require("helm", "run scripts/get-helm")
        homes = {f"HELM_{kind}_HOME": str(folder) for kind in ("CACHE", "CONFIG", "DATA")}
        self._env = os.environ | homes | {"KUBECONFIG": str(kubeconfig)}

    def __call__(self, *arguments, check=True, **settings):
        result = run(self._program, *arguments, env=self._env, **settings)
        assert result.returncode == 0 or not check, result.stderr
        return result

    def with_values(self, *arguments, check=True, **values):
        """Each section of `values` is added to that of LEAST."""
        added = {key: LEAST[key] | values[key] for key in LEAST.keys() & values.keys()}
        given = json.dumps(LEAST | values | added)
        return self(*arguments, CHART, "--values=-", input=given, check=check)

    def render(self, *flags, **values):
        """The objects of a release named steelyard, by kind and name."""
        arguments = "template", "--namespace=steelyard", "--kube-version=1.30.0", *flags
        return by_name(self.with_values(*arguments, "steelyard", **values).stdout)


def by_name(manifests):
    objects = filter(None, yaml.load_all(manifests, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}
