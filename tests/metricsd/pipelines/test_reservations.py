from metricsd import limits
from metricsd.pipelines.reservations import Reservations


def test_reservations_expire_and_the_oldest_gives_way_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "RESERVATIONS_PER_PIPELINE", 3)
    reservations = Reservations()
    for now, host in enumerate("abbc"):
        reservations.reserve(f"vm-{now}", host, now)
    assert reservations.made_after(-1) == {"b": 2, "c": 1}
    assert reservations.made_after(2) == {"c": 1}
