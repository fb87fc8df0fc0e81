"""Unpacks the releases from git, and has each make the stored things that the tests then use."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
USER = Path(__file__).with_name("user.py")


def unpack(commit, folder):
    git = ["git", "-C", str(ROOT)]
    find = [*git, "cat-file", "-e", f"{commit}^{{commit}}"]
    if not shutil.which("git") or subprocess.run(find, capture_output=True).returncode:
        pytest.skip(f"commit {commit} is not in this copy's git history")
    archive = subprocess.run([*git, "archive", commit], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


def store(commit, script, tmp_path_factory):
    """A folder that `script` has filled, in a process that had only that commit's code, from `../code`.

    NEUROTX_TEST_STORED names a place in which to keep these folders from one run of the tests to the next.
    """
    place = Path(os.environ.get("NEUROTX_TEST_STORED") or tmp_path_factory.mktemp("releases"), commit)
    code, folder = place / "code", place / "stored"
    if (place / "done").exists():
        return folder
    shutil.rmtree(place, ignore_errors=True)
    unpack(commit, code)
    folder.mkdir()
    path = f"{code}{os.pathsep}{os.environ['PYTHONPATH']}"
    done = subprocess.run(
        [sys.executable, USER.with_name(script), code, folder],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "NEUROTX_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    (place / "done").touch()
    return folder


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    return store("8b1a89d", "user.py", tmp_path_factory)


@pytest.fixture(scope="session")
def second_stored(tmp_path_factory):
    return store("17e727b", "second_user.py", tmp_path_factory)


@pytest.fixture(scope="session")
def third_stored(tmp_path_factory):
    return store("5908ee2", "third_user.py", tmp_path_factory)


@pytest.fixture(scope="session")
def facts(stored):
    """What the release said of itself: its signatures and its recipe's fields."""
    return json.loads((stored / "facts.json").read_text())


@pytest.fixture(scope="session")
def user():
    """The functions of `user.py`, here on today's code."""
    return SimpleNamespace(**runpy.run_path(str(USER)))
