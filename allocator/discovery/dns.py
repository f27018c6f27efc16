"""`dns_sd_configs`: names that are looked up at each refresh interval."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any

from dns.asyncresolver import Resolver
from dns.exception import DNSException
from dns.resolver import NXDOMAIN, LifetimeTimeout

from allocator.config.discovery import DnsSdConfig
from allocator.discovery.source import Update, host_port
from allocator.targets.relabel import Labels

_RETRY_SECONDS = 5.0


class DnsSource:
    def __init__(
        self, config: DnsSdConfig, make_resolver: Callable[[], Resolver] = Resolver
    ) -> None:
        """A resolver is made for each look-up, so that a change to resolv.conf is followed."""
        self._config, self._make_resolver = config, make_resolver

    async def updates(self) -> AsyncGenerator[Update, None]:
        names, interval = self._config.names, self._config.refresh_interval
        while True:
            answers = await asyncio.gather(*map(self._look_up, names))
            yield dict(zip(names, answers, strict=True))
            has_failed = any(isinstance(answer, ValueError) for answer in answers)
            await asyncio.sleep(min(interval, _RETRY_SECONDS) if has_failed else interval)

    def part_of(self, labels: Labels) -> str | None:
        return labels.get("__meta_dns_name")

    async def _look_up(self, name: str) -> list[Labels] | ValueError:
        try:
            answer = await self._make_resolver().resolve(
                name, self._config.type, search=True, raise_on_no_answer=False
            )
        except NXDOMAIN:
            return []  # an answer, not a failure: a headless service with no pods gives it
        except LifetimeTimeout:
            return ValueError("no name server answered in time")  # fixed text: dnspython's varies
        except DNSException as error:
            return ValueError(str(error))
        return [{"__meta_dns_name": name, **self._labels(record)} for record in answer.rrset or ()]

    def _labels(self, record: Any) -> Labels:
        kind, port = self._config.type, self._config.port
        if kind in ("A", "AAAA"):
            return {"__address__": host_port(record.address, port)}
        target = str(record.exchange if kind == "MX" else record.target)
        labels = {f"__meta_dns_{kind.lower()}_record_target": target}
        if kind == "SRV":
            port = record.port
            labels["__meta_dns_srv_record_port"] = str(port)
        return labels | {"__address__": host_port(target.rstrip("."), port)}
