"""Allocations that really fail, and a worker that is really killed."""

import numpy as np
import pytest
import torch

import monai_neurotx as ntx
from monai_neurotx.engines.memory import explaining_memory
from monai_neurotx.networks.nets.mhatc import MHATC

TOO_MUCH = 2**60


@pytest.fixture
def most_scans(monkeypatch):
    """Makes the network ask for more than any machine has, when it gets more scans than this."""
    forward = MHATC.forward

    def most_scans(training, scoring):
        def greedy(self, x):
            if len(x) > (training if self.training else scoring):
                torch.empty(TOO_MUCH, dtype=torch.uint8)
            return forward(self, x)

        monkeypatch.setattr(MHATC, "forward", greedy)

    return most_scans


def test_the_settings_that_are_named_get_a_run_through(
    most_scans, series_cohort, tmp_path, caplog, monkeypatch
):
    def train(**own):
        settings = {"target": "group", "model": "mhatc", "epochs": 1, "output_dir": tmp_path / "run"}
        return ntx.train("mhatc", dataset_dir=series_cohort, **settings, **own)

    most_scans(training=16, scoring=1)
    with pytest.raises(ntx.InputError, match=r"out of memory.*--accumulation 2 or --checkpointing true"):
        train()
    most_scans(training=16, scoring=99)
    with monkeypatch.context() as patch, pytest.raises(ntx.InputError, match="lower train#dataset#cache_num"):
        patch.setattr(
            "monai_neurotx.workflows.training.fit_baselines", lambda *_, **__: np.empty(TOO_MUCH, np.uint8)
        )
        train(accumulation=2, resume=True)  # which leaves a checkpoint
    most_scans(training=16, scoring=1)
    with pytest.raises(ntx.InputError, match="validate#dataloader#batch_size and test#dataloader#batch_size"):
        train(accumulation=2, resume=True)
    less = {f"{part}#dataloader#batch_size": 1 for part in ("validate", "test")}
    less |= {"train#dataloader#num_workers": 0, "train#dataset#cache_num": 5}
    run = train(accumulation=2, resume=True, **less)
    with pytest.raises(ntx.InputError, match=r"out of memory.*lower batch_size"):
        run.predict(series_cohort)
    assert len(run.predict(series_cohort, batch_size=1)) == 50
    assert "terminating" not in caplog.text


def test_a_killed_worker_ends_the_command_without_a_traceback(start_bundle, series_cohort, tmp_path):
    kill = "$lambda batch: __import__('signal').raise_signal(9)"
    loader = {"train#dataloader#num_workers": 1, "train#dataloader#collate_fn": kill}
    process = start_bundle(
        "mhatc", "train", dataset_dir=series_cohort, output_dir=tmp_path, target="group", **loader
    )
    output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (1, False), output
    assert "Error: A worker that loads scans has died" in output
    assert "--train#dataloader#num_workers 0" in output


def test_errors_are_known_however_they_are_wrapped_and_others_pass():
    def raised(error, cause=None):
        with pytest.raises(Exception, match=r".") as caught, explaining_memory("Do less."):
            raise error from cause
        return caught.value

    cuda = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total")
    assert str(raised(cuda)) == "The GPU ran out of memory, at a request for 2.00 GiB. Do less."
    assert str(raised(RuntimeError("applying"), MemoryError())) == "The machine ran out of memory. Do less."
    for other in (RuntimeError("shapes differ"), ValueError("no column MemoryError")):
        assert raised(other) is other
    assert raised(own := ntx.InputError("a.nii is too large."), MemoryError()) is own
