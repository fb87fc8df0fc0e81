"""The ready-made model."""

import shutil

import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import monai_neurotx as ntx
from monai_neurotx.runs.locating import READY_MADE, locate
from monai_neurotx.transforms.template import load_template

TEMPLATE_AGE = 31.2  # When this moves, the shipped weights no longer fit what the network computes.


@pytest.fixture(scope="module")
def brain_age():
    return ntx.open_run("brain_age")


def age_of(volume):
    run = ntx.open_run("brain_age")
    with torch.no_grad():
        return run._run.target.decode(run.network(volume).numpy()).item()


def test_it_is_small_credits_ixi_and_names_no_participant_or_path():
    files = [path for path in (READY_MADE / "brain_age").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 2_000_000
    text = "".join(path.read_text() for path in files if path.suffix not in (".pt", ".npz"))
    assert "CC BY-SA 3.0" in text
    assert [word for word in ("-HH-", "-Guys-", "sub-", '"/') if word in text] == []


def test_the_template_keeps_its_age_when_the_registration_misjudges_its_size():
    template = torch.from_numpy(load_template(64)[0])[None, None]
    assert age_of(template) == pytest.approx(TEMPLATE_AGE, abs=0.2)
    larger, smaller = (
        F.grid_sample(
            template, F.affine_grid(scale * torch.eye(3, 4)[None], template.shape, False), align_corners=False
        )
        for scale in (0.97, 1.03)
    )
    assert age_of(larger) == pytest.approx(age_of(smaller), abs=1.5)


def test_it_ages_tightly_stripped_brains_and_knows_a_scan_that_it_learnt_from(real_data, tmp_path):
    scans = tmp_path / "scans"
    scans.mkdir()
    shutil.copy(real_data / "oasis/t1/scan1000_T1w.nii.gz", scans / "young_T1w.nii.gz")
    shutil.copy(real_data / "oasis/t1/scan1128_T1w.nii.gz", scans / "old_T1w.nii.gz")
    shutil.copy(real_data / "ixi/t1/IXI012-HH-1211_T1.nii.gz", scans / "public_T1w.nii.gz")
    ages = pd.DataFrame({"participant_id": ["young", "old", "public"], "age": [20, 90, 39]})
    settings = {"bundle_root": "brain_age", "dataset_dir": scans, "participants": ages, "workers": 1}
    found = ntx.inference("minit", **settings, output_dir=tmp_path / "ages")
    rows = found.predictions.set_index("participant_id").loc[ages.participant_id]
    assert list(rows.low.le(ages.age.values) & rows.high.ge(ages.age.values)) == [True] * 3
    assert (rows.high - rows.low).max() <= 26
    assert list(rows.seen) == [False, False, True]
    assert "brain_age, which comes with" in (found.path / "report.html").read_text()
    with pytest.raises(ntx.InputError, match="learnt from 1 of these"):
        ntx.evaluate("minit", **settings, output_dir=tmp_path / "score")


def test_a_run_of_that_name_comes_first_but_no_other_folder_does(brain_age, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "brain_age").mkdir()
    assert locate("brain_age") == brain_age.path
    (tmp_path / "brain_age" / "configs").mkdir()
    assert locate("brain_age").resolve() == tmp_path / "brain_age"
