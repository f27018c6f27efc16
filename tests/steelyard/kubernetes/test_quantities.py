import pytest

from steelyard.kubernetes.quantities import parse_bytes


@pytest.mark.parametrize(
    ("quantity", "size"),
    [
        ("0", 0),
        ("128974848", 128_974_848),
        ("123Mi", 128_974_848),
        ("128974848000m", 128_974_848),
        ("129M", 129_000_000),
        ("129e6", 129_000_000),
        ("+1.29E+8", 129_000_000),
        ("1.1G", 1_100_000_000),
        ("1.5Gi", 1_610_612_736),
        (".5Ki", 512),
        ("2.k", 2000),
        ("107374182400m", 107_374_183),  # how the API server writes 0.1Gi
        ("1n", 1),
        ("15e-1", 2),
        ("1E", 10**18),
        ("1Ei", 2**60),
        ("1e999999999", 2**63 - 1),
    ],
)
def test_every_form(quantity, size):
    assert parse_bytes(quantity) == size


@pytest.mark.parametrize("text", ["", "Mi", "1K", "1mi", "1 Gi", "1GB", "-1Gi", "1e", "1e3Mi", "."])
def test_what_is_no_quantity_is_named(text):
    with pytest.raises(ValueError, match=f"'{text}' is not an amount of memory"):
        parse_bytes(text)
