"""Stands in for an API server with more pods than a real one can be given in reasonable time.

It speaks only the paged list and the watch, in JSON. Only pods change, for one watcher.
"""

import json
import queue
import threading
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from lab import fleet, loopback

Manifest = dict[str, Any]

_ALL_PODS = "/api/v1/pods"


def manifest(target: fleet.Target) -> Manifest:
    """The pod for which discovery gives `fleet.labels(target, annotate=True)`."""
    found = fleet.labels(target, annotate=True)
    meta = {name.removeprefix(fleet.META): value for name, value in found.items()}

    def under(prefix: str) -> dict[str, str]:
        return {k.removeprefix(prefix): v for k, v in meta.items() if k.startswith(prefix)}

    pod, owner, port = under("pod_"), under("pod_controller_"), under("pod_container_port_")
    ports = [{"containerPort": int(port.pop("number")), **port}]
    return {
        "metadata": {
            "name": pod["name"],
            "namespace": meta["namespace"],
            "uid": pod["uid"],
            "resourceVersion": "1",
            "labels": under("pod_label_"),
            "annotations": under("pod_annotation_"),
            "ownerReferences": [{**owner, "controller": True}],
        },
        "spec": {
            "nodeName": pod["node_name"],
            "containers": [{"name": target.app, "image": pod["container_image"], "ports": ports}],
        },
        "status": {
            "phase": pod["phase"],
            "podIP": pod["ip"],
            "hostIP": pod["host_ip"],
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": target.app, "containerID": pod["container_id"]}],
        },
    }


def _storage_key(target: fleet.Target) -> str:
    """A real server lists in this order."""
    return f"{fleet.labels(target, annotate=False)[fleet.META + 'namespace']}/{target.pod}"


class PodServer(loopback.ThreadingServer):
    def __init__(
        self, pods: Sequence[fleet.Target], others: Mapping[str, Sequence[Manifest]] | None = None
    ) -> None:
        """Lists give `pods`, whatever has been announced since. `others` are by URL path."""
        super().__init__(_Handler)
        self.pods, self.others = sorted(pods, key=_storage_key), others or {}
        self.events: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # an empty one ends the watch
        self.stopped = threading.Event()

    def __exit__(self, *_: object) -> None:
        self.events.put(b"")
        self.stopped.set()
        super().__exit__()

    def announce(self, change: str, pod: fleet.Target) -> None:
        """`change` is ADDED, MODIFIED or DELETED."""
        self.events.put(json.dumps({"type": change, "object": manifest(pod)}).encode() + b"\n")


class _Handler(loopback.Handler):
    server: PodServer
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        # client-go first asks for the list as a stream, and lists by pages when that is refused.
        if "sendInitialEvents" in query or path not in (_ALL_PODS, *self.server.others):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "watch" not in query:
            self._list(path, int(query.get("continue", 0)), int(query["limit"]))
        elif path == _ALL_PODS:
            self._watch(float(query["timeoutSeconds"]))
        else:
            self.server.stopped.wait(float(query["timeoutSeconds"]))

    def _list(self, path: str, start: int, limit: int) -> None:
        listed, end = self.server.others.get(path, self.server.pods), start + limit
        metadata = {"resourceVersion": "1", "continue": str(end) if end < len(listed) else ""}
        items = [each if isinstance(each, dict) else manifest(each) for each in listed[start:end]]
        self.wfile.write(json.dumps({"metadata": metadata, "items": items}).encode())

    def _watch(self, seconds: float) -> None:
        timeout = threading.Timer(seconds, self.server.events.put, [b""])
        timeout.daemon = True
        timeout.start()
        while event := self.server.events.get():
            self.wfile.write(event)
        timeout.cancel()
