from metricsd import limits
from metricsd.pipelines.reservations import Reservation, Reservations


def test_reservations_expire_and_the_oldest_gives_way_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "RESERVATIONS_PER_PIPELINE", 3)
    reservations = Reservations()
    for now, host in enumerate("abbc"):
        reservations.reserve(Reservation(f"vm-{now}", host, now, 1))
    assert reservations.made_after(-1) == {"b": 2, "c": 1}
    assert reservations.made_after(2) == {"c": 1}


def test_a_peers_reservation_replaces_only_an_older_one_and_expires_in_its_turn():
    reservations = Reservations()
    reservations.reserve(Reservation("moved", "a", 10, 1))
    reservations.reserve(Reservation("kept", "b", 50, 1))
    reservations.adopt([Reservation("kept", "c", 40, 1), Reservation("moved", "d", 20, 2)])
    assert reservations.made_after(0) == {"b": 1, "d": 2}
    assert reservations.made_after(30) == {"b": 1}
