"""Certificates that Go accepts, and that some Pythons by default do not."""

import asyncio
import ssl

import aiohttp
import pytest
import trustme
from aiohttp import web

from lab.processes import free_port
from lab.servers import run
from metricsd.datasources.prometheus import QueryPool
from steelyard.daemon import credentials
from steelyard.daemon.http_client import TlsConfig
from steelyard.daemon.listeners import server_context
from tests.metricsd.builders import datasource, load
from tests.support.tools import require


@pytest.fixture
def no_key_identifiers(tmp_path, monkeypatch):
    """A CA and one certificate for both ends. Older Pythons are made to verify as 3.13 does."""
    require("openssl", "install it")
    ca, pem = tmp_path / "ca.pem", tmp_path / "leaf.pem"
    (config := tmp_path / "empty.cnf").write_text("[req]\ndistinguished_name=req\n")

    def issue(path, *flags):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"
        bare = [f"-addext={name}KeyIdentifier=none" for name in ("subject", "authority")]
        named = f"-config={config}", f"-subj=/CN={path.stem}", f"-keyout={path}", f"-out={path}"
        run("openssl", "req", "-x509", *key, *bare, *named, *flags, check=True)

    issue(ca, "-addext=basicConstraints=critical,CA:TRUE")
    issue(pem, f"-CA={ca}", "-addext=subjectAltName=IP:127.0.0.1")
    create = ssl.SSLContext.__new__

    def strictly(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl.SSLContext, "__new__", strictly)
    return ca, pem


@pytest.fixture
def intermediate(tmp_path):
    """The same files, but the CA is not a root."""
    ca, pem, authority = tmp_path / "ca.pem", tmp_path / "leaf.pem", trustme.CA().create_child_ca()
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    return ca, pem


@pytest.mark.parametrize("files", ["no_key_identifiers", "intermediate"])
async def test_each_client_and_the_listener_accept_them(request, files, tmp_path):
    async def answer(_):
        data = {"resultType": "vector", "result": [{"metric": {}, "value": [0, "7"]}]}
        return web.json_response({"status": "success", "data": data})

    (ca, pem), port = request.getfixturevalue(files), free_port()
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=server_context(ca, pem, pem)).start()
    url = f"https://127.0.0.1:{port}"
    try:
        tls = TlsConfig(ca_file=str(ca), cert_file=str(pem), key_file=str(pem))
        context = await asyncio.to_thread(credentials.tls_context, tls, tmp_path)
        async with aiohttp.ClientSession() as session, session.get(url, ssl=context) as reply:
            assert reply.status == 200
        settings = {"caFile": str(ca), "certFile": str(pem), "keyFile": str(pem)}
        source = load(datasource("d", url=url, **settings)).datasources["d"]
        assert [series.sample[1] for series in (await QueryPool().query(source)).series] == [7]
    finally:
        await runner.cleanup()
