import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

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


def test_each_thread_but_the_main_one_pauses_once_in_its_own_turn(monkeypatch):
    pauses, regex = [], Regex("a")
    stopped_clock = SimpleNamespace(monotonic=lambda: 1e12, sleep=pauses.append)
    monkeypatch.setattr("steelyard.regex.time", stopped_clock)
    assert regex.matches("a")
    assert not pauses
    for threads in 1, 2:
        with ThreadPoolExecutor(1) as thread:
            assert all(thread.map(regex.matches, "aaa"))
        assert len(pauses) == threads
