"""Real processes under torchrun, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import pytest
import torch


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher(*options):
    return ("--master_addr", "127.0.0.1", "--master_port", free_port(), *options)


def finish(process):
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    return output


def steps(cohort, folder):
    """What each process holds after one epoch of one step, through the shipped config."""
    from monai.bundle import create_workflow

    for optimizer in ("adamw", "sam"):
        workflow = create_workflow(
            config_file=str(Path(__file__).parents[2] / "bundles/minit/configs/train.json"),
            dataset_dir=str(cohort),
            output_dir=str(folder / optimizer),
            target="group",
            model="minit_small",
            optimizer=optimizer,
            batch_size=33,  # odd, so the shares differ
            epochs=1,
            augment=False,
            amp=False,
            device="cpu",
            accumulation=os.environ.get("WORLD_SIZE", 1),
        )
        workflow.parser.get_parsed_content("train#trainer").run()
        network = workflow.parser.get_parsed_content("network")
        held = {
            "weights": network.state_dict(),
            "gradients": [weight.grad for weight in network.parameters()],
        }
        torch.save(held, folder / f"{optimizer}{os.environ.get('RANK', 0)}.pt")


def test_two_processes_take_the_step_of_one(volume_cohort, tmp_path):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launcher("--nproc_per_node", 2),
        __file__,
        volume_cohort,
        tmp_path / "two",
    ]
    subprocess.run(list(map(str, command)), check=True, timeout=400)
    steps(volume_cohort, tmp_path / "one")
    for optimizer in ("adamw", "sam"):
        one, first, second = (
            torch.load(tmp_path / name.format(optimizer), weights_only=True)
            for name in ("one/{}0.pt", "two/{}0.pt", "two/{}1.pt")
        )
        torch.testing.assert_close(first["gradients"], one["gradients"], atol=1e-5, rtol=0)
        torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
        assert max(gradient.abs().max() for gradient in one["gradients"]) > 1e-2


def test_two_nodes_score_each_of_five_test_scans_once(run_bundle, start_bundle, series_cohort, tmp_path):
    # One validation scan leaves the second process with none.
    splits = pd.read_csv(series_cohort / "participants.tsv", sep="\t").assign(
        split=["test"] * 5 + ["val"] + ["train"] * 44
    )
    splits.to_csv(tmp_path / "splits.csv")
    settings = {
        "dataset_dir": series_cohort,
        "target": "group",
        "epochs": 2,
        "splits": tmp_path / "splits.csv",
        "device": "cpu",
    }
    options = launcher("--nnodes", 2, "--nproc_per_node", 1)
    nodes = [
        start_bundle(
            "mhatc", "train", (*options, "--node_rank", rank), **settings, output_dir=tmp_path / "run"
        )
        for rank in (0, 1)
    ]
    assert ["Epoch 2/2" in finish(node) for node in nodes] == [True, False]
    run_bundle(tmp_path / "run", "evaluate", output_dir=tmp_path / "alone")
    shared, alone = (pd.read_csv(tmp_path / name / "predictions.tsv", sep="\t") for name in ("run", "alone"))
    assert shared.participant_id.tolist() == splits.participant_id[:5].tolist()
    pd.testing.assert_frame_equal(shared, alone, atol=1e-6)
    shared, alone = (
        json.loads((tmp_path / name / "metrics.json").read_text())["test"] for name in ("run", "alone")
    )
    assert shared == alone


@pytest.mark.parametrize(
    ("config", "table"),
    [("evaluate", "predictions.tsv"), ("inference", "predictions.tsv"), ("saliency", "saliency.tsv")],
)
def test_two_processes_apply_a_run_as_one_does(
    run_bundle, start_bundle, volume_cohort, volume_run, tmp_path, config, table
):
    cohort = shutil.copytree(volume_cohort, tmp_path / "cohort", ignore=shutil.ignore_patterns("*.tsv"))
    pd.read_csv(volume_cohort / "participants.tsv", sep="\t")[:5].to_csv(
        cohort / "participants.tsv", sep="\t", index=False
    )
    settings = {"dataset_dir": cohort, "device": "cpu"} | (
        {"allow_seen": True} if config == "evaluate" else {}
    )
    two, one = tmp_path / "two", tmp_path / "one"
    finish(start_bundle(volume_run, config, launcher("--nproc_per_node", 2), **settings, output_dir=two))
    run_bundle(volume_run, config, **settings, output_dir=one)
    assert sorted(path.name for path in two.iterdir()) == sorted(path.name for path in one.iterdir())
    shared, alone = (pd.read_csv(folder / table, sep="\t") for folder in (two, one))
    assert len(shared) == 5
    pd.testing.assert_frame_equal(shared, alone, atol=1e-5)
    for path in one.glob("*.nii.gz"):
        np.testing.assert_allclose(
            nib.load(two / path.name).get_fdata(), nib.load(path).get_fdata(), atol=1e-4
        )


def test_the_job_ends_when_one_node_dies(start_bundle, series_cohort, tmp_path):
    settings = {
        "dataset_dir": series_cohort,
        "target": "group",
        "epochs": 100000,
        "output_dir": tmp_path,
        "device": "cpu",
    }
    options = launcher("--nnodes", 2, "--nproc_per_node", 1)
    nodes = [start_bundle("mhatc", "train", (*options, "--node_rank", rank), **settings) for rank in (0, 1)]
    try:
        assert any("Epoch 1/" in line for line in nodes[0].stdout)
        psutil.Process(nodes[1].pid).children()[0].send_signal(signal.SIGKILL)
        for node in nodes:
            node.communicate(timeout=120)
            assert node.returncode != 0
    finally:
        for node in nodes:
            node.terminate()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_learn_the_demo(start_bundle, tmp_path):
    finish(start_bundle("minit", "train", launcher("--nproc_per_node", 2), output_dir=tmp_path))
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["auc"] >= 0.9


if __name__ == "__main__":
    steps(*map(Path, sys.argv[1:]))
