"""`dns_sd_configs`, against a name server on loopback."""

import asyncio
import contextlib

import dns.asyncresolver
import dns.message
import dns.name
import dns.rcode
import dns.rrset
import pytest

from allocator.config.discovery import DnsSdConfig
from allocator.discovery.dns import DnsSource
from lab.processes import free_port


class NameServer(asyncio.DatagramProtocol):
    """Answers by UDP and TCP from `zone`, which gives each name's lines of a zone file."""

    def __init__(self):
        self.port = free_port()
        self.zone = {}
        self.broken = set()

    def resolver(self):
        resolver = dns.asyncresolver.Resolver(configure=False)
        resolver.nameservers, resolver.port = ["127.0.0.1"], self.port
        resolver.search = [dns.name.from_text("other.test"), dns.name.from_text("test")]
        return resolver

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, sender):
        self.transport.sendto(
            self.answer(data).to_wire(max_size=512, prefer_truncation=True), sender
        )

    async def serve_stream(self, reader, writer):
        query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
        writer.write(self.answer(query).to_wire(max_size=65535, prepend_length=True))
        writer.close()

    def answer(self, wire):
        reply = dns.message.make_response(dns.message.from_wire(wire))
        name = str(reply.question[0].name)
        if name in self.broken or name not in self.zone:
            reply.set_rcode(dns.rcode.SERVFAIL if name in self.broken else dns.rcode.NXDOMAIN)
            return reply
        for line in self.zone[name]:
            kind, data = line.split(" ", 1)
            reply.answer.append(dns.rrset.from_text(name, 0, "IN", kind, data))
            name = data if kind == "CNAME" else name
        return reply


@pytest.fixture
async def server():
    server = NameServer()
    address = "127.0.0.1", server.port
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(lambda: server, address)
    async with await asyncio.start_server(server.serve_stream, *address):
        yield server
    transport.close()


def follow(server, *names, **settings):
    config = DnsSdConfig(names=names, refresh_interval="1ms", **settings)
    return contextlib.aclosing(DnsSource(config, server.resolver).updates())


@pytest.mark.parametrize(
    ("kind", "lines", "address", "meta"),
    [
        (
            "SRV",
            ["SRV 0 5 9100 db.test."],
            "db.test:9100",
            {"srv_record_target": "db.test.", "srv_record_port": "9100"},
        ),
        ("a", ["CNAME real.test.", "A 192.0.2.1"], "192.0.2.1:80", {}),
        ("AAAA", ["AAAA 2001:db8:0::1"], "[2001:db8::1]:80", {}),
        ("MX", ["MX 10 mail.test."], "mail.test:80", {"mx_record_target": "mail.test."}),
        ("NS", ["NS ns.test."], "ns.test:80", {"ns_record_target": "ns.test."}),
    ],
)
async def test_each_record_type_is_found_through_the_search_path(
    server, kind, lines, address, meta
):
    server.zone["app.test."] = lines
    labels = {f"__meta_dns_{name}": value for name, value in {"name": "app", **meta}.items()}
    async with follow(server, "app", type=kind, port=80) as updates:
        assert await anext(updates) == {"app": [labels | {"__address__": address}]}


async def test_an_answer_too_large_for_udp_comes_whole(server):
    server.zone["app.test."] = [f"SRV 0 0 9100 host-{n}.test." for n in range(500)]
    async with follow(server, "app.test.") as updates:
        assert len((await anext(updates))["app.test."]) == 500


async def test_no_such_name_is_an_empty_list_and_a_failure_is_not(server):
    server.zone = {"a.test.": ["A 192.0.2.1"], "b.test.": ["A 192.0.2.2"], "none.test.": []}
    async with follow(server, *server.zone, type="A", port=80) as updates:
        assert [len(found) for found in (await anext(updates)).values()] == [1, 1, 0]
        del server.zone["a.test."]
        server.broken.add("b.test.")
        update = await anext(updates)
    assert update["a.test."] == []
    assert isinstance(update["b.test."], ValueError)
    assert "SERVFAIL" in str(update["b.test."])
