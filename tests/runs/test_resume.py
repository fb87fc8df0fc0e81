import errno
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from monai_neurotx.engines import TrainingStep
from monai_neurotx.engines.weights import load_weights
from monai_neurotx.utils.errors import InputError


def assert_same_weights(run, other):
    for name, part in (("last.pt", lambda saved: saved["network"]), ("model.pt", lambda saved: saved)):
        found, wanted = (
            part(torch.load(folder / "models" / name, weights_only=True)) for folder in (run, other)
        )
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_a_run_that_is_stopped_and_killed_ends_with_the_unbroken_weights(
    run_bundle, start_bundle, series_cohort, tmp_path
):
    settings = {
        "dataset_dir": series_cohort,
        "target": "group",
        "epochs": 30,
        "resume": True,
        "network_def#dropout_rate": 0.1,
    }
    unbroken = run_bundle("mhatc", "train", **settings, output_dir=tmp_path / "unbroken")
    for stop in (signal.SIGTERM, signal.SIGKILL):
        process = start_bundle("mhatc", "train", **settings, output_dir=tmp_path / "broken")
        output = ""
        while "/30:" not in output and process.poll() is None:
            output += process.stdout.readline()
        time.sleep(0.05)
        process.send_signal(stop)
        output += process.communicate()[0]
        assert process.returncode != 0
        assert "Traceback" not in output
        assert ("add --resume true" if stop == signal.SIGTERM else "Resuming at epoch") in output
    with pytest.raises(InputError, match="unfinished run"):
        run_bundle("mhatc", "train", **settings | {"resume": False}, output_dir=tmp_path / "broken")
    assert_same_weights(run_bundle("mhatc", "train", **settings, output_dir=tmp_path / "broken"), unbroken)


def test_a_full_disk_leaves_the_last_checkpoint_whole(
    run_bundle, volume_cohort, volume_run, tmp_path, monkeypatch, capsys
):
    settings = {
        "dataset_dir": volume_cohort,
        "target": "group",
        "model": "minit_small",
        "epochs": 4,
        "output_dir": tmp_path,
    }
    write, checkpoints_written = Path.write_bytes, []

    def fill_up(path, content):
        checkpoints_written.extend([path] * path.name.endswith("last.pt"))
        if len(checkpoints_written) < 3:
            return write(path, content)
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(InputError, match=r"last\.pt: No space left"):
            run_bundle("minit", "train", **settings)
    assert load_weights(tmp_path / "models" / "last.pt")["epoch"] == 2
    assert_same_weights(run_bundle("minit", "train", **settings, resume="true"), volume_run)
    assert "Resuming at epoch 3" in capsys.readouterr().out


def test_resuming_refuses_changed_settings_and_data_by_name_but_not_moved_data(
    run_bundle, series_cohort, series_run, tmp_path
):
    run, cohort = (
        shutil.copytree(series_run, tmp_path / "run"),
        shutil.copytree(series_cohort, tmp_path / "moved"),
    )
    (run / "metrics.json").unlink()
    settings = {"dataset_dir": cohort, "target": "group", "output_dir": run, "resume": True}
    for change, message in [
        ({"learning_rate": 0.5}, "learning_rate was .* now 0.5"),
        ({"network_def#window": 8}, "network_def has changed"),
    ]:
        with pytest.raises(InputError, match=message):
            run_bundle("mhatc", "train", **settings, **change)
    assert_same_weights(run_bundle("mhatc", "train", **settings), series_run)
    np.save(cohort / "images" / "sub-007_timeseries.npy", np.random.default_rng(0).random((90, 12)))
    with pytest.raises(InputError, match="the scans or labels of sub-007"):
        run_bundle("mhatc", "train", **settings)


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(run_bundle, series_cohort, tmp_path, monkeypatch):
    gradients = TrainingStep._gradients

    def spoilt(step, engine, images, targets):
        return gradients(step, engine, images, targets * (torch.nan if engine.state.epoch == 2 else 1))

    monkeypatch.setattr(TrainingStep, "_gradients", spoilt)
    with pytest.raises(InputError, match="loss became nan in epoch 2"):
        run_bundle("mhatc", "train", dataset_dir=series_cohort, target="group", epochs=3, output_dir=tmp_path)
    saved = load_weights(tmp_path / "models" / "last.pt")
    assert saved["epoch"] == 1
    assert all(weight.isfinite().all() for weight in saved["network"].values())
