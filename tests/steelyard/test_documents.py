import pytest

from steelyard.daemon import documents
from steelyard.daemon.documents import ConfigError


def data(text):
    (document,) = documents.parse(text, "f.yaml")
    return document.data


def test_scalars_stay_as_written():
    assert data("[1.10, 010, no, 12:30, 2026-01-01, ~, 'null']") == [
        *("1.10", "010", "no", "12:30", "2026-01-01", None, "null")
    ]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later_ones():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert data(text)["c"] == {"x": "3", "y": "1", "z": "2"}


def test_a_problem_is_placed_on_its_key_or_the_nearest_parent():
    (document,) = documents.parse("# note\na:\n  - b: 1\n    c: 2\n", "f.yaml")
    assert str(document.problem(("a", 0, "c"), "bad")) == "f.yaml:4: a[0].c: bad"
    assert str(document.problem(("a", 0, "d"), "missing")) == "f.yaml:3: a[0].d: missing"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: a: already set on line 1"),
        ("a:\n\tb: 1", "f.yaml:2: not valid YAML"),
        ("a: {{ .instance }}", "f.yaml:1: a: a key must be text; quote a value"),
        ("a: &a [*a]", "*a names no earlier anchor"),
        (b"a: caf\xe9\n", "f.yaml: not valid text"),
        ("[" * 65 + "x" + "]" * 65, "nested deeper than 64"),
        (BOMB, "expands to over 2,000,000 values"),
    ],
    ids=["repeated key", "tab", "bare template", "cycle", "Latin-1", "deep", "alias bomb"],
)
def test_bad_yaml_is_refused_with_the_place_and_the_cause(text, error):
    with pytest.raises(ConfigError) as refusal:
        documents.parse(text, "f.yaml")
    assert error in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        documents.read(tmp_path / "absent.yaml")
