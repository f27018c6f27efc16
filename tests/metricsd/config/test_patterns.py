"""The automata that clients run give RE2's own answers."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from metricsd.config.patterns import compile_anchored
from steelyard.regex import Regex

ESCAPES = r"\d \W \pL \p{^Greek} \x41 \x{e9} \101 \. \b \B \A \z \Qa.\E"
OTHERS = r"[a-c] [^a] []a] [a\]] [[:upper:]_] [^\x00-\x{10FFFF}] (?i) (?-s) (?m) a{01} a{,2}"
ATOMS = [*"abk.^$é{}]-\n", *ESCAPES.split(), *OTHERS.split()]
REPEATS = ["*", "+", "?", "*?", "{2}", "{0,2}", "{1,}", "{0}"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("{}|{}".format, inner, inner | st.just("")),
        st.builds("{}{})".format, st.sampled_from(["(", "(?:", "(?i:", "(?P<n>"]), inner),
        st.builds("{}{}".format, inner, st.sampled_from(REPEATS)),
    ),
    max_leaves=6,
)
TEXTS = st.lists(st.text("abAk\N{KELVIN SIGN}é.1]\n", max_size=3), min_size=20, max_size=20)


@settings(max_examples=300)
@given(PATTERNS, TEXTS)
@example("hana.*", ["hana", "hana.m", "a-hana", "HANA"])
@example("(a|ab)(c|bcd){1,2}", ["abcd", "acc", "accc", "ab"])
@example(r"(?m)a$\n^b|\Qa|", ["a\nb", "a|"])
@example("", ["", "a"])
def test_an_automaton_matches_what_re2_matches(pattern, texts):
    try:
        oracle = Regex(pattern)
    except ValueError:
        with pytest.raises(ValueError, match="invalid regex"):
            compile_anchored(pattern)
        return
    oracle = Regex(pattern + r"\E" * (pattern.count(r"\Q") - pattern.count(r"\E")), anchored=True)
    automaton = compile_anchored(pattern)
    assert list(map(automaton.matches, texts)) == list(map(oracle.matches, texts))


def test_a_pattern_on_which_backtracking_would_never_end():
    assert not compile_anchored("(a+)+b").matches("a" * 1000)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(?=a)", "invalid regex"),
        ("a)|(b", "invalid regex"),
        ("a" * 9000, "limit of 8,192 characters"),
        ("(?:" * 40 + ")" * 40, "limit of 32 nested groups"),
        ("(abcdefghijk){1000}", "limit of 10,000 steps"),
        (r"\pL{100}", "50,000 ranges"),
    ],
    ids=lambda text: text[:20],
)
def test_a_pattern_is_refused_with_its_cause(pattern, message):
    with pytest.raises(ValueError, match=message):
        compile_anchored(pattern)
