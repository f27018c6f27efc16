"""A whole Nova with Placement, in one process. It runs in Nova's environment; lab.cloud drives it.

The API, conductor, scheduler, compute managers and Placement are real, and are put together by
Nova's own test fixtures. The hypervisors, Neutron, Glance and the message queue are stand-ins.

Each line of JSON on a loopback port calls one public method of `Cloud`.
"""

from __future__ import annotations

# First: this import chooses between eventlet and native threads.
import nova.tests.functional  # isort: skip

import collections
import functools
import itertools
import json
import logging
import socket
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import nova.conf
from nova.scheduler import manager
from nova.tests.functional import integrated_helpers
from nova.virt import fake
from oslo_config import cfg
from sqlalchemy.exc import SADeprecationWarning

from steelyard import _nova_placements
from steelyard import nova as plugin

CONF = nova.conf.CONF
PATIENCE_SECONDS = 400
# The calls that the message queue gives to every worker, not just to one.
BROADCASTS = (
    "update_aggregates",
    "delete_aggregate",
    "update_instance_info",
    "delete_instance_info",
    "sync_instance_info",
)
BOOT_ENDS = ("instance.create.end", "compute_task.build_instances.error")
MIGRATION_ENDS = ("instance.live_migration_post.end", "compute_task.migrate_server.error")


class Cloud(integrated_helpers.ProviderUsageBaseTestCase):
    compute_driver = "fake.MediumFakeDriver"

    def start(self) -> None:
        CONF.set_override("api_paste_config", f"{sys.prefix}/etc/nova/api-paste.ini", "wsgi")
        driver = fake.MediumFakeDriver
        driver.vcpus, driver.memory_mb, driver.local_gb = 128, 524_288, 4096
        self.setUp()
        # The fixtures make this an error, and live migration meets it on SQLAlchemy 2.1.
        warnings.simplefilter("ignore", SADeprecationWarning)
        self.flags(instances=-1, cores=-1, ram=-1, group="quota")
        # A slow machine must not make the computes look dead, or a service silent.
        self.flags(service_down_time=86_400, rpc_response_timeout=PATIENCE_SECONDS)
        logging.getLogger().setLevel(logging.WARNING)
        logging.getLogger().addHandler(logging.StreamHandler())
        self._overridden: list[tuple[str, str]] = []
        self._workers = collections.deque([manager.SchedulerManager()])
        # Before the first call, after which Nova keeps the method that it found.
        endpoint = self.scheduler_service.manager
        endpoint.select_destinations = self._ask_next_worker
        for name in BROADCASTS:
            setattr(endpoint, name, functools.partial(self._tell_every_worker, name))

    def replace_hosts(self, hosts: list[str]) -> None:
        """Disables the hosts that there are, and adds empty ones. Deleting servers takes longer."""
        for service in self.api.get_services(binary="nova-compute"):
            if self.computes.pop(service["host"], None):
                self.api.put_service(service["id"], {"status": "disabled"})
        for host in hosts:
            self._start_compute(host)

    def restart_schedulers(self, conf: str, machines: int, workers: int) -> None:
        """Starts `workers` on each of `machines`, which get requests in turn. `conf` is a path."""
        self._configure(conf)
        plugin._shared_pipeline.cache_clear()
        managers = []
        for _ in range(machines):
            # Nothing can fork here. So give one machine's workers the memory that forks share.
            with mock.patch.object(
                _nova_placements, "Choices", return_value=_nova_placements.Choices()
            ):
                managers.append([manager.SchedulerManager() for _ in range(workers)])
        self._workers = collections.deque(itertools.chain(*zip(*managers, strict=True)))

    def decisions_version(self) -> int | None:
        """The version of the pipeline's decisions that the plugin holds."""
        decisions = plugin._shared_pipeline()._follower.latest()
        return decisions and decisions.version

    def project_id(self) -> str:
        return self.api.project_id

    def add_flavor(self, name: str, vcpus: int, memory_mb: int) -> None:
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": memory_mb, "disk": 20}
        self.api.post_flavor({"flavor": flavor})

    def boot(self, flavor: str, count: int, requests: int, zone: str | None) -> dict[str, str]:
        """Sends `requests` for `count` servers each, and only then waits for the builds.

        Returns the host of each server that found one.
        """
        server = {
            "name": "vm",
            "imageRef": self.glance.auto_disk_config_enabled_image["id"],
            "flavorRef": flavor,
            "networks": "none",
            "min_count": count,
            **({"availability_zone": zone} if zone else {}),
        }
        self.notifier.reset()
        for _ in range(requests):
            self.api.api_post("/servers", {"server": server})
        self._wait(lambda: len(self._notified(*BOOT_ENDS)) == count * requests)
        return {each["uuid"]: each["host"] for each in self._notified("instance.create.end")}

    def live_migrate(self, server: str) -> str:
        """Returns the host that the server is on afterwards."""
        self.notifier.reset()
        action = {"os-migrateLive": {"host": None, "block_migration": "auto"}}
        self.api.post_server_action(server, action)
        self._wait(lambda: bool(self._notified(*MIGRATION_ENDS)))
        return self.api.get_server(server)["OS-EXT-SRV-ATTR:host"]

    def refresh(self) -> None:
        """What each compute does once a minute: it counts its usage and its builds anew."""
        self._run_periodics()

    def runTest(self) -> None:
        """unittest makes no instance of a class that has no test."""

    def _ask_next_worker(self, *arguments: Any, **named: Any) -> Any:
        self._workers.rotate()
        return self._workers[0].select_destinations(*arguments, **named)

    def _tell_every_worker(self, method: str, *arguments: Any, **named: Any) -> None:
        for worker in list(self._workers):
            getattr(worker, method)(*arguments, **named)

    def _configure(self, conf: str) -> None:
        for group, option in self._overridden:
            CONF.clear_override(option, group)
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(conf, sections).parse()
        self._overridden = [(group, option) for group in sections for option in sections[group]]
        for group, option in self._overridden:
            values = sections[group][option]
            is_repeated = CONF._get_opt_info(option, group)["opt"].multi
            CONF.set_override(option, values if is_repeated else values[-1], group)

    def _notified(self, *events: str) -> list[dict[str, Any]]:
        """Polling the API instead would cost half as much again as the work that is awaited."""
        sent = self.notifier.versioned_notifications
        return [
            each["payload"]["nova_object.data"] for each in sent if each["event_type"] in events
        ]

    def _wait(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                sent = [each["event_type"] for each in self.notifier.versioned_notifications]
                raise TimeoutError(f"the last notifications were {sent[-10:]}")
            time.sleep(0.02)


def main(port: str) -> None:
    cloud = Cloud()
    cloud.start()
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        print("listening", flush=True)
        while True:
            connection, _ = listener.accept()
            with connection, connection.makefile() as stream:
                method, arguments = json.loads(stream.readline())
                try:
                    reply = {"result": getattr(cloud, method)(**arguments)}
                except Exception:
                    reply = {"error": traceback.format_exc()}
                connection.sendall(json.dumps(reply).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
