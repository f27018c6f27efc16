"""Installs Steelyard into a clean venv, away from the checkout, and runs it there."""

import subprocess
import sys

import pytest

from lab import stack
from lab.processes import CHECKOUT, free_port
from lab.servers import Daemon, run
from tests.support.tools import missing


def call(*command):
    subprocess.run(list(map(str, command)), check=True)


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, CHECKOUT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(_folder):
    if not (CHECKOUT / ".git").exists():
        missing("this is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_both_daemons_and_the_cli_run(source, start, tmp_path):
    programs = tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = sys.executable, "-m", "pip", "--python", programs / "python"
    call(*pip, "install", "--quiet", "--no-compile", source(tmp_path))

    def installed(name, *documents, flags=()):
        daemon = Daemon(name, stack.write_yaml(tmp_path / f"{name}.yaml", *documents), *flags)
        daemon.command[0] = programs / f"steelyard-{name}"
        start(daemon).wait_ready()
        return f"--{name}={daemon.grpc_address}"

    allocator = installed("allocator", stack.allocator_config({"app": ["a:1"]}, ["c0"], "1m"))
    nowhere = f"--prometheus-url=http://127.0.0.1:{free_port()}"
    metricsd = installed(
        "metricsd", *stack.example_resources("nova-pipeline.yaml"), flags=[nowhere]
    )

    def cli(*arguments):
        return run(str(programs / "steelyard"), *arguments, cwd=tmp_path, check=True).stdout

    assert "a:1" in cli("targets", allocator)
    assert "host-a" in cli("rank", "nova-external-scheduler", "host-a", metricsd)
