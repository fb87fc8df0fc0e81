"""Deconfounding weights, prediction intervals and features, on simulated cohorts."""

from pathlib import Path

import numpy as np
import pytest
import torch

from monai_neurotx.bundle.features import table_readers
from monai_neurotx.data.phenotypes.covariates import own_regressors
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.members.base import HeldOut
from monai_neurotx.members.features import WithFeatures
from monai_neurotx.members.linear.balancing import balancing_weights
from monai_neurotx.members.network import Network
from monai_neurotx.members.prediction_intervals import bounds_and_gap, fit_errors
from monai_neurotx.utils.errors import InputError
from monai_neurotx.views.subjects import Subjects


def scans_of(labels):
    return [Scan(str(number), Path(), label=str(label)) for number, label in enumerate(labels)]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_weights_leave_the_covariates_uncorrelated_with_the_target(classes):
    random = np.random.default_rng(0)
    age, site = random.normal(size=400), random.integers(0, 2, 400)
    values = 0.6 * age + site + random.normal(size=400)
    truth = (
        np.searchsorted(np.quantile(values, np.arange(1, classes) / classes), values) if classes else values
    )
    design = own_regressors([{"age": a, "site": "AB"[s]} for a, s in zip(age, site, strict=True)])
    weights = balancing_weights(design, truth, Target("y", tuple("012"[:classes])))
    before, after = (np.cov([truth, age, site], aweights=own) for own in (None, weights))
    assert np.abs(after[0, 1:] / before[0, 1:]).max() < (0.2 if classes == 3 else 0.03)


def test_a_covariate_that_is_the_target_cannot_be_balanced():
    truth = np.arange(40) % 2
    with pytest.raises(InputError, match="no weights can part"):
        balancing_weights(own_regressors([{"site": "AB"[k]} for k in truth]), truth, Target("y", ("0", "1")))


@pytest.mark.parametrize(("validated", "left_out"), [(8, 0), (60, 0), (12, 120)])
def test_intervals_cover_nine_in_ten_and_the_corrected_gap_has_no_trend(validated, left_out):
    random, covered, trends, raw = np.random.default_rng(0), [], [], []
    for _ in range(150):
        age = random.uniform(20, 80, 120 + 30)
        linear = 50 + 0.7 * (age - 50) + random.normal(0, 5, len(age))
        whole = 0.7 * linear + 0.3 * random.normal(50, 4, len(age))
        scans = scans_of(age)
        held = HeldOut(scans[:validated], whole[:validated, None])
        if left_out:
            held = HeldOut(scans[:left_out], linear[:left_out, None], held)
        errors = fit_errors(held, Target("age"))
        new = [bounds_and_gap(errors, *pair) for pair in zip(whole[120:], age[120:], strict=True)]
        covered += [row["low"] <= true <= row["high"] for row, true in zip(new, age[120:], strict=True)]
        trends.append(np.polyfit(age[120:], [row["corrected_gap"] for row in new], 1)[0])
        raw.append(np.polyfit(age, whole - age, 1)[0])
    assert 0.87 < np.mean(covered) < 0.95
    assert (np.mean(raw), np.mean(trends)) == pytest.approx((-0.51, 0), abs=0.02)


@pytest.mark.parametrize(
    ("column", "mean", "prediction", "low"),
    [
        ("age", 10, 0, 0),
        ("AgeAtScan", 10, 0, 0),
        ("age_months", 10, 0, 0),
        ("age", 0, -15, -19),  # centred
        ("brain_age_gap", 10, -5, -9),
        ("change", 10, -5, -9),
    ],
)
def test_no_age_and_no_bound_of_one_is_below_zero(column, mean, prediction, low):
    target = Target(column, mean=mean, spread=5)
    predicted = target.decode(np.array([[-3.0]])).item()
    bounds = bounds_and_gap({"half_width": np.array(4.0)}, predicted, None, target.least)
    assert (predicted, bounds["low"], bounds["high"]) == (prediction, low, prediction + 4)


@pytest.mark.parametrize("informed", ["network", "features"])
def test_a_join_follows_whichever_part_knows_and_is_fitted_on_the_training_part_alone(informed):
    random, target = np.random.default_rng(0), Target("y")
    truth, noise = random.normal(size=300), random.normal(size=(2, 300))
    knows = truth + 0.1 * noise[0]
    network, column = (knows, noise[1]) if informed == "network" else (noise[1], knows)
    scans = scans_of(truth)
    values = {
        (s.key, ""): {"a": 1000 * a, "constant": 7.1} for s, a in zip(scans[1:], column[1:], strict=True)
    }
    tables = FeatureTables((), ["a", "constant"], values)
    subjects = Subjects.of(
        scans, lambda scan: torch.tensor(network[int(scan.key), None]), **table_readers(None, tables)
    )
    member = Network(torch.nn.PReLU(init=1).double())  # which passes its input on
    member.train = lambda: HeldOut(scans[:200], network[:200, None])
    model = WithFeatures(member, tables.columns).fit(subjects.subset(scans[:200]), target)
    assert model.state()["mean"] == pytest.approx([1000 * column[1:200].mean(), 0])
    assert np.abs(model.decision_function(subjects.subset(scans[200:]))[:, 0] - truth[200:]).mean() < 0.1
