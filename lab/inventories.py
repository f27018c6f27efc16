"""Consul, and EC2's API as moto serves it, each as a process on loopback."""

import json
import re
from pathlib import Path
from typing import Any

from lab import loopback
from lab.processes import free_port
from lab.servers import HttpServer

# For any process that might look for AWS credentials or a region. With a CA bundle in its
# environment, Prometheus's EC2 client cannot start.
OFFLINE_AWS = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CA_BUNDLE": ""}


class Consul(HttpServer):
    probe = "/v1/agent/self"

    def __init__(self, folder: Path, token: str) -> None:
        """Without `token`, no service can be seen. The catalog does not outlast a restart."""
        self._token, port = token, free_port()
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}"
        unused = dict.fromkeys(("dns", "grpc", "serf_wan"), -1)
        config = {
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "disable_update_check": True,
            "ports": {"http": port, "server": free_port(), "serf_lan": free_port(), **unused},
            "acl": {"enabled": True, "default_policy": "deny", "tokens": {"master": token}},
        }
        (path := folder / f"consul-{port}.json").write_text(json.dumps(config))
        flags = "agent", "-dev", f"-config-file={path}"
        super().__init__("consul", *flags, log=path.with_suffix(".log"))

    def answers(self, path: str) -> bool:
        return super().answers(f"{path}?token={self._token}")

    def sd_config(self, **keys: Any) -> dict[str, Any]:
        return {"server": self.address, "token": self._token, "refresh_interval": "1s", **keys}

    def register(self, service: str, port: int, **fields: Any) -> None:
        instance = {"ID": f"{service}-{port}", "Service": service, "Port": port, **fields}
        self._put("register", {"Node": "host", "Address": "127.0.0.1", "Service": instance})

    def deregister(self, service: str, port: int) -> None:
        self._put("deregister", {"Node": "host", "ServiceID": f"{service}-{port}"})

    def _put(self, action: str, body: object) -> None:
        with loopback.session() as session:
            url, token = f"{self.url}/v1/catalog/{action}", {"X-Consul-Token": self._token}
            session.put(url, json=body, headers=token, timeout=30).raise_for_status()


class Ec2(HttpServer):
    probe = "/moto-api/"
    _REGION = "eu-west-1"

    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        env = OFFLINE_AWS | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
        flags = "--host=127.0.0.1", f"--port={port}"
        super().__init__("moto_server", *flags, log=folder / f"moto-{port}.log", env=env)

    def sd_config(self, **keys: Any) -> dict[str, Any]:
        account = {"access_key": "testing", "secret_key": "testing", "region": self._REGION}
        return {"endpoint": self.url, "refresh_interval": "1s", **account, **keys}

    def launch(self, team: str) -> str:
        """Returns the id of a new instance, with that tag."""
        tag = {"ResourceType": "instance", "Tag.1.Key": "team", "Tag.1.Value": team}
        tags = {f"TagSpecification.1.{key}": value for key, value in tag.items()}
        reply = self._call("RunInstances", ImageId="ami-1", MinCount="1", MaxCount="1", **tags)
        return re.findall(r"<instanceId>(.*?)<", reply)[0]

    def _call(self, action: str, **fields: str) -> str:
        # moto reads the service and the region from this header, and checks no signature.
        scope = f"AWS4-HMAC-SHA256 Credential=testing/20200101/{self._REGION}/ec2/aws4_request"
        form = {"Action": action, "Version": "2016-11-15", **fields}
        with loopback.session() as session:
            reply = session.post(self.url, form, headers={"Authorization": scope}, timeout=60)
        reply.raise_for_status()
        return reply.text
