"""The HTTPS listener and the push of self-metrics, as the operator configures them."""

import socket
import ssl

import pytest

from conformance.comparing import assert_agree
from lab import stack
from lab.processes import free_port, wait_until
from tests.support.credentials import key_pairs

# What the operator makes of OpenShift's Intermediate profile, less a suite and a curve.
PROFILE = {
    "min_version": "VersionTLS12",
    "cipher_suites": ["TLS_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"],
    "curve_preferences": [4588, 23],
}
CLIENTS = [
    (version, ciphers, curve)
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
    for ciphers in ("AES128", "AES256", "CHACHA20")
    for curve in ("prime256v1", "secp384r1")
]


def write_config(folder, **keys):
    jobs = [
        {"job_name": "app", "bearer_token": "hunter2", "static_configs": [{"targets": ["a:80"]}]}
    ]
    return stack.write_yaml(folder / "ta.yaml", {"config": {"scrape_configs": jobs}, **keys})


@pytest.mark.parametrize("flags", [[], ["--https-min-version=VersionTLS13"]])
def test_the_same_clients_get_the_secrets(cluster, servers, tmp_path, flags):
    def gets_secrets(port, version, ciphers, curve, certificate):
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            context.load_cert_chain(certificate)
        context.maximum_version = version
        context.set_ciphers(ciphers)
        context.set_ecdh_curve(curve)
        try:
            with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as connection:
                connection.connect(("127.0.0.1", port))
                connection.sendall(b"GET /scrape_configs HTTP/1.0\r\n\r\n")
                with connection.makefile("rb") as reply:
                    return b"hunter2" in reply.read()
        except OSError:
            return False

    ca, server, client = map(str, key_pairs(tmp_path / "pki"))
    files = {"ca_file_path": ca, "tls_cert_file_path": server, "tls_key_file_path": server}
    path, ports = write_config(tmp_path, https={"enabled": True} | files | PROFILE), []
    for start in cluster.start_theirs, cluster.start_ours:
        ports.append(free_port())
        start(servers, path, f"--listen-addr-https=127.0.0.1:{ports[-1]}", *flags)

    def admitted(port):
        tried = ((*each, certificate) for each in CLIENTS for certificate in (client, None))
        return {each for each in tried if gets_secrets(port, *each)}

    assert len(assert_agree(ports, admitted)) == (3 if flags else 4)


def test_a_store_gets_the_same_gauges_by_otlp(cluster, servers, tmp_path, start_current_prometheus):
    def stored(store):
        found = store.query('{__name__=~"opentelemetry_allocator_(targets|collectors).*"} > 0')
        for series in found:
            series["metric"].pop("collector_name", None)
        return sorted((sorted(series["metric"].items()), series["value"][1]) for series in found)

    exporter = {"otlp_http": {"endpoint": "${env:STORE}/api/v1/otlp"}}
    readers = [{"periodic": {"interval": 1000, "exporter": exporter}}]
    path, stores = write_config(tmp_path, telemetry={"metrics": {"readers": readers}}), []
    for start in cluster.start_theirs, cluster.start_ours:
        stores.append(start_current_prometheus({}, "--web.enable-otlp-receiver"))
        start(servers, path, env={"STORE": stores[-1].url})
    wait_until(lambda: stored(stores[1]), "the first export")
    assert len(assert_agree(stores, stored)) == 5
