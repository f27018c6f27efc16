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


def test_files_from_windows_may_be_joined():
    joined = b"".join(text.encode("utf-8-sig") for text in ("---\r\na: 1\r\n", "---\r\nb: 2\r\n"))
    assert [each.data for each in documents.parse(joined, "f.yaml")] == [{"a": "1"}, {"b": "2"}]


def test_a_problem_is_placed_on_its_key_or_the_nearest_parent():
    (document,) = documents.parse("# note\na:\n  - b: 1\n    c: 2\n", "f.yaml")
    assert str(document.problem(("a", 0, "c"), "bad")) == "f.yaml:4: a[0].c: bad"
    assert str(document.problem(("a", 0, "d"), "missing")) == "f.yaml:3: a[0].d: missing"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: a: already set on line 1"),
        ("a:\n\tb: 1", "f.yaml:2: not valid YAML"),
        ("a: {{ .instance }}", "f.yaml:1: a: a key must be text; quote a value"),
        ("a: &a [*a]", "no such anchor"),
        ("a: {b:c}", "a.b: put a space after"),
        (b"a: 1\nb: caf\xe9 noir\n", "f.yaml:2: not valid text"),
        ("a: caf\udce9 noir", "save the file as UTF-8"),
        ("a:\n\tb: 1", "; line 2 holds a tab"),
        ("a:\xa01\nb: 2", "; line 1 holds a no-break space"),
        ("a:\n\xa0\xa0b: 1", "f.yaml:2: a key begins with a no-break space"),
    ],
)
def test_bad_yaml_is_refused_with_the_place_and_the_cause(text, error):
    with pytest.raises(ConfigError) as refusal:
        documents.parse(text, "f.yaml")
    assert error in str(refusal.value)


def nested(levels, inner="x"):
    return "[" * levels + inner + "]" * levels


def copies(count, of):
    return f"[&a {of}{', *a' * (count - 1)}]"


THOUSAND = f"[{'x,' * 999}]"


@pytest.mark.parametrize(
    ("within", "beyond", "error"),
    [
        (nested(64), nested(65), "deeper than 64"),
        (*(f"[&a {nested(40)}, {nested(n, '*a')}]" for n in (23, 24)), "deeper than 64"),
        (copies(1999, THOUSAND), copies(2000, THOUSAND), "over 2,000,000 values"),
        (*(f"--- {copies(999, THOUSAND)}\n" * n for n in (2, 3)), "over 2,000,000 values"),
        (*(copies(n, "x" * 32_000) for n in (1000, 1001)), "over 32,000,000 characters"),
    ],
    ids=["levels", "levels by alias", "values", "values of all documents", "characters"],
)
def test_each_limit_from_both_sides(within, beyond, error):
    assert documents.parse(within, "f.yaml")
    with pytest.raises(ConfigError, match=error):
        documents.parse(beyond, "f.yaml")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        documents.read(tmp_path / "absent.yaml")
