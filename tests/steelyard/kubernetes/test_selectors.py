"""Whatever a label selector is given, its query has only the terms that it stands for."""

import re

import pydantic
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.kubernetes.selectors import LabelSelector

WORDS = st.sampled_from(["a", "b", "x.io/a", "in"]) | st.text("aZ0-_./,=!() \né", max_size=3)
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"])
REQUIREMENTS = st.fixed_dictionaries(
    {"key": WORDS, "operator": OPERATORS, "values": st.lists(WORDS, max_size=2)}
)
TERM = re.compile(r"(!?)([\w./-]+)(?:=([\w.-]*)| (in|notin) \(([\w.,-]*)\))?(?:,|\Z)", re.ASCII)


def selects(query, labels):
    """Reads the query as the API server does."""
    assert not TERM.sub("", query)
    for term in TERM.finditer(query):
        negated, key, value, operator, values = term.groups()
        listed = value if values is None else values
        found = key in labels if listed is None else labels.get(key) in listed.split(",")
        if found == bool(negated or operator == "notin"):
            return False
    return True


@settings(max_examples=300)
@given(
    st.dictionaries(WORDS, WORDS, max_size=1),
    st.lists(REQUIREMENTS, max_size=1),
    st.dictionaries(st.sampled_from("ab"), st.sampled_from(["a", "b", ""])),
)
def test_a_selector_is_refused_or_its_query_selects_the_same(equal, expressions, labels):
    try:
        selector = LabelSelector(matchLabels=equal, matchExpressions=expressions)
    except pydantic.ValidationError:
        return
    assert selects(selector.query, labels) == selector.matches(labels)
