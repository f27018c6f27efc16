"""Every known host, ranked and encoded once, so that a plain call need only pick its own out."""

import functools
from collections import Counter
from collections.abc import Iterable

from steelyard.decisions import Decisions, Ranking
from steelyard.v1 import metricsd_pb2 as pb


class Standings:
    def __init__(self, decisions: Decisions) -> None:
        """Raises ValueError if the pipeline has compound keys."""
        everyone = decisions.rank([key[0] for key in decisions.scores])
        names = [*everyone.hosts, *(rejection.host for rejection in everyone.rejected)]
        self._places = {host: place for place, host in enumerate(names)}
        # The caller's order breaks ties, so tied hosts have no place of their own.
        sharing = Counter(everyone.scores)
        for host, score in zip(everyone.hosts, everyone.scores, strict=True):
            if sharing[score] > 1:
                del self._places[host]
        self._passed = 0 if everyone.skipped_filters else len(everyone.hosts)
        self._part = functools.cache(functools.partial(_part, everyone))
        shared = pb.RankResponse(stale_steps=decisions.stale_steps, version=decisions.version)
        self._shared = shared.SerializeToString()

    def reply(self, hosts: Iterable[str]) -> bytes | None:
        """An encoded RankResponse. None if a host has no place, or a soft filter might give way."""
        try:
            # A set drops repeats, and yields small integers almost in order.
            places = sorted(set(map(self._places.__getitem__, hosts)))
        except KeyError:
            return None
        if not places or places[0] >= self._passed:
            return None
        # Protobuf reads several messages in a row as one, and joins their lists.
        return b"".join(map(self._part, places)) + self._shared


def _part(everyone: Ranking, place: int) -> bytes:
    part = pb.RankResponse()
    if place < len(everyone.hosts):
        part.hosts.append(everyone.hosts[place])
        part.scores.append(everyone.scores[place])
    else:
        host, step, reason = everyone.rejected[place - len(everyone.hosts)]
        part.rejected.add(host=host, step=step, reason=reason)
    return part.SerializeToString()
