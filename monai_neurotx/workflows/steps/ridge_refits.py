"""Permutations of a model that is one ridge regression on fixed features. They read no scan again."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.study import Study
from monai_neurotx.members.linear.refits import Refits, Split
from monai_neurotx.members.linear.rows import Rows
from monai_neurotx.members.linear.solvers import EXACT_ROWS
from monai_neurotx.members.linear_model import RidgeNetwork
from monai_neurotx.members.restoring import trainable
from monai_neurotx.views.base import FixedFeatures

_LEARN_MORE = ("features", "harmonise", "harmonize", "inputs", "tune")  # than one ridge model, in each fold


def ridge_refits(config: Config, study: Study, fold: str) -> Refits | None:
    """For the training's `config`, unless its model has to be fitted anew in full. `fold` is any fold."""
    own, raw = config.settings.own(), config.raw()
    if any(own.get(name) for name in _LEARN_MORE) or len(study.cohort.scans) > EXACT_ROWS:
        return None
    if "test" not in raw or raw["test"] != config.shipped["test"]:  # an edited evaluator may change outputs
        return None
    config = config.again(fold=fold or None)
    cohort = config.component("cohort")
    cohort.study = study
    if type(trainable(network := config.component("network_def"))) is not RidgeNetwork:
        return None
    subjects = cohort.subjects(config.component("preprocessing")).subset(study.cohort.scans)
    view, rows = FixedFeatures(network.eval()), Rows(len(subjects.scans), subjects.cache)
    features: Any = subjects.rows(lambda one: one.view(view).flatten(1).cpu().numpy(), "Reading the features")
    with closing(features):
        for row in features:
            rows.append(row)
    return Refits(rows)


def refit(refits: Refits, study: Study, folds: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The true and predicted values of each fold's test scans."""
    keys, splits = [scan.key for scan in study.cohort.scans], []
    for fold in folds:
        parts, scans = np.array([study.plans[fold][key] for key in keys]), study.weighed(fold, "train", "val")
        learnt = np.flatnonzero((parts == "train") | (parts == "val"))
        splits.append(Split(learnt, [scans[row] for row in learnt.tolist()], np.flatnonzero(parts == "test")))
    target = study.target.scaled_to(study.cohort.scans)  # which cancels out, as ridge is linear in a number
    truth = target.values(scan.label for scan in study.cohort.scans)
    outputs = refits.outputs(splits, target)
    return [(truth[split.tested], target.decode(own)) for split, own in zip(splits, outputs, strict=True)]
