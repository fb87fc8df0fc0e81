import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from monai import bundle as monai_bundle

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series
from monai_neurotx.networks.export import OnnxNetwork
from monai_neurotx.utils.errors import InputError

BUNDLES = Path(__file__).parents[2] / "bundles"
BOTH = pytest.mark.parametrize(("bundle", "name"), [("minit", "volume_run"), ("mhatc", "series_run")])


def probabilities(folder):
    return pd.read_csv(folder / "predictions.tsv", sep="\t").set_index("participant_id").prob_planted


def summary(folder):
    return json.loads((folder / "metrics.json").read_text())


@BOTH
def test_evaluation_repeats_the_runs_own_test_score_and_baselines(
    request, run_bundle, tmp_path, bundle, name
):
    run = request.getfixturevalue(name)
    run_bundle(bundle, "evaluate", bundle_root=run, output_dir=tmp_path)
    pd.testing.assert_series_equal(probabilities(tmp_path), probabilities(run), atol=1e-6)
    assert summary(tmp_path)["baselines"] == summary(run)["baselines"]
    with pytest.raises(InputError, match="set overwrite to true"):
        run_bundle(bundle, "evaluate", bundle_root=run, output_dir=tmp_path)


def test_participants_that_the_run_learnt_from_are_refused_even_in_a_copy(
    run_bundle, series_run, series_cohort, tmp_path
):
    settings = {
        "dataset_dir": shutil.copytree(series_cohort, tmp_path / "copy"),
        "output_dir": tmp_path,
        "overwrite": "true",
    }
    with pytest.raises(InputError, match="learnt from 46 of these participants"):
        run_bundle(series_run, "evaluate", **settings, allow_seen="false")
    assert summary(run_bundle(series_run, "evaluate", **settings, split="test"))["test"]["n"] == 4
    assert (
        "learnt from 46" in summary(run_bundle(series_run, "evaluate", **settings, allow_seen=True))["scored"]
    )


def test_another_cohort_that_reuses_the_ids_is_accepted(run_bundle, series_run, tmp_path):
    write_synthetic_series(tmp_path / "other", count=7, regions=12, seed=9)
    run_bundle(series_run, "evaluate", dataset_dir=tmp_path / "other", output_dir=tmp_path)
    assert summary(tmp_path)["baselines"]["tangent_ridge"]["n"] == 7


def test_inference_predicts_the_good_scans_and_then_reports_the_bad(
    run_bundle, series_run, series_cohort, tmp_path
):
    wanted = probabilities(series_run)[:1]
    np.savetxt(
        tmp_path / f"{wanted.index[0]}.1D",
        np.load(series_cohort / "images" / f"{wanted.index[0]}_timeseries.npy"),
    )
    np.savetxt(tmp_path / "wide.txt", np.random.default_rng(0).random((30, 13)))
    with pytest.raises(InputError, match=r"wide.txt has 13 regions.*the run takes 12 regions"):
        run_bundle(
            "mhatc", "inference", bundle_root=series_run, dataset_dir=tmp_path, output_dir=tmp_path / "out"
        )
    pd.testing.assert_series_equal(probabilities(tmp_path / "out"), wanted, atol=1e-6)


def test_a_volume_prepared_elsewhere_gets_one_prediction_in_any_orientation(
    run_bundle, volume_run, volume_cohort, tmp_path
):
    image = nib.load(volume_cohort / "images" / "sub-000_T1w.nii.gz")
    for codes in ("RAS", "LPS", "LIA", "PSR"):
        image.as_reoriented(nib.orientations.axcodes2ornt(codes)).to_filename(tmp_path / f"{codes}.nii")
    found = probabilities(
        run_bundle(
            volume_run, "inference", dataset_dir=tmp_path, preprocess="none", output_dir=tmp_path / "out"
        )
    )
    np.testing.assert_allclose(found, [found["RAS"]] * 4, atol=1e-6)


def test_a_folder_that_is_no_run_of_this_bundle_or_release_is_refused(run_bundle, series_run, tmp_path):
    with pytest.raises(InputError, match="not a trained run"):
        run_bundle("minit", "evaluate", bundle_root=tmp_path)
    with pytest.raises(InputError, match="run of the mhatc bundle"):
        run_bundle("minit", "evaluate", bundle_root=series_run)
    metadata = shutil.copytree(series_run, tmp_path / "new") / "configs" / "metadata.json"
    metadata.write_text(metadata.read_text().replace('"format_version": 4', '"format_version": 99'))
    with pytest.raises(InputError, match="has format 99"):
        run_bundle("mhatc", "evaluate", bundle_root=tmp_path / "new")


@BOTH
def test_onnx_runtime_gives_the_runs_predictions(request, run_bundle, tmp_path, bundle, name):
    run = request.getfixturevalue(name)
    runtime, error = ("onnx", 1e-5) if bundle == "mhatc" else ("onnx_int8", 0.02)
    run_bundle(run, "evaluate", runtime=runtime, output_dir=tmp_path)
    pd.testing.assert_series_equal(probabilities(tmp_path), probabilities(run), atol=error)


@BOTH
def test_monai_exports_a_run_with_a_free_batch_size(request, tmp_path, bundle, name):
    import onnxruntime

    run = request.getfixturevalue(name)
    files = {
        "net_id": "network_def",
        "config_file": str(run / "configs" / "inference.json"),
        "meta_file": str(run / "configs" / "metadata.json"),
        "ckpt_file": str(run / "models" / "model.pt"),
    }
    monai_bundle.ckpt_export(filepath=str(tmp_path / "model.ts"), **files)
    monai_bundle.onnx_export(
        filepath=str(tmp_path / "model.onnx"), args_file=str(run / "configs" / "onnx.json"), **files
    )
    images = torch.rand((3, 1, 32, 32, 32) if bundle == "minit" else (3, 12, 45))
    with torch.no_grad():
        wanted = monai_bundle.load(run.name, bundle_dir=run.parent, device="cpu").eval()(images)
        np.testing.assert_allclose(torch.jit.load(tmp_path / "model.ts")(images), wanted, atol=1e-4)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"image": images.numpy()})[0], wanted, atol=1e-4)


@BOTH
@pytest.mark.parametrize("trained", [False, True])
def test_monai_verifies_the_bundles_and_their_runs(request, real_data, bundle, name, trained, caplog):
    configs = (request.getfixturevalue(name) if trained else BUNDLES / bundle) / "configs"
    metadata = str(configs / "metadata.json")
    monai_bundle.scripts.logger.addHandler(caplog.handler)
    with caplog.at_level("INFO", "monai.bundle.scripts"):
        monai_bundle.verify_metadata(metadata, filepath=str(real_data / "meta_schema_20240725.json"))
        monai_bundle.verify_net_in_out("network_def", metadata, str(configs / "inference.json"))
    monai_bundle.scripts.logger.removeHandler(caplog.handler)
    assert "metadata is verified" in caplog.text
    assert "data shape of network is verified" in caplog.text


def test_int8_that_moves_the_predictions_is_refused(series_run, monkeypatch, tmp_path):
    pytest.importorskip("onnxruntime")
    exact = OnnxNetwork.forward
    monkeypatch.setattr(OnnxNetwork, "forward", lambda self, *inputs: exact(self, *inputs) / 4)
    with pytest.raises(InputError, match=r"0\.02 is the limit"):
        ntx.evaluate("mhatc", bundle_root=series_run, runtime="onnx_int8", output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()
