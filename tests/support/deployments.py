"""Applies manifests to a real API server, and runs their containers as processes on loopback."""

import contextlib
import json
import secrets
import tempfile
from pathlib import Path

from lab import kubernetes, stack
from lab.pod_command import command_of
from lab.processes import wait_until
from lab.servers import Daemon, run

_RESTRICTED = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]


class AuditedCluster(kubernetes.ControlPlane):
    """A control plane whose audit log records every request from a service account."""

    def __init__(self, folder):
        super().__init__(folder)
        self.folder, self._audit_log = folder, folder / "audit.log"
        rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
        policy_file = stack.write_yaml(folder / "audit.yaml", policy)
        self.api.command += [
            f"--audit-policy-file={policy_file}",
            f"--audit-log-path={self._audit_log}",
        ]

    def kubectl(self, *arguments, check=True, **settings):
        own = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"
        result = run("kubectl", *own, *arguments, **settings)
        assert result.returncode == 0 or not check, result.stderr
        return result

    def apply(self, *arguments):
        self.kubectl("apply", "--validate=strict", "--warnings-as-errors", *arguments)

    def get(self, namespace, *what):
        return json.loads(self.kubectl("get", *what, "-n", namespace, "-o=json").stdout)

    def create_restricted(self, namespace):
        self.kubectl("create", "namespace", namespace)
        self.kubectl("label", "namespace", namespace, *_RESTRICTED)

    def prepare(self, namespace):
        """What docs/guides/deploy.md has the user do first."""
        self.create_restricted(namespace)
        tokens = [f"--from-literal={k}={secrets.token_hex()}" for k in ("allocator", "metricsd")]
        self.kubectl("create", "secret", "generic", "steelyard-tokens", *tokens, "-n", namespace)

    def kubeconfig_of(self, namespace, account):
        token = self.kubectl("create", "token", account, "-n", namespace).stdout.strip()
        return self.api.write_kubeconfig(self.folder / f"{namespace}-{account}", token)

    def granted(self, namespace, account):
        """Each (verb, resource) that the account has in its namespace and others do not."""

        def rights(name):
            review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
            body = json.dumps(review | {"spec": {"namespace": namespace}})
            flags = f"--as={_user(namespace, name)}", "--validate=false", "-o=json"
            reply = json.loads(self.kubectl("create", "-f-", *flags, input=body).stdout)
            rules = reply["status"]["resourceRules"]
            return {(v, each) for r in rules for v in r["verbs"] for each in r["resources"]}

        return rights(account) - rights("nobody")

    def used(self, namespace, account, *, refused=False):
        """Each (verb, resource) that the account has asked for."""
        events = map(json.loads, self._audit_log.read_text().split("\n")[:-1])
        return {
            (event["verb"], _resource(event["objectRef"]))
            for event in events
            if event["user"]["username"] == _user(namespace, account)
            and "objectRef" in event
            and (event.get("responseStatus", {}).get("code") == 403 or not refused)
        }

    def pod_of(self, namespace, deployment, addresses):
        """The Deployment's container as a Daemon, with its volumes laid out in a folder.

        `addresses` has a loopback stand-in for each one that exists only in a cluster.
        """
        spec = self.get(namespace, "deployment", deployment)["spec"]["template"]["spec"]
        pod = {"metadata": {"namespace": namespace}, "spec": spec, "status": {"podIP": "127.0.0.1"}}
        spec["containers"][0].setdefault("command", ["steelyard-allocator"])
        root = Path(tempfile.mkdtemp(dir=self.folder))
        (program, *arguments), env = command_of(self.api, pod, root, addresses)
        if spec.get("automountServiceAccountToken", True):  # in place of what a kubelet mounts
            kubeconfig = self.kubeconfig_of(namespace, spec["serviceAccountName"])
            env["STEELYARD_KUBECONFIG_PATH"] = str(kubeconfig)
            env["STEELYARD_LEASE_NAMESPACE"] = namespace

        flags = {flag.partition("=")[0]: flag for flag in arguments}
        config = Path(flags.pop("--config-file").partition("=")[2])
        del flags["--listen-addr"], flags["--grpc-addr"]  # Daemon picks free ports
        daemon = Daemon(program.removeprefix("steelyard-"), config, *flags.values(), env=env)
        daemon.env = env
        return daemon

    def assert_uses_exactly_its_rights(self, namespace, account, also=frozenset()):
        granted = self.granted(namespace, account) | also
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: self.used(namespace, account) >= granted, "each right's use", 20)
        assert self.used(namespace, account) - {("create", "selfsubjectrulesreviews")} == granted
        assert self.used(namespace, account, refused=True) == set()


def _resource(reference):
    """As a Role names it, such as pipelines/status."""
    return "/".join(filter(None, map(reference.get, ("resource", "subresource"))))


def _user(namespace, account):
    return f"system:serviceaccount:{namespace}:{account}"
