"""Which cluster and credentials a kubeconfig gives."""

import asyncio
import base64
import json
import ssl

import pytest
import trustme
import yaml

from lab import stack
from steelyard.daemon.http_client import HttpClient
from steelyard.kubernetes import access, kubeconfig

VERSION = "client.authentication.k8s.io/v1"


def write(path, name, *, port=1, current=True, **user):
    path.parent.mkdir(exist_ok=True)
    config = {
        "current-context": name if current else "",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:{port}"}}],
        "users": [{"name": name, "user": user}],
    }
    return stack.write_yaml(path, config)


def plugin(path):
    reply = {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": "plugged"}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{json.dumps(reply)}'\n")
    path.chmod(0o755)


async def found(path=None):
    loaded = await access.default(path)
    return int(loaded.url.rpartition(":")[2]), dict(loaded.headers)["Authorization"].split()[1]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    write(tmp_path / ".kube/config", "home", port=9, token="home")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.mark.parametrize("command", ["./tok", "bin/tok", "../kube/tok", "on-path"])
async def test_a_plugin_is_found_beside_its_file_or_on_path(command, tmp_path, monkeypatch):
    for name in "kube/tok", "kube/bin/tok", "bin/on-path":
        plugin(tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    path = write(tmp_path / "kube/config", "a", exec={"apiVersion": VERSION, "command": command})
    assert await found(path) == (1, "plugged")


async def test_a_token_is_used_before_a_plugin(tmp_path):
    absent = {"apiVersion": VERSION, "command": "./absent"}
    assert await found(write(tmp_path / "k", "a", token="own", exec=absent)) == (1, "own")


async def test_the_flag_wins_over_the_variable_and_that_over_the_home_folder(tmp_path, monkeypatch):
    assert await found() == (9, "home")
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "a", "a", token="variable")))
    assert await found() == (1, "variable")
    assert await found(write(tmp_path / "b", "b", port=2, token="flag")) == (2, "flag")


async def test_the_first_file_to_set_something_wins(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [
        tmp_path / "absent",
        tmp_path / "empty",
        write(tmp_path / "one/k", "a", current=False, tokenFile="token"),
        write(tmp_path / "two/k", "a", port=2, token="second"),
        write(tmp_path / "three/k", "b", port=3, token="third"),
    ]
    (tmp_path / "one/token").write_text("first\n")
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)) + ":")
    assert await found() == (1, "first")


async def test_a_variable_that_names_no_file_does_not_mean_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    with pytest.raises(ValueError, match="no kubeconfig was given or found"):
        await found()


@pytest.mark.parametrize("form", ["", "-data"])
@pytest.mark.parametrize(
    "user", [{}, {"token": "a"}, {"tokenFile": "t"}, {"token": "a", "tokenFile": "t"}]
)
async def test_plain_credentials_are_read_as_the_library_reads_them(
    form, user, tmp_path, monkeypatch
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own")
    (tmp_path / "t").write_text("b\n")
    path = write(tmp_path / "k", "a", **user, **{"client-certificate": "own", "client-key": "own"})
    config = yaml.safe_load(path.read_text())
    named = base64.b64encode(authority.cert_pem.bytes()).decode() if form else "ca"
    config["clusters"][0]["cluster"][f"certificate-authority{form}"] = named
    stack.write_yaml(path, config)

    merged = kubeconfig.merged([path])
    ours = access._credentials(merged, kubeconfig.current(merged)[1])
    assert len((await access.default(path)).tls.get_ca_certs()) == 1
    monkeypatch.setattr(access, "_READY_TO_USE", set())
    assert ours == await asyncio.to_thread(
        access._credentials, merged, kubeconfig.current(merged)[1]
    )


@pytest.mark.parametrize(
    ("scheme", "proxy", "needs_context"),
    [("http", None, False), ("https", None, True), ("http", "https://127.0.0.1:2", True)],
)
async def test_only_plain_http_goes_without_a_tls_context(tmp_path, scheme, proxy, needs_context):
    url, path = f"{scheme}://127.0.0.1:1", write(tmp_path / "k", "a", token="t")
    config = yaml.safe_load(path.read_text())
    config["clusters"][0]["cluster"] = {"server": url, "proxy-url": proxy}
    for found in (
        await access.from_kubeconfig(stack.write_yaml(path, config)),
        await access.from_settings(url, HttpClient(proxy_url=proxy), tmp_path),
    ):
        assert isinstance(found.tls, ssl.SSLContext) if needs_context else found.tls is True
