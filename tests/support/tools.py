"""Finding the real programs that tests run."""

import os

import pytest

from lab.processes import find_program


def missing(reason):
    """Skip the test, except where every component must be present."""
    if os.environ.get("STEELYARD_TEST_REQUIRE_ALL"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(program, how_to_get_it):
    return find_program(program) or missing(f"{program} not found: {how_to_get_it}")
