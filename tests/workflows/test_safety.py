"""Results that could be mixed up, stale or misplaced without a word."""

import json
import re
import shutil
import signal

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from monai_neurotx.utils.errors import InputError

QUICK = {"target": "group", "epochs": 1}


def read(path):
    return json.loads(path.read_text())


def change(path, edit):
    content = read(path)
    edit(content)
    path.write_text(json.dumps(content))


def test_a_second_job_is_refused_until_the_first_is_dead(run_bundle, start_bundle, series_cohort, tmp_path):
    settings = {"dataset_dir": series_cohort, "target": "group", "epochs": 20, "resume": True}
    first = start_bundle("mhatc", "train", **settings, output_dir=tmp_path)
    try:
        assert any("Epoch 1/" in line for line in first.stdout)
        first.send_signal(signal.SIGSTOP)
        for config in ("train", "crossval"):
            with pytest.raises(InputError, match="Another job is writing into"):
                run_bundle("mhatc", config, **settings, output_dir=tmp_path)
    finally:
        first.kill()
        first.communicate()
    run_bundle("mhatc", "train", **settings, output_dir=tmp_path)
    assert len(read(tmp_path / "metrics.json")["history"]) == 20
    assert [path.name for path in tmp_path.glob(".*")] == [".neurotx-written.json"]  # and no lock


def test_cached_baselines_follow_what_the_preprocessing_refers_to(run_bundle, series_cohort, tmp_path):
    keep = {"_target_": "Lambdad", "keys": "image", "func": "$lambda series: series[:, : @kept]"}

    def baselines(kept, cache):
        out = tmp_path / f"{kept}{cache}"
        edits = {"preprocessing#transforms#2": keep, "kept": kept, "cache_dir": tmp_path / cache}
        run_bundle("mhatc", "train", dataset_dir=series_cohort, output_dir=out, **QUICK, **edits)
        return read(out / "scores.json")["baselines"]

    assert baselines(70, "shared") != baselines(30, "shared") == baselines(30, "own")


@pytest.mark.parametrize(("bundle", "kind"), [("minit", "volume"), ("mhatc", "series")])
def test_another_version_of_the_preprocessing_is_never_taken_for_this_one(
    request, run_bundle, tmp_path, bundle, kind
):
    run, cohort = (request.getfixturevalue(f"{kind}_{name}") for name in ("run", "cohort"))
    later_run, later_cohort = (shutil.copytree(path, tmp_path / path.name) for path in (run, cohort))
    change(later_run / "configs/metadata.json", lambda c: c["neurotx"]["preprocessing"].update(version=7))
    change(later_cohort / "neurotx_dataset.json", lambda c: c["preprocessing"].update(version=7))
    for config, settings, culprit in [
        ("inference", {"bundle_root": later_run, "dataset_dir": cohort}, later_run),
        ("inference", {"bundle_root": run, "dataset_dir": later_cohort}, later_cohort),
        ("train", {"dataset_dir": later_cohort, **QUICK}, later_cohort),
    ]:
        with pytest.raises(InputError, match=rf"{re.escape(str(culprit))}\b.*version'?:? 7"):
            run_bundle(bundle, config, **settings, output_dir=tmp_path / "out")


def test_a_dataset_prepared_with_another_atlas_or_confounds_is_refused(run_bundle, tmp_path):
    random, raw = np.random.default_rng(0), tmp_path / "raw"
    raw.mkdir()
    slabs = np.broadcast_to(np.arange(1, 5, dtype=np.int16)[:, None, None], (4, 4, 4))
    nib.Nifti1Image(slabs.copy(), np.eye(4)).to_filename(tmp_path / "slabs.nii")
    nib.Nifti1Image(slabs.T.copy(), np.eye(4)).to_filename(tmp_path / "other.nii")
    turned = nib.load(tmp_path / "slabs.nii").as_reoriented(nib.orientations.axcodes2ornt("PSL"))
    turned.to_filename(tmp_path / "turned.nii.gz")
    for number in range(6):
        bold = random.normal(size=(4, 4, 4, 20)).astype(np.float32)
        nib.Nifti1Image(bold, np.eye(4)).to_filename(raw / f"sub-{number}_bold.nii")
    pd.DataFrame({"participant_id": range(6), "group": [0, 1] * 3}).to_csv(raw / "participants.tsv")

    def prepared(name, atlas, **settings):
        data = {"dataset_dir": raw, "atlas": tmp_path / atlas, "workers": 1}
        return run_bundle("mhatc", "preprocess", **data, **settings, output_dir=tmp_path / name)

    run = run_bundle(
        "mhatc", "train", dataset_dir=prepared("a", "slabs.nii"), output_dir=tmp_path / "run", **QUICK
    )
    for dataset, message in [
        (prepared("b", "other.nii"), "another atlas"),
        (prepared("c", "slabs.nii", confounds="none"), "confounds none, but motion,high_pass,wm_csf"),
    ]:
        with pytest.raises(InputError, match=message):
            run_bundle(run, "inference", dataset_dir=dataset, output_dir=tmp_path / "out")
    out = run_bundle(
        run, "inference", dataset_dir=prepared("d", "turned.nii.gz"), output_dir=tmp_path / "out"
    )
    assert len(pd.read_csv(out / "predictions.tsv")) == 6


def test_a_hash_in_a_path_or_column_stays_a_hash(
    run_bundle, start_bundle, series_cohort, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    cohort = shutil.copytree(series_cohort, tmp_path / "study#2")
    table = pd.read_csv(cohort / "participants.tsv", sep="\t").replace("control", "arm#1")
    table.rename(columns={"group": "item#3"}).to_csv(cohort / "participants.tsv", sep="\t", index=False)
    settings = {"target": "item#3", "positive_class": "arm#1", "epochs": 1}
    # Bare names, which MONAI's command line reads as Python with a comment.
    process = start_bundle("mhatc", "crossval", dataset_dir="study#2", output_dir="cv#1", folds=2, **settings)
    assert "Results are in" in process.communicate()[0]
    run = tmp_path / "cv#1" / "folds" / "0"
    assert read(run / "metrics.json")["positive_class"] == "arm#1"
    run_bundle("mhatc", "evaluate", bundle_root=run, output_dir=tmp_path / "a#b")
    run_bundle(run, "train", output_dir=tmp_path / "again#")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a#b", "again#", "cv#1", "study#2"]


def test_a_log_gets_no_progress_bar(run_bundle, series_cohort, tmp_path, capsys):
    run_bundle(
        "mhatc",
        "preprocess",
        dataset_dir=shutil.copytree(series_cohort / "images", tmp_path / "raw"),
        cache_dir=tmp_path / "cache",
        output_dir=tmp_path / "out",
    )
    assert capsys.readouterr().err == ""
