"""Today's code on the harmonised, tuned, adapted and multimodal runs that 5908ee2 stored."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx

USER = runpy.run_path(str(Path(__file__).with_name("third_user.py")))
STUDIES, scans, train = USER["STUDIES"], USER["scans"], USER["train"]
RUNS = [
    (study, name)
    for study, (job, *_) in STUDIES.items()
    for name in ("run", "adapted", "export", *(["fold"] if job == "crossval" else []))
]


def assert_same(found, wanted):
    found, wanted = (pd.read_table(folder / "predictions.tsv") for folder in (found, wanted))
    wanted = wanted.select_dtypes("number").filter(regex="^(prob_.*|prediction|low|high)$")
    assert np.ptp(wanted.to_numpy()[:, 0]) > 1e-3
    pd.testing.assert_frame_equal(found[wanted.columns], wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("study", "name"), RUNS)
def test_a_stored_run_predicts_as_before(third_stored, study, name, tmp_path):
    run = third_stored / study / ("run/folds/0" if name == "fold" else name)
    bundle = run if (run / "configs").is_dir() else STUDIES[study][1]  # its own configs, where it has any
    ntx.inference(bundle, bundle_root=run, **scans(third_stored, study, "site"), output_dir=tmp_path)
    assert_same(tmp_path, third_stored / study / f"{name}_inference")


@pytest.mark.parametrize("study", STUDIES)
def test_a_stored_run_has_the_same_rivals_and_is_adapted_as_before(third_stored, study, tmp_path):
    bundle, site = (
        third_stored.parent / "code/bundles" / STUDIES[study][1],
        scans(third_stored, study, "site"),
    )
    run = third_stored / study / "run"
    ntx.evaluate(bundle, bundle_root=run, **site, output_dir=tmp_path / "evaluation")
    found, wanted = (
        json.loads((folder / "evaluation/scores.json").read_text())
        for folder in (tmp_path, third_stored / study)
    )
    for group in ("baselines", "parts", "confounds"):
        for name, scores in wanted[group].items():
            np.testing.assert_allclose(found[group][name], scores, atol=1e-4, err_msg=name)
    ntx.adapt(bundle, bundle_root=run, **site, output_dir=tmp_path / "adapted")
    assert_same(tmp_path / "adapted", third_stored / study / "adapted")


@pytest.mark.parametrize("study", ["tuned", "inputs"])
def test_a_copied_bundle_still_trains_the_same_model(third_stored, study, tmp_path):
    train(third_stored, study, tmp_path, third_stored.parent / "code/bundles")
    assert_same(tmp_path, third_stored / study / "run")


def test_a_stored_search_is_not_repeated(third_stored, tmp_path):
    trials = shutil.copytree(third_stored / "tuned/run/tuning", tmp_path / "tuning")
    before = {path: path.stat().st_mtime_ns for path in trials.iterdir()}
    train(third_stored, "tuned", tmp_path, resume=True)
    assert before == {path: path.stat().st_mtime_ns for path in trials.iterdir()}
    assert_same(tmp_path, third_stored / "tuned/run")


def test_a_stored_cross_validation_keeps_its_permutations_and_gains_another(third_stored, tmp_path):
    folder = shutil.copytree(third_stored / "harmonised/run", tmp_path / "run")
    before = ntx.open_run(folder).metrics["permutations"]
    after = train(third_stored, "harmonised", folder, permutations=3).metrics["permutations"]
    assert len(after) == 3 and after[:2] == before
    assert_same(folder, third_stored / "harmonised/run")


def test_stored_folds_are_as_stable_as_before(third_stored, tmp_path):
    ntx.saliency("mhatc", bundle_root=third_stored / "harmonised/run", output_dir=tmp_path, workers=1)
    found, wanted = (
        json.loads((at / "stability.json").read_text()) for at in (tmp_path, third_stored / "maps")
    )
    for name, figures in wanted["correlation"].items():
        assert found["correlation"][name]["mean"] == pytest.approx(figures["mean"], abs=1e-4)
