"""Certificates whose dates are wrong: on rotation, at start-up and under --check."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from structlog.testing import capture_logs
from typer.testing import CliRunner

import allocator.main
import metricsd.main
from lab.processes import CHECKOUT, wait_until
from steelyard.connection import Endpoint
from steelyard.daemon.certificates import check_dates
from steelyard.daemon.https import HttpsListener
from steelyard.daemon.listeners import Address, GrpcListener
from steelyard.daemon.peers import PeerEndpoint

ANY_PORT = Address("127.0.0.1", 0)
EXPIRED = {"not_after": datetime(2020, 1, 2, tzinfo=UTC)}
TOO_EARLY = {"not_before": datetime(2999, 1, 1, tzinfo=UTC)}


class Files:
    def __init__(self, folder):
        self.authority = trustme.CA()
        self.ca = folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca)

    def issue(self, name, **dates):
        """The CA's file, the certificate's and the key's. The last two are one."""
        issued, path = self.authority.issue_cert("127.0.0.1", **dates), self.ca.with_name(name)
        issued.private_key_and_cert_chain_pem.write_to_path(self.ca.with_name("draft"))
        self.ca.with_name("draft").replace(path)
        return self.ca, path, path


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@contextlib.contextmanager
def serving(names):
    server = grpc.server(ThreadPoolExecutor(1))
    address = GrpcListener(ANY_PORT, *names).bind(server)
    server.start()
    try:
        yield str(address)
    finally:
        server.stop(None).wait()


def connects(endpoint):
    with pytest.raises(grpc.RpcError) as refusal:
        endpoint.is_ready(timeout=30)
    return refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


@pytest.mark.parametrize("dates", [EXPIRED, TOO_EARLY], ids=["expired", "too early"])
def test_neither_end_of_grpc_gives_up_a_good_certificate(files, dates):
    with serving(files.issue("server")) as address, capture_logs() as logged:
        client = files.issue("client")
        assert connects(PeerEndpoint(address, *client))
        files.issue("server", **dates)
        files.issue("client", **dates)
        assert connects(PeerEndpoint(address, *client))
        assert not connects(Endpoint(address, *client))  # which takes the files as they are
    assert [line["event"] for line in logged] == ["keeping the old credentials"] * 2


def test_https_keeps_its_certificate_until_the_new_one_is_valid(files):
    listener = HttpsListener(ANY_PORT, *files.issue("server"))
    current = listener._contexts.current
    files.issue("server", **EXPIRED)
    assert current() is listener.context
    start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    files.issue("server", not_before=start)
    wait_until(lambda: current() is not listener.context, "the new certificate")
    assert datetime.now(UTC) >= start


def test_an_expired_certificate_does_not_stop_a_start(files):
    with capture_logs() as logged, serving(files.issue("server", **EXPIRED)):
        [line] = logged
    assert line["error"].endswith("server expired at 2020-01-02 00:00:00 UTC")


def test_a_ca_file_needs_one_valid_ca_however_it_was_saved(files):
    good = files.ca.read_bytes()
    key = serialization.load_pem_private_key(files.authority.private_key_pem.bytes(), None)
    name, end = x509.load_pem_x509_certificate(good).subject, EXPIRED["not_after"]
    old = x509.CertificateBuilder(name, name, key.public_key(), 1, end, end)
    old = old.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    expired = old.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    files.ca.write_bytes(expired)
    with pytest.raises(OSError, match="expired at 2020"):
        check_dates(files.ca, None)
    files.ca.write_bytes(b"\xef\xbb\xbf" + (expired + b"# new\n" + good).replace(b"\n", b"\r\n"))
    check_dates(files.ca, None)


@pytest.mark.parametrize(
    ("app", "config"),
    [(allocator.main.app, "allocator.yaml"), (metricsd.main.app, "idle-cpu.yaml")],
    ids=["allocator", "metricsd"],
)
def test_check_opens_the_grpc_credentials(app, config, files, tmp_path, monkeypatch):
    monkeypatch.setattr("steelyard.daemon.logs.configure", lambda _level: None)

    def check(**names):
        flags = (f"--grpc-{kind}-file={path}" for kind, path in names.items())
        example = f"--config-file={CHECKOUT}/examples/{config}"
        result = CliRunner().invoke(app, [example, "--check", *flags])
        return result.exit_code, result.output

    (ca, good, _), (_, expired, _) = files.issue("good"), files.issue("expired", **EXPIRED)
    (tmp_path / "token").write_text("secret")
    assert check(ca=ca, cert=good, key=good, token=tmp_path / "token")[0] == 0
    for names, cause in [
        ({"token": tmp_path / "absent"}, "absent"),
        ({"ca": tmp_path / "token", "cert": good, "key": good}, "cannot use the TLS files"),
        ({"cert": good, "key": expired}, "KEY_VALUES_MISMATCH"),
        ({"cert": expired, "key": expired}, "expired at 2020-01-02"),
        ({"cert": good}, "needs both"),
    ]:
        code, output = check(**names)
        assert (code, cause in output) == (2, True), output
