"""compose.yaml's own commands and files, run as processes on loopback, for want of an engine.

Each SERVICE:PORT becomes a free port, and each volume a folder. So this says nothing of images,
users, read-only roots, health checks or Docker's network.
"""

import contextlib
import os
import re
from pathlib import Path

import yaml

from lab import loopback
from lab.demo_targets import TEXT_BY_PORT
from lab.exporters import Exporter
from lab.processes import CHECKOUT, Process, find_program, free_port, wait_until
from lab.servers import run

SERVICES = yaml.safe_load((CHECKOUT / "compose.yaml").read_text())["services"]
_ADDRESS = re.compile(rf"\b(?:{'|'.join(SERVICES)}):\d+")
# What the Dockerfile and Prometheus's image give a service that does not say.
_ENTRY_POINTS = {"allocator": "steelyard-allocator", "prometheus": "prometheus"}


class ComposeProcesses:
    """Is called with the arguments of `docker compose`, for the few commands that it knows."""

    def __init__(self, folder):
        self._folder, self._addresses, self._processes = folder, {}, {}
        self._running = contextlib.ExitStack()

    def __call__(self, command, *arguments):
        match command, *arguments:
            case "exec", "-T", service, *words:
                words = [self._localize(service, word) for word in words]
                done = run(*words, env=os.environ | self._environment(service))
                assert done.returncode == 0, done.stdout + done.stderr
                return done.stdout
            case "stop", service:
                self._processes[service].stop()
            case "start", service:
                self._processes[service].start()
            case ("down",):
                self._running.close()
            case _:
                raise ValueError(f"no stand-in for docker compose {command} {arguments}")
        return ""

    def local(self, address):
        """Where the stack's SERVICE:PORT is on this machine."""
        if address not in self._addresses:
            self._addresses[address] = f"127.0.0.1:{free_port()}"
        return self._addresses[address]

    def address(self, name):
        """Where the port that the variable NAME_PORT publishes is."""
        for service, settings in SERVICES.items():
            for port in settings.get("ports", ()):
                if f"${{{name}_PORT:" in port:
                    return self.local(f"{service}:{port.rpartition(':')[2]}")
        raise KeyError(name)

    def up(self):
        # Not by its command, which listens on fixed ports of every interface.
        for port, text in TEXT_BY_PORT.items():
            host, local_port = self.local(f"targets:{port}").split(":")
            self._running.enter_context(Exporter(text, listen=(host, int(local_port))))
        self._processes = {}
        for service in SERVICES:
            self._start(service)

    def logs(self):
        return "\n".join(f"{name}:\n{p.output()[-2000:]}" for name, p in self._processes.items())

    def _start(self, service):
        if service == "targets" or service in self._processes:
            return
        settings = SERVICES[service]
        for other in settings.get("depends_on", ()):
            self._start(other)
        for inside, folder in self._mounts(service).items():
            folder.mkdir(parents=True, exist_ok=True)
            if inside == "/conf":
                for file in (CHECKOUT / "compose").iterdir():
                    (folder / file.name).write_text(self._localize(service, file.read_text()))
        log, env = self._folder / f"{service}.log", self._environment(service)
        process = Process(*self._command(service), log=log, env=env)
        self._processes[service] = self._running.enter_context(process)
        if check := settings.get("healthcheck"):
            port, path = re.search(r"127\.0\.0\.1:(\d+)([\w/-]*)", check["test"][-1]).groups()
            url = f"http://{self.local(f'{service}:{port}')}{path}"
            wait_until(lambda: _is_healthy(process, url), f"{service} to be healthy")
        else:
            assert process.child.wait(60) == 0, process.output()

    def _command(self, service):
        settings = SERVICES[service]
        words = settings.get("entrypoint") or [_ENTRY_POINTS[service]]
        words = [*words, *settings.get("command", ())]
        if service == "allocator":
            words.append("--listen-addr=:8080")  # its default
        elif service == "prometheus":
            words.append("--web.listen-address=:9090")
        elif "hostname" in settings:
            script = words.pop().rstrip().replace("$$(hostname)", settings["hostname"])
            words.append(f"{script} --web.listen-address=:9090")
        return [self._localize(service, word.replace("=:", f"={service}:")) for word in words]

    def _environment(self, service):
        given = SERVICES[service].get("environment", {})
        programs = [str(Path(find_program(name)).parent) for name in ("python", "prometheus")]
        path = os.pathsep.join([*programs, os.environ["PATH"]])
        variables = {name: self._localize(service, text) for name, text in given.items()}
        return variables | {"PATH": path}

    def _mounts(self, service):
        volumes = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
        return {
            inside: self._folder / (f"conf/{service}" if source == "./compose" else source)
            for source, inside in volumes
        }

    def _localize(self, service, text):
        mounts = self._mounts(service)
        text = _ADDRESS.sub(lambda found: self.local(found[0]), text)
        paths = rf"(?<![\w/])(?:{'|'.join(mounts)})\b"
        return re.sub(paths, lambda found: str(mounts[found[0]]), text)


def _is_healthy(process, url):
    process.check_running()
    with contextlib.suppress(OSError), loopback.session() as session:
        return session.get(url, timeout=30).ok
