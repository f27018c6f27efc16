"""The recorded releases, and their code out of git's history."""

import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import yaml

from lab import stack
from lab.processes import CHECKOUT, free_port

FOLDER = Path(__file__).parent
RELEASES = sorted(path.parent for path in FOLDER.glob("*/surface"))
"""A folder for each, named after its commit."""

_PACKAGES = "allocator", "metricsd", "steelyard"


def copy_state(recorded, folder, metricsd_address=None):
    """By default the copy's metricsd is away, so a measured load can only come from the file."""
    shutil.copytree(recorded, folder, dirs_exist_ok=True)
    config = yaml.safe_load((folder / "allocator.yaml").read_text())
    config["steelyard"]["metricsd"]["address"] = metricsd_address or f"127.0.0.1:{free_port()}"
    stack.write_yaml(folder / "allocator.yaml", config)
    return folder


class NoHistoryError(Exception):
    pass


class ReleasedCode:
    """A release's files in `folder`. A process with `env` runs them, on today's dependencies."""

    def __init__(self, commit, folder):
        self.commit, self.folder = commit, folder
        paths = *_PACKAGES, "schemas", "examples", "compose", "deploy"
        try:
            archive = subprocess.run(
                ["git", "archive", commit, *paths], cwd=CHECKOUT, capture_output=True, check=True
            )
        except (FileNotFoundError, subprocess.CalledProcessError):
            raise NoHistoryError(f"release {commit} needs git and a full clone") from None
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.4
            files.extractall(folder)
        # Today's packages are importable too, so each released one announces itself.
        for package in _PACKAGES:
            with (folder / package / "__init__.py").open("a") as source:
                source.write(f"\n__import__('os').write(2, b'{self._banner(package)}\\n')\n")
        # Without PYTHONSAFEPATH, `python -m` looks in the working directory first.
        self.env = {"PYTHONPATH": f"{folder}{os.pathsep}{CHECKOUT}", "PYTHONSAFEPATH": "1"}

    def ran(self, package, stderr):
        """Whether the process that wrote `stderr` imported the release's `package`."""
        return self._banner(package) in stderr

    def _banner(self, package):
        return f"{package} is from release {self.commit}"
