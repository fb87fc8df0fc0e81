"""What a killed job leaves behind, and file systems without locks."""

import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from monai_neurotx.runs import locks
from monai_neurotx.runs.output import LOCK, check_trainable
from monai_neurotx.utils.errors import InputError


def test_a_fold_that_was_stopped_at_its_first_write_is_trained_again(tmp_path):
    configs = tmp_path / "folds" / "1" / "configs"
    configs.mkdir(parents=True)
    check_trainable(configs.parent, resume=True)
    (configs / ".partial-0a1b2c3d-metadata.json").write_text("{")
    check_trainable(configs.parent, resume=True)
    (configs / "mine.json").write_text("{}")
    with pytest.raises(InputError, match=r"folds.1 is no run.*other folds are kept"):
        check_trainable(configs.parent, resume=True)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def without_flock(request, monkeypatch):
    def flock(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)


def test_without_flock_a_running_job_keeps_its_folder_and_a_killed_one_does_not(tmp_path, without_flock):
    lease = tmp_path / ".neurotx.lease"
    with ExitStack() as held:
        locks.hold(tmp_path / LOCK, held)
        left = lease.read_text()
        with (
            ThreadPoolExecutor() as other,
            pytest.raises(InputError, match=r"Another job.*delete.*neurotx.lease"),
        ):
            other.submit(locks.hold, tmp_path / LOCK, held).result()
    lease.write_text(left.replace(socket.gethostname(), "another-node"))
    with ExitStack() as held:
        locks.hold(tmp_path / LOCK, held)
        assert "another-node" not in lease.read_text()
    assert not lease.exists()


def test_a_refusal_names_the_lock_file(tmp_path):
    with ExitStack() as held:
        locks.hold(tmp_path / LOCK, held)
        with pytest.raises(InputError, match=f"Another job.*{LOCK}"):
            locks.hold(tmp_path / LOCK, held)
