"""Finding the real programs that tests run."""

import os

import pytest

from lab.processes import find_program


def missing(reason):
    """Skips the test, or fails it if STEELYARD_TEST_REQUIRE_ALL is set, as in CI."""
    if os.environ.get("STEELYARD_TEST_REQUIRE_ALL"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(program, how_to_get_it):
    """The program's path. An installer named in `how_to_get_it` gives the test its marker."""
    return find_program(program) or missing(f"{program} not found: {how_to_get_it}")
