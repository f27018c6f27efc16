import pytest

from steelyard import instants

NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC


@pytest.mark.parametrize(
    "text",
    [
        "2h",
        "-2h",
        "2h ago",
        "1799992800",
        "2027-01-15T06:00:00Z",
        "2027-01-15T07:00:00+01:00",
        " 2027-01-15 06:00 ",
        instants.spell(NOW - 7200),
    ],
)
def test_forms(text):
    assert instants.parse(text, NOW) == NOW - 7200


@pytest.mark.parametrize("text", ["", "yesterday", "30", "nan", "0001-01-01", "1799992800000"])
def test_anything_else_is_told_the_forms(text):
    with pytest.raises(ValueError, match="is not a time; write 2026"):
        instants.parse(text, NOW)
