"""A ridge model's permutations, which reuse the features' inner products, against full refits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.members.linear import refits
from monai_neurotx.members.linear.fitting import fit_ridge
from monai_neurotx.members.linear.rows import Rows
from monai_neurotx.workflows.steps import permutations


@pytest.mark.parametrize(
    ("shares", "width"), [((0.5, 0.5), 600), ((0.58, 0.42), 600), ((0.36, 0.33, 0.31), 40), ((), 600)]
)
def test_updating_the_whole_cohorts_inverse_gives_each_splits_own_fit(shares, width, monkeypatch):
    random, target = np.random.default_rng(0), Target("y", tuple("012")[: len(shares)], mean=5, spread=2)
    values = np.searchsorted(np.cumsum(shares), np.arange(240) / 240) if shares else random.normal(5, 2, 240)
    features = (
        random.normal(size=(240, width)) + random.normal(size=(240, 4)) @ random.normal(size=(4, width)) / 2
    )
    features[:, 0] += 2 * values
    scans, fold = [Scan(f"{n:03}", Path(), label=str(values[n])) for n in range(240)], np.arange(240) % 5
    parts = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]
    splits = [refits.Split(learnt, [scans[row] for row in learnt], tested) for learnt, tested in parts]
    monkeypatch.delattr(refits, "fit_ridge")
    for split, found in zip(splits, refits.Refits(Rows.of(features)).outputs(splits, target), strict=True):
        solution = fit_ridge(features[split.learnt], split.scans, target)
        wanted = features[split.tested] @ solution.weight.T + solution.bias
        found, wanted = target.decode(found), target.decode(wanted)
        np.testing.assert_allclose(found, wanted, atol=0.002 if shares else 0.0002)


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        (ntx.crossval, {"target": "group", "folds": 2, "covariates": "site", "deconfound": True}),
        (
            ntx.train,
            {"target": "severity", "task": "regression", "group_by": "family", "fit_on": "family > 2"},
        ),
    ],
)
def test_quick_permutations_equal_full_refits(series_cohort, tmp_path, monkeypatch, job, settings):
    table = pd.read_table(series_cohort / "participants.tsv")
    table.loc[2:9, "participant_id"] = table.participant_id[[2, 3] * 4].tolist()  # sessions
    table["family"] = table.participant_id.factorize()[0] // 2
    settings = settings | {"dataset_dir": series_cohort, "participants": table, "model": "connectome_ridge"}
    settings |= {"permutations": 3, "output_dir": tmp_path, "resume": True}
    with monkeypatch.context() as patch:
        patch.delattr(permutations, "fit_fold")
        quick = job("mhatc", **settings).metrics["permutations"]
    for path in tmp_path.glob("permutations/*.json"):
        path.unlink()
    monkeypatch.setattr(permutations.Permutations, "_refits", None)
    assert job("mhatc", **settings).metrics["permutations"] == pytest.approx(quick, rel=1e-3)
    assert len(set(quick)) == 3
