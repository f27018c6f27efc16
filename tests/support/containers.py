"""The images that container tests run."""

import functools
import os
import re
import subprocess
import sys
import uuid

import pytest

from lab.containers import ContainerPrometheus, engine_problem
from lab.processes import CHECKOUT
from tests.support.tools import missing, require

STAND_INS = {
    "PYTHON_IMAGE": "steelyard-stand-in/python",
    "BUILDER_IMAGE": "steelyard-stand-in/builder",
    "DISCOVERY_IMAGE": "steelyard-stand-in/prometheus",
    "PROMETHEUS_IMAGE": "steelyard-stand-in/prometheus",
}


def docker(*arguments):
    command = [require("docker", "install Docker's command line"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def has_image(name):
    return docker("image", "inspect", name).returncode == 0


def public_image(variable):
    """The default image for this variable, from the Dockerfile or compose.yaml."""
    text = (CHECKOUT / "Dockerfile").read_text() + (CHECKOUT / "compose.yaml").read_text()
    return re.search(rf"{variable}(?:=|:-)([\w./:-]+)", text)[1]


@pytest.fixture(scope="session")
def base_images():
    """Each variable's image: from the environment, else a local stand-in, else the public one."""
    if problem := engine_problem():
        pytest.skip(problem)  # not missing(): CI may have no Docker engine
    given = {name: os.environ[name] for name in STAND_INS if os.environ.get(name)}
    if not given and all(map(has_image, STAND_INS.values())):
        return STAND_INS
    images = {name: public_image(name) for name in STAND_INS if name != "BUILDER_IMAGE"} | given
    for image in images.values():
        if not has_image(image) and (pull := docker("pull", image)).returncode:
            missing(f"cannot pull {image}; scripts/get-images makes stand-ins: {pull.stderr}")
    return {"BUILDER_IMAGE": images["PYTHON_IMAGE"], **images}


@pytest.fixture(scope="session")
def steelyard_image(base_images):
    tag = f"steelyard-test:{uuid.uuid4().hex}"
    bases = [
        f"--build-arg={name}={base_images[name]}"
        for name in ("PYTHON_IMAGE", "BUILDER_IMAGE", "DISCOVERY_IMAGE")
    ]
    build = docker("build", "--force-rm", f"--tag={tag}", *bases, CHECKOUT)
    output = build.stdout[-1500:] + build.stderr[-1500:]
    if build.returncode and "No matching distribution" in build.stdout + build.stderr:
        missing(f"the build reaches no index, or scripts/get-images must run again:\n{output}")
    assert build.returncode == 0, output
    yield tag
    docker("image", "rm", tag)


@pytest.fixture(scope="session")
def container_prometheus(base_images):
    """Takes the same arguments as lab.servers.Prometheus."""
    if sys.platform != "linux":
        missing("only on Linux can a container reach servers on the host's loopback")
    return functools.partial(ContainerPrometheus, base_images["PROMETHEUS_IMAGE"])
