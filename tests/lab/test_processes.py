"""Tests that run side by side rely on never being given the same port."""

import sys

from lab.processes import CHECKOUT, free_port
from lab.servers import run

TRY_ONE_PORT_FIRST = """
import random, sys
from lab.processes import free_port

first, draw = [int(sys.argv[1])], random.SystemRandom().randrange
random.SystemRandom.randrange = lambda _, *bounds: first.pop() if first else draw(*bounds)
print(free_port(), len(first))
"""


def test_another_process_is_not_given_a_port_that_is_reserved_but_not_yet_bound():
    ours = free_port()
    printed = run(sys.executable, "-c", TRY_ONE_PORT_FIRST, ours, cwd=CHECKOUT, check=True).stdout
    theirs, untried = map(int, printed.split())
    assert untried == 0
    assert theirs != ours
