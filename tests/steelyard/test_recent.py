from steelyard import _recent
from steelyard._recent import Choice, Choices, Growth

HOST, WINDOW = 7, 300


def counts(*observations):
    """Each is (time, usage), and then the usage before each choice of the window, newest first."""
    growth = Growth()
    return [
        growth.placements(
            {HOST: usage}, [Choice(0, HOST, now, 1, each) for each in before], now, WINDOW
        )[HOST]
        for now, usage, *before in observations
    ]


def test_growth_counts_for_the_window_after_the_lower_usage_was_last_seen():
    assert counts((0, 10), (10, 12), (200, 15), (301, 15), (311, 15)) == [0, 2, 5, 3, 0]


def test_a_host_that_was_drained_counts_from_its_lowest_point():
    assert counts((0, 12), (1, 0), (2, 3)) == [0, 0, 3]


def test_a_choice_counts_once_before_and_after_its_claim():
    assert counts((0, 10, 10, 10), (1, 11, 10, 10), (2, 12, 10, 10)) == [2, 2, 2]


def test_an_unclaimed_choice_adds_to_what_other_schedulers_placed():
    assert counts((0, 10), (1, 14, 14)) == [0, 5]


def test_a_worker_that_has_seen_nothing_learns_from_its_siblings_choices():
    assert counts((0, 13, 11, 10)) == [3]


def test_instances_that_left_after_a_choice_are_not_placements():
    assert counts((0, 10), (1, 4, 10)) == [0, 1]


def test_only_the_last_choice_for_each_other_instance_in_the_window_counts(monkeypatch):
    monkeypatch.setattr(_recent, "MOST_CHOICES", 4)
    choices = Choices()
    for now, instance in enumerate([1, 2, 3, 4, 3]):
        choices.add(Choice(instance, HOST, now, 1, 0))

    def times(cutoff, besides):
        return [choice.made_at for choice in choices.made_after(cutoff, besides)]

    assert times(-1, besides=0) == [4, 3, 1]
    assert times(1, besides=4) == [4]
