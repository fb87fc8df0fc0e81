"""`minit_robust` through the jobs, on a tiny DINOv2 in a local folder."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import planted_ball, write_synthetic_volumes
from monai_neurotx.networks import MINiTRobust
from monai_neurotx.runs.run import ERRORS
from monai_neurotx.utils.arrays import load_arrays

NUMBER = {"target": "severity", "task": "regression"}


@pytest.fixture(scope="module")
def settings(dinov2, volume_cohort):
    small = {"network_def#num_layers": 1, "network_def#copies": 1}
    return {"dataset_dir": volume_cohort, "model": "minit_robust", "backbone": dinov2[1], **small}


@pytest.fixture(scope="module")
def folds(settings, tmp_path_factory):
    return ntx.crossval("minit", **settings, **NUMBER, folds=2, output_dir=tmp_path_factory.mktemp("robust"))


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Other participants, with much darker grey matter."""
    write_synthetic_volumes(folder := tmp_path_factory.mktemp("elsewhere"), count=12, size=32, seed=1)
    for path in (folder / "images").iterdir():
        image = nib.load(path)
        nib.save(nib.Nifti1Image(image.get_fdata(dtype="f4") ** 1.6, image.affine), path)
    return folder


def test_it_holds_at_another_contrast_where_ridge_on_voxels_does_not(folds, elsewhere, tmp_path):
    found = ntx.evaluate("minit", bundle_root=folds, dataset_dir=elsewhere, output_dir=tmp_path).metrics
    errors = {name: own["mae"] for name, own in found["baselines"].items()}
    assert found["test"]["mae"] < 0.5 * min(errors["median"], errors["voxel_ridge"])
    assert {"linear_path", "transformer"} <= found["parts"].keys()


def test_intervals_allow_for_another_scanner_until_the_run_is_adapted(folds, elsewhere, tmp_path):
    errors = (folds.predictions.prediction - folds.predictions.label.astype(float)).abs()
    found = folds.predict(elsewhere)
    np.testing.assert_allclose(
        found.high - found.prediction, 4 / 3 * np.quantile(errors, 0.9, method="weibull"), rtol=0.01
    )
    assert load_arrays(folds.folds[0].path / ERRORS)["widening"] == 4 / 3
    adapted = ntx.adapt("minit", bundle_root=folds, dataset_dir=elsewhere, output_dir=tmp_path)
    errors = load_arrays(adapted.path / ERRORS)
    assert "half_width" in errors and "widening" not in errors


def test_the_methods_say_what_was_fitted(folds):
    text = (folds.path / "methods.md").read_text()
    assert "joined by 1 simulated copy" in text and "a third wider" in text and "epoch" not in text


def test_a_second_job_computes_no_view_again_and_takes_features(folds, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("monai_neurotx.views.volumes.Embedding.__call__", None)
    table = pd.read_csv(settings["dataset_dir"] / "participants.tsv", sep="\t")[["participant_id"]]
    table.assign(noise=np.random.default_rng(0).normal(size=len(table))).to_csv(
        tmp_path / "f.csv", index=False
    )
    own = {"target": "group", "features": tmp_path / "f.csv", "seed": 5}
    run = ntx.train(
        "minit", **settings | own, splits=folds.folds[0].path / "splits.tsv", output_dir=tmp_path / "r"
    )
    assert run.metrics["test"]["auc"] > 0.95 and run.metrics["parts"]["without_features"]["auc"] > 0.95


def test_an_export_predicts_the_same_through_onnx_and_its_saliency_finds_the_ball(folds, elsewhere, tmp_path):
    pytest.importorskip("onnxruntime")
    run, scan = folds.folds[0], sorted((elsewhere / "images").iterdir())[0]
    shared = ntx.export("minit", bundle_root=run, output_dir=tmp_path / "shared")
    wanted = run.predict(scan).prediction[0]
    assert shared.predict(scan, runtime="onnx").prediction[0] == pytest.approx(wanted, abs=1e-3)
    assert isinstance(shared.network, MINiTRobust)
    total = load_arrays(run.path / "models" / "saliency.npz")["total"]
    assert planted_ball(32).flat[total.argmax()]


def test_without_augmentation_it_has_no_copies_and_gradient_settings_are_refused(folds, settings, tmp_path):
    run = ntx.train("minit", **settings, target="group", augment=False, output_dir=tmp_path / "plain")
    assert json.loads((run.path / "configs" / "train.json").read_text())["network_def"]["copies"] == 0
    assert "simulated" not in (run.path / "methods.md").read_text()
    with pytest.raises(ntx.InputError, match="Leave epochs unset"):
        ntx.train("minit", **settings, target="group", epochs=3, output_dir=tmp_path / "epochs")
