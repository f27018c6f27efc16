"""Containers that are reachable on loopback only, and never outlive their `with` block."""

import contextlib
import functools
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import docker.errors
import requests
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.network import Network

from lab.processes import free_port, wait_until
from lab.servers import Prometheus, PrometheusApi

# The reaper is one more image to pull, and it publishes a port on every interface.
testcontainers_config.ryuk_disabled = True


@functools.cache
def engine_problem() -> str | None:
    try:
        with contextlib.closing(DockerClient().client) as engine:
            engine.ping()
    except (docker.errors.DockerException, requests.RequestException) as error:
        return f"no Docker engine answers: {error}"
    return None


class Container:
    def __init__(self, image: str, arguments: Sequence[str] = (), **settings: Any) -> None:
        """`settings` go to testcontainers, and from there to Docker's `containers.create`."""
        self._container = DockerContainer(
            image, command=list(arguments), read_only=True, cap_drop=["ALL"], **settings
        )

    def __enter__(self) -> Self:
        self.docker = self._container.__enter__().get_wrapped_container()
        return self

    def __exit__(self, *_: object) -> None:
        self._container.stop()

    def publish(self, port: int) -> str:
        """Call before starting. Unlike a port that Docker picks, this one survives a restart."""
        outside = free_port()
        self._container.ports[str(port)] = "127.0.0.1", outside
        return f"127.0.0.1:{outside}"

    def send_signal(self, how: signal.Signals) -> None:
        self.docker.kill(int(how))

    def wait(self) -> int:
        """Returns the exit status."""
        return self.docker.wait(timeout=60)["StatusCode"]

    def check_running(self) -> None:
        self.docker.reload()
        if self.docker.status == "exited":
            raise RuntimeError(f"a container exited with {self.wait()}:\n{self.output()[-2000:]}")

    def output(self) -> str:
        return self.docker.logs().decode(errors="replace")


class Server(Container, PrometheusApi):
    """A container that serves HTTP on `port`, and is ready when `probe` answers."""

    def __init__(
        self, image: str, arguments: Sequence[str], port: int, probe: str, **settings: Any
    ) -> None:
        # With no DNS server but Docker's, the name of a service that is away resolves to nothing.
        super().__init__(image, arguments, dns=["127.0.0.1"], **settings)
        self.url, self._probe = f"http://{self.publish(port)}", probe

    def wait_ready(self) -> None:
        wait_until(self._is_ready, f"{self.url}{self._probe}", pause=0.2)

    def _is_ready(self) -> bool:
        self.check_running()
        try:
            return self.get(self._probe).ok
        except requests.ConnectionError:
            return False


class Networks:
    """Services find each other on `inside`. Their ports are published from `outside`.

    So a service can be cut off from the others, and still be asked how it is doing.
    """

    def __init__(self, running: contextlib.ExitStack) -> None:
        self.inside = running.enter_context(Network(docker_network_kw={"internal": True}))
        self.outside = running.enter_context(Network())


class Service(Server):
    """A server that the others know as `name`. Each fault lasts for a `with` block."""

    def __init__(self, name: str, networks: Networks, *server: Any, **settings: Any) -> None:
        super().__init__(*server, network=networks.outside, **settings)
        self.name, self._inside = name, networks.inside

    def __enter__(self) -> Self:
        super().__enter__()
        self._connect()
        return self

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.docker.stop(timeout=30)
        if status := self.wait():
            raise RuntimeError(f"{self.name} stopped with exit status {status}")
        try:
            yield
        finally:
            self.docker.start()
            self.wait_ready()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.docker.pause()
        try:
            yield
        finally:
            self.docker.unpause()

    @contextlib.contextmanager
    def disconnected(self) -> Iterator[None]:
        self.docker.client.api.disconnect_container_from_network(self.docker.id, self._inside.id)
        try:
            yield
        finally:
            self._connect()

    def _connect(self) -> None:
        self._inside.connect(self.docker.id, [self.name])


class ContainerPrometheus(Prometheus):
    """Prometheus in a container. It shares the host's network, to reach targets on loopback."""

    def __init__(self, image: str, folder: Path, config: Mapping[str, Any], *flags: str) -> None:
        super().__init__(folder, config, *flags)
        self._image, self._folder = image, folder
        self._running = contextlib.ExitStack()

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def start(self) -> None:
        # The parent too, since a config may name files that lie beside its folder.
        shared = str(self._folder.parent)
        container = Container(
            self._image,
            self.command[1:],
            network_mode="host",
            user=f"{os.getuid()}:{os.getgid()}",
            volumes=[(shared, shared, "rw")],
        )
        self.child = self._running.enter_context(container)
        wait_until(lambda: self.answers(self.probe), f"{self.url}{self.probe}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        with self._running:
            with contextlib.suppress(docker.errors.APIError):  # it has exited already
                self.child.send_signal(how)
                self.child.send_signal(signal.SIGCONT)
            return self.child.wait()

    def check_running(self) -> None:
        self.child.check_running()

    def output(self) -> str:
        return self.child.output()
