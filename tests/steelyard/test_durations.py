import pytest
from hypothesis import given
from hypothesis import strategies as st

from steelyard import durations


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("1m0s", 60), ("1.5s", 1.5), ("500ms", 0.5), ("1h30m", 5400), ("2d", 172_800)],
)
def test_both_spellings_are_read(text, seconds):
    assert durations.parse(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "-1s", "1 s", "1S", "1.5d", "s", "999y", "1s\n"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        durations.parse(text)


@pytest.mark.parametrize(("seconds", "text"), [(90, "1m30s"), (90 * 86_400, "90d"), (0, "0s")])
def test_spelling_is_prometheuss(seconds, text):
    assert durations.spell(seconds) == text


@given(st.integers(0, 10**12))
def test_what_is_spelt_reads_back(milliseconds):
    assert durations.parse_prometheus(durations.spell(milliseconds / 1000)) == milliseconds / 1000
