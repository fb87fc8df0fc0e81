"""The `pretrain` job, and the readout and fine-tuning of its weights, with a tiny network."""

import json
import shutil

import pandas as pd
import pytest
import torch

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_volumes
from monai_neurotx.engines import TrainingStep
from monai_neurotx.networks import create_network

SIZES = {"hidden_size": 16, "mlp_dim": 8, "num_layers": 1, "num_heads": 1}
TINY = {f"network_def#{name}": value for name, value in (SIZES | {"sampled_blocks": 16}).items()}
ALONE = {"network_def#copies": 0, "network_def#with_maps": False}


def weights(folder):
    return torch.load(folder / "models" / "model.pt", weights_only=True)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    write_synthetic_volumes(folder, count=20, size=16)
    return folder


@pytest.fixture(scope="module")
def settings(cohort, tmp_path_factory):
    """Six of the cohort's scans, with no table."""
    folder = tmp_path_factory.mktemp("unlabelled")
    for path in sorted((cohort / "images").iterdir())[:6]:
        shutil.copy(path, folder)
    return {"dataset_dir": folder, "preprocess": "none", "epochs": 3, **TINY}


@pytest.fixture(scope="module")
def pretraining(settings, tmp_path_factory):
    return ntx.pretrain("minit", **settings, output_dir=tmp_path_factory.mktemp("pretraining")).path


@pytest.fixture(scope="module")
def training(cohort, pretraining):
    return {"dataset_dir": cohort, "target": "group", "pretrained": pretraining, **ALONE}


@pytest.fixture(scope="module")
def readout(training, tmp_path_factory):
    return ntx.train("minit", **training, output_dir=tmp_path_factory.mktemp("readout"))


def test_it_learns_to_predict_the_maps_of_a_scan_that_it_has_not_seen(pretraining):
    history = json.loads((pretraining / "pretraining.json").read_text())["history"]
    assert len(history) == 3 and history[-1]["val_loss"] < history[0]["val_loss"]


def test_resumed_after_a_kill_it_ends_with_the_same_weights(settings, pretraining, tmp_path, monkeypatch):
    step = TrainingStep.__call__

    def killed_in_the_second_epoch(self, engine, batch):
        if engine.state.iteration == 8:
            raise KeyboardInterrupt
        return step(self, engine, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingStep, "__call__", killed_in_the_second_epoch)
        ntx.pretrain("minit", **settings, output_dir=tmp_path)
    with pytest.raises(ntx.InputError, match="unfinished"):
        ntx.train("minit", pretrained=tmp_path, output_dir=tmp_path / "run")
    with pytest.raises(ntx.InputError, match="resume true"):
        ntx.pretrain("minit", **settings, output_dir=tmp_path)
    with pytest.raises(ntx.InputError, match="learning_rate changed"):
        ntx.pretrain("minit", **settings, output_dir=tmp_path, resume=True, learning_rate=0.5)
    ntx.pretrain("minit", **settings, output_dir=tmp_path, resume=True)
    torch.testing.assert_close(weights(tmp_path), weights(pretraining), atol=0, rtol=0)


def test_two_processes_pretrain_together(settings, start_bundle, tmp_path):
    launcher = ["--nnodes", 1, "--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0"]
    launcher += ["--local_addr", "127.0.0.1", "--nproc_per_node", 2]
    job = start_bundle("minit", "pretrain", launcher, **settings, output_dir=tmp_path)
    output = job.communicate(timeout=600)[0]
    assert job.returncode == 0, output
    last = torch.load(tmp_path / "models" / "last.pt", weights_only=True)
    assert last["lr_scheduler"]["last_epoch"] == 3 * 3  # five scans, two in a step


def test_the_readout_keeps_the_weights_and_says_whom_they_saw(readout, pretraining):
    pretrained, trained = weights(pretraining), weights(readout.path)
    assert all(torch.equal(tensor, trained[name]) for name, tensor in pretrained.items())
    assert readout.metrics["validation"]["auc"] == 1
    assert [f["participants"] for f in readout.metrics["findings"] if f["check"] == "pretraining"] == [6]
    assert "IXI" not in (readout.path / "methods.md").read_text()


def test_the_weights_load_into_a_network_of_their_sizes_alone(readout, pretraining):
    path, images = pretraining / "models" / "model.pt", torch.rand(1, 1, 16, 16, 16)
    network = create_network("minit_pretrained", img_size=16, weights=path, **SIZES)
    torch.testing.assert_close(network.forward_features(images), readout.network.forward_features(images))
    with pytest.raises(ValueError, match="these sizes"):
        create_network("minit_pretrained", weights=path)


def test_a_fine_tuning_that_does_harm_leaves_the_readout(training, readout, tmp_path):
    run = ntx.train("minit", **training, epochs=1, learning_rate=0.3, output_dir=tmp_path)
    assert run.metrics["chosen_epoch"] == 0
    pd.testing.assert_frame_equal(run.predictions, readout.predictions)
    assert "was discarded" in (run.path / "methods.md").read_text()


def test_a_fine_tuning_that_helps_changes_the_whole_network(training, pretraining, tmp_path):
    run = ntx.train("minit", **training, epochs=3, augment=False, output_dir=tmp_path)
    assert run.metrics["chosen_epoch"] > 0
    name = "blocks.patches.project.weight"
    assert not torch.equal(weights(run.path)[name], weights(pretraining)[name])
    tested = run.predictions
    again = run.predict(training["dataset_dir"]).set_index("participant_id").loc[tested.participant_id]
    assert again.prob_planted.tolist() == pytest.approx(tested.prob_planted.tolist(), abs=1e-4)


def test_settings_of_gradient_descent_need_epochs(training, tmp_path):
    with pytest.raises(ntx.InputError, match="or set epochs"):
        ntx.train("minit", **training, learning_rate=0.1, output_dir=tmp_path)
