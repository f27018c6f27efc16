from lab.duplicates_trial import Miscount, miscount


def test_a_miscount_lasts_from_each_wrong_reading_to_the_next_reading():
    readings = [(0, 30), (1, 40), (3, 30), (7, 28), (7.5, 30)]
    assert miscount(readings, 30) == Miscount(lowest=28, highest=40, seconds=2.5)
    assert miscount([(0, 30), (9, 30)], 30) == Miscount(30, 30, 0)
