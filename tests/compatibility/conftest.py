import pytest

from tests.compatibility.releases import RELEASES, NoHistoryError, ReleasedCode, copy_state
from tests.support.tools import missing

assert RELEASES, "with no recorded release, pytest would skip every test here"


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of a release's fixtures."""
    return request.param


@pytest.fixture(scope="session")
def released_code(release, tmp_path_factory):
    try:
        return ReleasedCode(release.name, tmp_path_factory.mktemp(release.name))
    except NoHistoryError as error:
        missing(str(error))


@pytest.fixture
def state(release, tmp_path):
    """A copy of the release's state folder, which also holds the config that goes with it."""
    return copy_state(release / "state", tmp_path / "state")
