import inspect
import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

import monai_neurotx as ntx
from monai_neurotx.api.jobs import JOBS
from monai_neurotx.apps.command import run as command
from monai_neurotx.networks import MINiTDino, create_network
from monai_neurotx.transforms import StandardizeRegions
from monai_neurotx.utils.configs import SHIPPED
from monai_neurotx.utils.settings import settings_in


def test_without_a_run_or_labels_series_give_their_correlations(series_cohort, tmp_path):
    command(["embed", "mhatc", "--dataset_dir", str(series_cohort / "images"), "--output_dir", str(tmp_path)])
    stored = np.load(tmp_path / "embeddings.npz")
    assert stored["participant_id"].tolist() == [f"sub-{number:03d}" for number in range(50)]
    wanted = np.corrcoef(np.load(stored["image"][7]).T)[np.tril_indices(12, -1)]
    np.testing.assert_allclose(stored["correlation"][7], wanted, atol=1e-5)
    assert "network" not in stored


def test_volumes_give_voxels_tissue_maps_and_the_backbones_tokens(volume_cohort, dinov2, tmp_path):
    path = volume_cohort / "images" / "sub-003_T1w.nii.gz"
    found = ntx.embed("minit", dataset_dir=path, backbone=dinov2[1], output_dir=tmp_path).embeddings.loc[
        "sub-003"
    ]
    volume = nib.load(path).get_fdata(dtype=np.float32)
    np.testing.assert_allclose(found.filter(like="voxels_"), volume.ravel(), atol=1e-6)
    tokens = MINiTDino(img_size=32, backbone=str(dinov2[1])).eval().embed(torch.tensor(volume)[None, None])
    np.testing.assert_allclose(found.filter(like="dino_"), tokens.flatten(), atol=1e-5)
    minit = create_network("minit_pretrained", img_size=32).forward_features(torch.tensor(volume)[None, None])
    np.testing.assert_allclose(found.filter(like="minit_"), minit[0].detach(), atol=1e-4)
    maps = found.filter(like="tissue_maps_").to_numpy().reshape(4, 16, 16, 16)
    assert maps[:, 0, 0, 0].max() < 0.01 and maps[3, 8, 8, 8] == pytest.approx(0.5, abs=0.2)


def test_a_run_adds_its_networks_features(series_run, series_cohort, tmp_path):
    run, paths = ntx.open_run(series_run), sorted((series_cohort / "images").iterdir())[2::-1]
    found = run.embed(paths)
    assert (found.index.name, found.index.tolist()) == ("participant_id", ["sub-002", "sub-001", "sub-000"])
    wanted = run.network.forward_features(StandardizeRegions()(torch.tensor(np.load(paths[0]).T))[None])
    np.testing.assert_allclose(found.iloc[:1], wanted.detach(), atol=1e-5)
    whole = ntx.embed(run.path, dataset_dir=series_cohort, output_dir=tmp_path).embeddings
    pd.testing.assert_frame_equal(whole.loc[found.index, found.columns], found)
    assert whole.filter(like="correlation_").shape == (50, 66)


def test_what_cannot_take_effect_is_refused(series_run, series_cohort, tmp_path):
    for settings, message in [
        ({"views": "network"}, "no view 'network'"),
        ({"bundle_root": series_run, "confounds": "motion"}, "Leave confounds unset"),
        ({"bundle_root": tmp_path}, "is not a trained run"),
    ]:
        with pytest.raises(ntx.InputError, match=message):
            ntx.embed("mhatc", dataset_dir=series_cohort, output_dir=tmp_path / "out", **settings)


@pytest.mark.parametrize("job", JOBS)
def test_a_jobs_signature_lists_the_settings_of_its_configs(job):
    names = ("train", "crossval") if job == "check" else [job]
    paths = [path for name in names for path in SHIPPED.glob(f"*/configs/{name}.json")]
    in_configs = {name for path in paths for name in settings_in(json.loads(path.read_text()))}
    assert set(inspect.signature(JOBS[job]).parameters) - {"bundle", "settings"} == in_configs
