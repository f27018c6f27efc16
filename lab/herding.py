"""Bursts of placements on a whole Nova, while the hosts' idle shares do not move.

Each trial takes five new hosts, and returns how many servers each got, idlest host first.
"""

from collections.abc import Callable, Iterable

from lab.cloud import Cloud

IDLE_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5)
BOOTS = 30
BOOTS_PER_REFRESH = 5
MIGRATIONS = 12

Trial = Callable[[Cloud, str], list[int]]


def hosts(fleet: str) -> dict[str, float]:
    """The idle share of each host in the fleet of this name."""
    return {f"{fleet}-{n}": idle for n, idle in enumerate(IDLE_SHARES, 1)}


def multi_create(cloud: Cloud, fleet: str) -> list[int]:
    """One request. Nova counts each server as it goes, so this is the spread to aim for."""
    cloud.replace_hosts([*hosts(fleet)])
    return _spread(fleet, cloud.boot(count=BOOTS).values())


def in_turn(cloud: Cloud, fleet: str) -> list[int]:
    cloud.replace_hosts([*hosts(fleet)])
    chosen: list[str] = []
    for _ in range(BOOTS // BOOTS_PER_REFRESH):
        for _ in range(BOOTS_PER_REFRESH):
            chosen += cloud.boot().values()
        cloud.refresh()
    return _spread(fleet, chosen)


def overlapping(cloud: Cloud, fleet: str) -> list[int]:
    cloud.replace_hosts([*hosts(fleet)])
    return _spread(fleet, cloud.boot(requests=BOOTS).values())


def drain(cloud: Cloud, fleet: str, *, refresh: bool = False) -> list[int]:
    """Live-migrates servers off a sixth host, one by one, with a `refresh` after each or none."""
    cloud.replace_hosts([f"{fleet}-drained"])
    servers = cloud.boot(count=MIGRATIONS)
    cloud.replace_hosts([*hosts(fleet)])
    chosen = []
    for server in servers:
        chosen.append(cloud.live_migrate(server))
        if refresh:
            cloud.refresh()
    return _spread(fleet, chosen)


def distance(spread: list[int], other: list[int]) -> int:
    """The most by which one host's count differs."""
    return max(abs(a - b) for a, b in zip(spread, other, strict=True))


def _spread(fleet: str, chosen: Iterable[str]) -> list[int]:
    names = list(chosen)
    return [names.count(host) for host in hosts(fleet)]
