"""How `minit_robust` is fitted on scans and their copies."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.members.base import decisions
from monai_neurotx.members.linear.fitting import PENALTIES
from monai_neurotx.members.restoring import trainable
from monai_neurotx.networks import create_network
from monai_neurotx.views.robust import OnOtherScanners
from monai_neurotx.views.subjects import Subjects

TINY = {"backbone": None, "num_layers": 1, "hidden_size": 4, "mlp_dim": 4, "num_heads": 1, "img_size": 8}
NUMBER, CLASSES, COUNT, COPIES = Target("y", mean=0.0, spread=1.0), Target("y", ("a", "b"), "b"), 24, 2
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal(size=COUNT + 6)
IMAGES = torch.tensor(1 + 0.15 * RANDOM.normal(size=(COUNT + 6, 1, 8, 8, 8))).float()
IMAGES[..., 2:6, 2:6, 2:6] += 0.15 * torch.tensor(TRUTH).view(-1, 1, 1, 1, 1)


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    scans = [Scan(str(n), Path(), label=str(value)) for n, value in enumerate(TRUTH)]
    return Subjects.of(scans, lambda scan: IMAGES[int(scan.key)], tmp_path_factory.mktemp("views"))


def fitted(training, target):
    torch.manual_seed(0)
    member = trainable(
        create_network("minit_robust", num_classes=target.outputs, copies=COPIES, **TINY).eval()
    )
    member.before_training(training, None)
    return member.fit(training, target)


def is_a_line_of(ours, theirs):
    return np.abs(np.polyval(np.polyfit(theirs, ours, 1), theirs) - ours).max() < 2e-3


def test_it_and_its_parts_are_scikit_learns_ridge_with_each_participants_copies_left_out(everyone):
    training, new = everyone.subset(everyone.scans[:COUNT]), everyone.subset(everyone.scans[COUNT:])
    member = fitted(training, NUMBER)
    both = [training.view(member.view)[:, None], training.view(OnOtherScanners(member.view, COPIES))]
    rows, unseen = torch.cat(both, 1).flatten(0, 1).double().numpy(), new.view(member.view).numpy()
    views = np.split(np.arange(rows.shape[1]), np.cumsum(member.network.view_widths)[:-1])
    scale = np.zeros(rows.shape[1])
    for columns in views:
        spread = rows[:, columns].std(0)
        scale[columns] = 1 / (spread + 0.3 * (spread**2).sum() / spread.sum())
        scale[columns] /= np.linalg.norm(scale[columns] * spread)
    people = np.repeat(np.arange(COUNT), 1 + COPIES)
    outputs = decisions({"whole": member, **member.parts()}, new)
    for name, chosen in {"transformer": views[2:], "linear_path": views[:2], "whole": views}.items():
        known, asked = ((each * scale)[:, np.concatenate(chosen)] for each in (rows, unseen))
        ridges = [Ridge(penalty * len(chosen)).fit(known, TRUTH[people]) for penalty in PENALTIES]
        matches = [ridge for ridge in ridges if is_a_line_of(outputs[name][:, 0], ridge.predict(asked))]
        assert matches, name
    held = member.held_out(training, NUMBER).of(training.scans)[:, 0]
    theirs = (
        cross_val_predict(r, known, TRUTH[people], groups=people, cv=LeaveOneGroupOut()) for r in matches
    )
    assert any(is_a_line_of(held, each[:: 1 + COPIES]) for each in theirs)
    assert np.corrcoef(outputs["whole"][:, 0], TRUTH[COUNT:])[0, 1] > 0.8


def test_copies_do_not_make_shuffled_labels_predictable(everyone):
    right = []
    for seed in range(10):
        labels = np.random.default_rng(seed).permutation(["a", "b"] * 15)
        shuffled = everyone.subset([replace(s, label=y) for s, y in zip(everyone.scans, labels, strict=True)])
        held = fitted(shuffled, CLASSES).held_out(shuffled, CLASSES).of(shuffled.scans)
        right += list(held.argmax(1) == (labels == "b"))
    assert np.mean(right) < 0.6


def test_a_scans_copies_differ_from_each_other_and_depend_on_that_scan_alone(everyone):
    view = OnOtherScanners(fitted(everyone, NUMBER).view, 2)
    together, alone = view(IMAGES[:3]), view(IMAGES[2:3])
    assert torch.equal(together[2], alone[0]) and not torch.equal(*alone[0])


def test_anatomy_ridge_gives_each_site_an_intercept_that_predictions_do_not_use(tmp_path):
    sites = np.arange(COUNT) % 2
    labels = TRUTH[:COUNT] + 5 * sites
    scans = [Scan(str(n), Path(), row={"site": "AB"[sites[n]]}, label=str(labels[n])) for n in range(COUNT)]
    training = Subjects.of(scans, lambda scan: IMAGES[int(scan.key)], tmp_path)
    member = trainable(create_network("anatomy_ridge", img_size=8, num_classes=1, copies=0).eval())
    member.before_training(training, None)
    held = member.fit_head(training, NUMBER)
    rows = training.view(member.view).double().numpy()
    for view in np.split(rows, np.cumsum(member.network.view_widths)[:-1], axis=1):
        spread = view.std(0)
        scale = 1 / (spread + 0.3 * (spread**2).sum() / spread.sum())
        view *= scale / np.linalg.norm(scale * spread)
    within = rows - np.array([rows[sites == site].mean(0) for site in (0, 1)])[sites]
    ridges = [Ridge(penalty * within.var(0).sum()).fit(within, labels) for penalty in PENALTIES]
    outputs = member.decision_function(training)[:, 0]
    assert any(is_a_line_of(outputs, ridge.predict(rows)) for ridge in ridges)
    # The scans do not show the site, so the held-out outputs must not either.
    assert abs(np.corrcoef(held.outputs[:, 0], sites)[0, 1]) < 0.5
