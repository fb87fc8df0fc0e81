"""ComBat against neuroCombat, and ridge regression on what it leaves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge as TheirRidge
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

from monai_neurotx.data.phenotypes.covariates import fit_design, regressors
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Batch, Scan
from monai_neurotx.members.linear.combat import ComBat
from monai_neurotx.members.linear.rows import Rows
from monai_neurotx.members.linear.solvers import Problem, solve
from monai_neurotx.members.ridge import Ridge
from monai_neurotx.views.base import View
from monai_neurotx.views.subjects import Subjects


def three_sites(seed=0, count=90, width=40):
    random = np.random.default_rng(seed)
    sites, age = np.arange(count) % 3 * (np.arange(count) > 9), random.uniform(20, 60, count)
    age += 5 * sites
    noise = random.normal(size=(count, width)) * random.uniform(0.5, 2, (3, width))[sites]
    values = noise + random.normal(0, 2, (3, width))[sites] + np.outer(age, random.normal(0, 0.1, width))
    return values * random.uniform(1, 1000, width), age, sites


@pytest.mark.parametrize("outlier", [False, True])
def test_it_gives_the_values_of_neurocombat_whatever_the_blocks(outlier):
    theirs = pytest.importorskip("neuroCombat").neuroCombat
    values, age, sites = three_sites(count=600)
    if outlier:  # in a small site, whose variance in that feature is then 60 times its usual one
        sites[:10] = 3
        values[0, 0] = 1e6
    wanted = theirs(values.T, pd.DataFrame({"site": sites, "age": age}), "site", continuous_cols=["age"])[
        "data"
    ].T
    design = (age - age.mean())[:, None]
    found = ComBat.fit(np.split(values, [7, 30], axis=1), design, sites).apply(values, design, sites)
    np.testing.assert_allclose(found / values.std(0), wanted / values.std(0), atol=2e-3)


def two_ages(width, slope=0.0, count=240):
    """Two sites that are 20 years apart and otherwise alike, and a spline of age from the first half."""
    random, sites = np.random.default_rng(0), np.arange(count) % 2
    age = random.normal(30, 4, count) + 20 * sites
    values = random.normal(size=(count, width)) + np.outer(age, random.normal(0, slope, width))
    covariates = [{"age": years} for years in age]
    design = regressors(fit_design(covariates[: count // 2]), covariates)
    return values, design - design[: count // 2].mean(0), sites


@pytest.mark.parametrize("width", [6, 66, 1000])
def test_the_error_of_the_slopes_does_not_become_a_site_effect(width):
    values, design, sites = two_ages(width)
    found = ComBat.fit([values[:120]], design[:120], sites[:120]).apply(values, design, sites)
    assert RidgeClassifier(width).fit(found[:120], sites[:120]).score(found[120:], sites[120:]) < 0.6


@pytest.mark.parametrize("slope", [0.02, 0.05, 0.1, 0.5])
def test_the_sites_never_end_further_apart_than_they_were(slope):
    values, design, sites = two_ages(200, slope)
    found = ComBat.fit([values], design, sites).apply(values, design, sites)
    before, after = (np.linalg.norm(v[sites == 0].mean(0) - v[sites == 1].mean(0)) for v in (values, found))
    assert after <= 1.01 * before


def test_a_new_site_gets_no_offset_from_a_covariate_that_has_no_effect():
    values, design, sites = two_ages(500)
    design = np.column_stack([design[:, -1], np.arange(240) == 0])  # a category that one training scan has
    fitted = ComBat.fit([values], design, sites)
    new, its_design = np.random.default_rng(1).normal(3, 1, (50, 500)), np.tile([0.0, 1.0], (50, 1))
    only = np.zeros(50, int)
    found = fitted.of_new_sites([(slice(None), new)], its_design, only).apply(new, its_design, only)
    assert np.abs(found.mean(0)).mean() < 0.2


def test_a_table_with_gaps_keeps_the_slope_of_a_covariate():
    random, sites = np.random.default_rng(0), np.arange(400) % 2
    age = random.normal(0, 5, 400) + 10 * (sites - 0.5)
    values = 2 * age[:, None] + random.normal(size=(400, 8)) + random.normal(0, 3, (2, 8))[sites]
    values[random.random(values.shape) < 0.3] = np.nan
    combat = ComBat.fit([values], age[:, None], sites)
    found = combat.apply(values, age[:, None], sites)
    for slope, before, after in zip(combat.slopes[0], values.T, found.T, strict=True):
        known = np.isfinite(before)
        wanted = np.linalg.lstsq(np.column_stack([age, np.eye(2)[sites]])[known], before[known])[0][0]
        assert slope == pytest.approx(wanted, abs=1e-6)
        assert np.polyfit(age[known], after[known], 1)[0] == pytest.approx(2, abs=0.05)


def test_a_training_site_that_is_met_as_new_gets_the_same_estimate():
    values, age, sites = three_sites()
    design, own = (age - age.mean())[:, None], sites == 2
    fitted = ComBat.fit([values], design, sites)
    new = fitted.of_new_sites([(slice(None), values[own])], design[own], np.zeros(own.sum(), int))
    np.testing.assert_allclose(
        [new.shifts[0], new.scales[0]], [fitted.shifts[2], fitted.scales[2]], atol=1e-5
    )


def test_missing_and_constant_features_disturb_no_others():
    values, _, sites = three_sites()
    none = np.zeros((len(sites), 0))
    wider = np.column_stack([values, np.zeros(len(sites)), 3.0 * sites, np.full(len(sites), np.nan)])
    found = ComBat.fit([wider], none, sites).apply(wider, none, sites)
    np.testing.assert_allclose(
        found[:, :-3], ComBat.fit([values], none, sites).apply(values, none, sites), rtol=1e-6
    )
    assert np.ptp(found[:, -3:-1], axis=0).max() < 1e-5 and np.isnan(found[:, -1]).all()


@pytest.mark.parametrize("width", [5, 60])
def test_a_left_out_output_is_that_of_a_fit_within_sites_without_the_row(width):
    random = np.random.default_rng(0)
    values, truth, sites = random.normal(size=(24, width)), random.normal(size=24), np.arange(24) % 3
    rows = Rows.of(values)
    rows.sites = sites
    left_out = solve(Problem(rows, truth[:, None], np.ones(24), np.arange(24)), np.array([3.0]))[2]
    table = pd.DataFrame(np.column_stack([truth, values]))
    others = table.iloc[1:]
    means = others.groupby(sites[1:]).mean()
    within = (others - means.loc[sites[1:]].to_numpy()).to_numpy()
    weights = TheirRidge(3.0, fit_intercept=False).fit(within[:, 1:], within[:, 0]).coef_
    assert left_out[0, 0] == pytest.approx(truth.mean() + (values[0] - means.iloc[0, 1:]) @ weights, abs=1e-4)


def test_held_out_outputs_on_harmonised_noise_do_not_tell_the_labels():
    target, found = Target("y", ("a", "b"), "b"), []
    for seed in range(8):
        values, _, sites = three_sites(seed, count=60, width=1000)
        labels = np.random.default_rng(seed).permutation(60) % 2
        scans = [
            Scan(str(n), Path(), label="ab"[labels[n]], batch=Batch(str(sites[n]), {})) for n in range(60)
        ]
        subjects = Subjects.of(scans, lambda scan, values=values: torch.tensor(values[int(scan.key)]))
        held = Ridge(View("values")).fit(subjects, target).held_out(subjects, target)
        found.append(roc_auc_score(labels, held.of(scans)[:, 1]))
    assert abs(np.mean(found) - 0.5) < 0.1
