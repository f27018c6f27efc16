"""The fetch, against servers on loopback."""

import asyncio
import gzip
import socket
import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.abc import AbstractResolver
from aiohttp.test_utils import RawTestServer

from allocator.config.jobs import Global, Job
from allocator.config.settings import Sampling
from allocator.sampling.fetch import Fetcher, Progress
from allocator.sampling.outcomes import Outcome, Result
from allocator.targets.target import TargetBuilder


async def fetch(fetcher, address, **keys):
    document = {"job_name": "app", "scrape_timeout": "30s", **keys}
    job = Job.model_validate(document).inheriting(Global())
    labels = TargetBuilder(job).build({"__address__": address}).labels
    return await fetcher.fetch(job, labels, Progress())


async def sample(handler, settings=None, tls=None, **keys):
    server = RawTestServer(handler, host="127.0.0.1")
    await server.start_server(ssl=tls)
    async with server, Fetcher(settings or Sampling()) as fetcher:
        return await fetch(fetcher, f"127.0.0.1:{server.port}", **keys)


def replying(**reply):
    async def handler(_):
        return web.Response(**reply)

    return handler


@pytest.mark.parametrize("resolved", [["169.254.169.254"], ["::ffff:169.254.0.1", "fe80::1"]])
async def test_the_resolved_address_is_guarded(resolved, monkeypatch):
    class Resolver(AbstractResolver):
        async def resolve(self, host, port=0, family=0):
            common = {"hostname": host, "port": port, "proto": 0, "flags": 0}
            families = [socket.AF_INET6 if ":" in ip else socket.AF_INET for ip in resolved]
            pairs = zip(resolved, families, strict=True)
            return [{"host": ip, "family": family, **common} for ip, family in pairs]

        async def close(self):
            pass

    def never(*_):
        raise AssertionError("the guard let it through")

    monkeypatch.setattr(socket.socket, "connect", never)  # so that a broken guard sends nothing
    async with Fetcher(Sampling(), Resolver()) as fetcher:
        result = await fetch(fetcher, "localhost:1")
    assert result.outcome is Outcome.REFUSED
    assert "allow_link_local" in result.error


async def test_the_request_has_the_jobs_path_and_inline_credentials():
    async def handler(request):
        assert request.raw_path == "/a%20b?c=d%2F"
        assert request.headers["Authorization"] == "Bearer inline"
        return web.Response(text="a 1\n")

    result = await sample(handler, metrics_path="/a b", params={"c": ["d/"]}, bearer_token="inline")
    assert result == Result(Outcome.COUNTED, 1)


async def test_a_giant_past_the_byte_limit_is_scaled_up():
    result = await sample(replying(text="a 1\n" * 500_000), Sampling(max_bytes=100_000))
    assert result.outcome is Outcome.PARTIAL
    assert result.samples == pytest.approx(500_000, rel=0.001)


async def test_the_byte_limit_is_on_what_gzip_expands_to():
    reply = replying(body=gzip.compress(b"#\n" * 5_000_000), headers={"Content-Encoding": "gzip"})
    result = await sample(reply, Sampling(max_bytes=100_000))
    assert (result.outcome, result.samples) == (Outcome.PARTIAL, 0)
    assert "max_bytes" in result.error


async def test_a_reply_that_never_ends_counts_as_far_as_it_got():
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"a 1\n" * 50)
        await asyncio.Event().wait()

    for seconds in 1, 5, 30:  # on a busy machine, the first may pass before any sample comes
        if (result := await sample(handler, scrape_timeout=f"{seconds}s")).samples:
            break
    assert (result.outcome, result.samples) == (Outcome.PARTIAL, 50)


async def test_errors_quote_neither_the_reply_nor_the_request():
    page = replying(text="<html>secret</html>", content_type="text/html")
    for keys in {"params": {"key": ["secret"]}}, {"bearer_token": "secret\nline"}:
        result = await sample(page, **keys)
        assert not result.samples
        assert result.error
        assert "secret" not in result.error


async def test_tls_trusts_the_jobs_own_authority():
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("app.test").configure_cert(context)

    async def with_tls(**tls):
        return await sample(replying(text="a 1\n"), tls=context, scheme="https", tls_config=tls)

    ca = authority.cert_pem.bytes().decode()
    assert (await with_tls(ca=ca, server_name="app.test")).samples == 1
    assert (await with_tls(insecure_skip_verify=True)).samples == 1
    assert "not trusted" in (await with_tls(server_name="app.test")).error
    assert "not trusted" in (await with_tls(ca=ca)).error
