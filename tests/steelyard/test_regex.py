import contextlib
import itertools
import random

import pytest

from steelyard.regex import Regex

TEXTS = ["".join(each) for n in range(4) for each in itertools.product("ab;\né ", repeat=n)]
TOKENS = ["a", "b", "ab", ";", ".", "|", "(", ")", "(a|b)", "(a)", "*", r"\b", "$", "(?i)", "é"]


@pytest.mark.parametrize("anchored", [True, False])
def test_matching_many_texts_gives_what_matching_each_does(anchored):
    chance = random.Random(1)
    patterns = ["".join(chance.choices(TOKENS, k=chance.randint(0, 4))) for _ in range(400)]
    regexes = []
    for pattern in [r"a\b.*", "a)|(b", "a" * 70 + ".", *patterns]:
        with contextlib.suppress(ValueError):
            regexes.append(Regex(pattern, anchored=anchored))
    assert len(regexes) > 200
    texts = [*TEXTS, "a" * 71]
    for regex in regexes:
        assert regex.match_each(texts) == list(map(regex.matches, texts)), regex
