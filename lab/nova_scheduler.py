"""nova-scheduler with no database or queue. It runs in Nova's environment; lab.nova drives it.

The start-up, the HostManager and the forked workers are Nova's own. In place of RPC, each worker
answers lines of JSON on a loopback port, which it leaves in a file beside nova.conf.
"""

from __future__ import annotations

# First, as in the real program: this import chooses between eventlet and native threads.
import nova.cmd.scheduler  # isort: skip

import json
import os
import socket
import socketserver
import sys
import threading
import time
import types
import uuid
from pathlib import Path
from typing import Any

import nova.conf
import nova.config
import nova.service
from nova import objects
from nova.scheduler import host_manager, manager
from oslo_log import log as logging
from oslo_service import service
from oslo_utils import timeutils

CONF = nova.conf.CONF
WORKERS = 2


class HostManager(host_manager.HostManager):
    """Without its reads of the database."""

    def refresh_cells_caches(self) -> None: ...
    def _init_aggregates(self) -> None: ...
    def _init_instance_info(self) -> None: ...


def configure() -> None:
    nova.config.parse_args(sys.argv, default_config_files=[], configure_db=False, init_rpc=False)
    logging.setup(CONF, "nova")
    objects.register_all()


def host_state(
    host: str,
    nodename: str = "",
    builds: int = 0,
    aggregate: dict[str, str] | None = None,
    instances: int = 0,
) -> Any:
    """A healthy hypervisor. `aggregate` is the metadata of one that it belongs to."""
    state = host_manager.HostState(host, nodename or host, str(uuid.uuid4()))
    node = objects.ComputeNode(
        uuid=str(uuid.uuid4()),
        updated_at=None,
        vcpus=64,
        vcpus_used=2 * instances,
        memory_mb=262_144,
        free_ram_mb=262_144,
        local_gb=2000,
        local_gb_used=0,
        free_disk_gb=2000,
        disk_available_least=None,
        cpu_allocation_ratio=1.0,
        ram_allocation_ratio=1.0,
        disk_allocation_ratio=1.0,
        numa_topology=None,
        pci_device_pools=None,
        host_ip="127.0.0.1",
        hypervisor_type="QEMU",
        hypervisor_version=1,
        hypervisor_hostname=state.nodename,
        cpu_info="",
        supported_hv_specs=[],
        metrics=None,
        stats={"io_workload": str(builds), "num_instances": str(instances)},
    )
    state.update(
        compute=node,
        service={"disabled": False, "last_seen_up": timeutils.utcnow()},
        aggregates=[objects.Aggregate(id=1, metadata=aggregate)] if aggregate else [],
    )
    return state


def request_spec(
    rebuild: bool = False, instance: str = "", project_id: str = "demo", **flavor: Any
) -> Any:
    sizes = {"vcpus": 2, "memory_mb": 4096, "root_gb": 20, "ephemeral_gb": 0}
    return objects.RequestSpec(
        instance_uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, instance)),
        project_id=project_id,
        flavor=objects.Flavor(**{"name": "m1.medium", "extra_specs": {}, **sizes, **flavor}),
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        scheduler_hints={"_nova_check_type": ["rebuild"]} if rebuild else {},
        ignore_hosts=None,
        force_hosts=None,
        force_nodes=None,
        requested_destination=None,
        instance_group=None,
        numa_topology=None,
        pci_requests=None,
    )


def schedule(
    hosts_manager: Any, hosts: list[Any], instances: int, **request: Any
) -> dict[str, Any]:
    """One request, as SchedulerManager runs it between its calls to Placement."""
    scheduler = types.SimpleNamespace(host_manager=hosts_manager)
    states, spec = [host_state(**host) for host in hosts], request_spec(**request)
    picks = []
    began = time.monotonic()
    for index in range(instances):
        states = manager.SchedulerManager._get_sorted_hosts(scheduler, spec, states, index)
        if states:
            picks.append(states[0].host)
            manager.SchedulerManager._consume_selected_host(states[0], spec)
    return {
        "picks": picks,
        "ranking": [state.host for state in states],
        "seconds": time.monotonic() - began,
        "eventlet": socket.socket.__module__.startswith("eventlet"),
    }


class Worker(service.Service):
    def __init__(self) -> None:
        super().__init__()
        self.hosts_manager = HostManager()

    def start(self) -> None:
        hosts_manager = self.hosts_manager

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                reply = schedule(hosts_manager, **json.loads(self.rfile.readline()))
                self.wfile.write(json.dumps(reply).encode())

        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        name = f"{os.getpid()}-{server.server_address[1]}.worker"
        Path(CONF.config_file[0]).with_name(name).touch()


if __name__ == "__main__":
    configure()
    nova.service.serve(Worker(), workers=WORKERS)
    nova.service.wait()
