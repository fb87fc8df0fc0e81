"""Today's code on the runs, exports, adapted runs and cross-validations that 17e727b stored."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx

USER = runpy.run_path(str(Path(__file__).with_name("second_user.py")))
STUDIES, scans = USER["STUDIES"], USER["scans"]
RUNS = [
    (study, name)
    for study, (_, _, features) in STUDIES.items()
    for name in (
        "crossval",
        "fold0",
        "export",
        "fold_export",
        *(() if features else ("adapted", "fold_adapted", "adapted_export")),
    )
]


def path_of(stored, study, name):
    return stored / study / ("crossval/folds/0" if name == "fold0" else name)


def numbers(folder):
    table = pd.read_table(folder / "predictions.tsv")
    return table.select_dtypes("number").drop(columns="qc_flags", errors="ignore")


def assert_same(found, wanted):
    found, wanted = numbers(found), numbers(wanted)
    assert np.ptp(wanted.filter(regex="^(prob_ill|prediction)$").to_numpy()) > 1e-3
    pd.testing.assert_frame_equal(found[wanted.columns], wanted, atol=1e-4, rtol=0)


def assert_same_rivals(*folders):
    found, wanted = (json.loads((folder / "scores.json").read_text()) for folder in folders)
    for group in ("baselines", "parts", "confounds"):
        for name, scores in wanted[group].items():
            np.testing.assert_allclose(found[group][name], scores, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(("study", "name"), RUNS)
def test_a_stored_run_predicts_as_before(second_stored, study, name, tmp_path):
    run, (bundle, _, features) = path_of(second_stored, study, name), STUDIES[study]
    config = bundle if name == "crossval" else run  # the run's own, where it has one
    ntx.inference(config, bundle_root=run, **scans(second_stored, study, "new"), output_dir=tmp_path)
    if features and name in ("crossval", "export"):  # which were not the mean of their folds, and now are
        column = "prob_ill" if study == "plus_features" else "prediction"
        folds = [numbers(second_stored / study / f"fold{fold}_inference")[column] for fold in range(2)]
        np.testing.assert_allclose(numbers(tmp_path)[column], np.mean(folds, axis=0), atol=1e-4)
    else:
        assert_same(tmp_path, second_stored / study / f"{name}_inference")


@pytest.mark.parametrize("study", STUDIES)
def test_the_released_config_gives_the_stored_baselines_and_parts(second_stored, study, tmp_path):
    bundle, _, features = STUDIES[study]
    run = path_of(
        second_stored, study, "adapted_export" if study == "plus" else "fold0" if features else "crossval"
    )
    ntx.evaluate(
        second_stored.parent / "code" / "bundles" / bundle,
        bundle_root=run,
        **scans(second_stored, study, "new"),
        output_dir=tmp_path,
    )
    assert_same_rivals(tmp_path, second_stored / study / "evaluation")


@pytest.mark.parametrize("study", STUDIES)
def test_a_stored_config_trains_the_same_model_again(second_stored, study, tmp_path):
    fold = path_of(second_stored, study, "fold0")
    before = ntx.open_run(fold).metrics
    # That release took the controls for the positive class.
    again = ntx.train(fold, output_dir=tmp_path, positive_class=before.get("positive_class"))
    assert_same(tmp_path, fold)
    assert again.metrics["validation"] == pytest.approx(before["validation"], abs=1e-4)
    assert_same_rivals(tmp_path, fold)


def test_a_stored_ensemble_with_features_is_adapted_and_embeds(second_stored, tmp_path):
    source, study = ntx.open_run(second_stored / "number_features" / "export"), "number_features"
    run = ntx.adapt(source.path, **scans(second_stored, study, "site"), output_dir=tmp_path)
    new = scans(second_stored, study, "new")
    before, after = (
        each.predict(new["dataset_dir"], features=new["features"]).prediction for each in (source, run)
    )
    assert np.corrcoef(before, after)[0, 1] > 0.95 and not np.allclose(before, after, atol=1e-3)
    assert source.embed(new["dataset_dir"]).shape == (4, 2 * 128)


def test_a_stored_cross_validation_is_resumed_with_its_folds_kept(second_stored, tmp_path):
    study = "plus_features"
    folder = shutil.copytree(second_stored / study / "crossval", tmp_path / "crossval")
    shutil.rmtree(folder / "folds" / "1")
    settings = scans(second_stored, study, "home") | STUDIES[study][1] | USER["TRAINING"]
    ntx.crossval("mhatc", **settings, folds=2, output_dir=folder)
    assert_same(folder, second_stored / study / "crossval")


def test_compare_knows_a_stored_score_on_seen_participants(second_stored, tmp_path):
    found = ntx.compare(
        second_stored / "plus" / "crossval", second_stored / "seen", output_dir=tmp_path
    ).metrics
    assert [source["seen_participants"] for source in found["sources"]] == [0, 12]
