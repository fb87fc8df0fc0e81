"""`repeats`, `fit_on` and `classes`, on a synthetic cohort."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, recall_score

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series

ORDER = ["none", "mild", "grave"]
CONTROLS = {"target": "age", "task": "regression", "fit_on": "dx = control"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Patients' scans look 15 years older than they are."""
    folder, random = tmp_path_factory.mktemp("designs"), np.random.default_rng(0)
    write_synthetic_series(folder, count=72, regions=12)
    table = pd.read_table(folder / "participants.tsv")
    table["dx"] = random.permutation(["control"] * 47 + ["patient"] * 24 + ["n/a"])
    table["age"] = (30 + 40 * table.severity - 15 * (table.dx == "patient") + random.normal(0, 2, 72)).round(
        1
    )
    table["grade"] = np.take(ORDER, pd.qcut(table.severity.rank(method="first"), 3, labels=False))
    table["family"] = np.arange(72) // 2
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    table.attrs["settings"] = {"dataset_dir": folder, "model": "connectome_ridge"}
    return table.set_index("participant_id")


def test_only_controls_are_learnt_from_and_one_model_scores_each_patient(table, tmp_path):
    settings = table.attrs["settings"] | CONTROLS | {"covariates": "site", "folds": 3}
    found = ntx.crossval("mhatc", **settings, output_dir=tmp_path / "cv")
    rows = found.predictions.set_index("participant_id").join(table[["dx", "site"]])
    assert sorted(rows.index) == sorted(table.index)
    assert rows.query("dx == 'patient'").fold.value_counts().between(7, 9).all()
    for fold in found.folds.values():
        splits = pd.read_table(fold.path / "splits.tsv").query("split in ['train', 'val']")
        assert set(table.dx[splits.participant_id]) == {"control"}
    controls, patients = (rows.query("dx == @name") for name in ("control", "patient"))
    assert [controls.gap_z.mean(), controls.gap_z.std()] == pytest.approx([0, 1], abs=0.3)
    assert patients.gap_z.mean() > 1
    gaps = found.metrics["gap_by_group"]
    within_range = patients.label.between(controls.label.min(), controls.label.max())
    assert patients.gap.notna().equals(within_range)
    assert (gaps["fitted"]["n"], gaps["others"]["n"]) == (47, within_range.sum())
    assert gaps["p_value"] < 0.001 and 5 < gaps["interval"][0] < gaps["difference"] < 16
    assert "learnt only from participants whose dx was control" in (found.path / "methods.md").read_text()
    assert "less that of the 47 from the fitted group" in (found.path / "report.html").read_text()
    given = {"bundle_root": found, "dataset_dir": settings["dataset_dir"]}
    later = ntx.evaluate("mhatc", **given, select="dx = patient", output_dir=tmp_path / "patients")
    assert later.metrics["seen_participants"] == 0 and later.predictions.gap_z.mean() > 1
    with pytest.raises(ntx.InputError, match="learnt from 47"):
        ntx.evaluate("mhatc", **given, output_dir=tmp_path / "all")


def test_a_single_split_scores_no_relative_of_those_it_learns_from(table, tmp_path):
    run = ntx.train("mhatc", **table.attrs["settings"], **CONTROLS, group_by="family", output_dir=tmp_path)
    rows = table.join(pd.read_table(tmp_path / "splits.tsv").set_index("participant_id"))
    learnt = rows.family.isin(rows.query("split in ['train', 'val']").family)
    assert (rows.split == "test").equals(~learnt)
    assert f"{(rows.split == 'unused').sum()} participants outside fit_on" in " ".join(
        run.metrics["warnings"]
    )


def test_repeats_of_ordered_classes(table, tmp_path):
    settings = table.attrs["settings"] | {"target": "grade", "folds": 2, "output_dir": tmp_path / "cv"}
    settings |= {"classes": "None, mild,grave", "repeats": 2}
    ntx.crossval("mhatc", **settings, fold=0)
    assert not (tmp_path / "cv" / "metrics.json").exists()
    found = ntx.crossval("mhatc", **settings)
    rows, figures, second = found.predictions, found.metrics, ntx.open_run(found.path / "repeats" / "1")
    assert list(rows.filter(like="prob_")) == [f"prob_{name}" for name in ORDER]
    for name, weights in (("kappa", None), ("weighted_kappa", "quadratic")):
        wanted = cohen_kappa_score(rows.label, rows.prediction, labels=ORDER, weights=weights)
        assert figures["intervals"][name][0] < figures["test"][name] == pytest.approx(wanted)
    recalls = recall_score(rows.label, rows.prediction, labels=ORDER, average=None)
    assert [own["sensitivity"] for own in figures["per_class"].values()] == pytest.approx(recalls)
    assert re.search("none.*mild.*grave", (found.path / "figures" / "confusion_matrix.svg").read_text(), re.S)
    assert re.search("none.*mild.*grave", (found.path / "demographics.tsv").read_text().splitlines()[0])

    aucs = [own["auc"] for own in figures["repeats"]]
    assert aucs == [figures["test"]["auc"], second.metrics["test"]["auc"]]
    assert figures["repeat_spread"]["auc"]["sd"] == pytest.approx(stats.tstd(aucs))
    assert "first of 2 different splits" in (found.path / "methods.md").read_text()
    alone = settings | {"classes": None, "repeats": 1, "split_seed": 1, "output_dir": tmp_path / "alone"}
    compared = ntx.compare(found, ntx.crossval("mhatc", **alone), output_dir=tmp_path / "compared").metrics
    assert compared["classes"] == ORDER and compared["metrics"][1]["weighted_kappa"] > 0.4
    both = rows.merge(second.predictions, on="participant_id")
    assert 0.2 < (both.fold_x == both.fold_y).mean() < 0.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "grade", "classes": "none,mild"}, "none, mild, but.*grave"),
        ({"target": "grade", "classes": [*ORDER, "dire"]}, "dire, but the scans"),
        ({"target": "grade", "classes": "none,mild,Mild"}, "each once"),
        (CONTROLS | {"classes": "a,b"}, "cannot be used in regression"),
        (CONTROLS | {"fit_on": "dx = controls"}, "fit_on names 'controls'"),
        (CONTROLS | {"fit_on": "site == A", "hold_out": "site"}, "nobody is left to learn from"),
        (CONTROLS | {"fit_on": "age > 200"}, "No participant meets"),
        (CONTROLS | {"fit_on": "age > 0"}, "Every participant meets"),
        ({"target": "dx", "fit_on": "dx = control"}, "could not be learnt"),
        ({"target": "grade", "hold_out": "site", "repeats": 2}, "only one split"),
    ],
)
def test_a_design_that_cannot_work_is_refused(table, tmp_path, settings, message):
    with pytest.raises(ntx.InputError, match=message):
        ntx.crossval("mhatc", **table.attrs["settings"], **settings, output_dir=tmp_path)
