"""The methods text of each recommended preset, held to the tensors and history of its run."""

import json
import re

import pytest
import torch

import monai_neurotx as ntx


def told(run):
    """The methods text, and the stored tensors."""
    weights = torch.load(run.path / "models" / "model.pt", weights_only=True)
    return (run.path / "methods.md").read_text().partition("# Results")[0], weights


def setting_in_report(run, name):
    return re.search(rf"<th>{name}</th><td>(\w+)", (run.path / "report.html").read_text())[1]


@pytest.mark.parametrize("fixture", ["volume_run", "plus_run"])
def test_a_hybrid_gives_its_training_its_ridge_and_their_mix(fixture, request):
    run = ntx.open_run(request.getfixturevalue(fixture))
    (text, weights), settings = told(run), json.loads((run.path / "configs" / "train.json").read_text())
    share = weights["share"].item()
    assert f"fixed mix of {share:.0%} transformer and {1 - share:.0%} ridge" in text
    assert weights["weight"].any() and "The ridge regression was then fitted" in text
    assert f"up to {len(run.metrics['history'])} epoch" in text
    assert f"AdamW (learning rate {settings['learning_rate']:g}" in text
    assert "with augmentation" in text and setting_in_report(run, "augment") == "true"
    is_series = "whitening" in weights
    assert ("tangent space" in text) == is_series and ("changes of scanner" in text) != is_series


@pytest.fixture(scope="module")
def plus_run(series_cohort, tmp_path_factory):
    settings = {"dataset_dir": series_cohort, "target": "group", "model": "mhatc_plus", "epochs": 1}
    return ntx.train("mhatc", **settings, output_dir=tmp_path_factory.mktemp("plus")).path


def test_a_ridge_preset_claims_no_gradient_descent(series_cohort, tmp_path):
    settings = {"dataset_dir": series_cohort, "target": "group", "model": "connectome_ridge"}
    run = ntx.train("mhatc", **settings, output_dir=tmp_path)
    text, weights = told(run)
    assert set(weights) == {"head.weight", "head.bias"} and not run.metrics["history"]
    assert "a ridge regression on" in text and not re.search("epoch|AdamW|augmentation|transformer", text)
    assert "<th>augment</th><td>true" not in (run.path / "report.html").read_text()


def test_a_regression_gives_the_share_that_it_fitted_and_its_folds_give_none(series_cohort, tmp_path):
    settings = {"dataset_dir": series_cohort, "target": "severity", "task": "regression", "epochs": 1}
    folds = ntx.crossval("mhatc", **settings, augment=False, folds=2, output_dir=tmp_path / "all")
    text, weights = told(ntx.train("mhatc", **settings, output_dir=tmp_path / "one"))
    assert f"fitted on the validation scans ({weights['share'].item():.0%})" in text
    pooled = (folds.path / "methods.md").read_text()
    assert "fitted on the validation scans." in pooled and "without augmentation" in pooled
