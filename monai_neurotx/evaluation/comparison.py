"""Paired differences between models that scored the same scans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from monai_neurotx.evaluation.intervals import Estimate
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.evaluation.subgroups import too_small

FORMAT_VERSION = 1
FEWEST_GROUPS = 6  # with fewer, even a gain that all of them share arises by chance more than 1 time in 20
ROUNDING = 1e-6  # as a share of the metric: one model gives such differences between two jobs
LOWER_WINS = ("mae",)


def _units(each: Sequence[Scores]) -> list[str]:
    """What counts as independent: a participant, with all who share a group with them in any result."""
    linked = DisjointSet(each[0].people)
    for scores in each:
        first: dict[str, str] = {}
        for key, group in zip(scores.people, scores.groups, strict=True):
            linked.merge(key, first.setdefault(group, key))
    return [linked[key] for key in each[0].people]


def _difference(name: str, values: tuple[Any, Any], span: list[float] | None, enough: bool) -> dict[str, Any]:
    if span is None:
        return {"difference": None, "interval": None, "verdict": "unclear"}
    margin = ROUNDING * max(map(abs, values))
    sign = ((span[0] > margin) - (span[1] < -margin)) * enough * (-1 if name in LOWER_WINS else 1)
    verdict = {1: "better", 0: "unclear", -1: "worse"}[sign]
    return {"difference": values[1] - values[0], "interval": span, "verdict": verdict}


def compare_scores(each: Sequence[Scores], *, fair: bool = True) -> dict[str, Any]:
    """The figures of `comparison.json`, from scores whose rows are `paired`. Unless `fair`, none wins."""
    units = _units(each)
    count = len(set(units))
    people = len(set(each[0].people))
    enough = count >= FEWEST_GROUPS and not too_small(each[0].target, each[0].truth, np.array(each[0].people))
    first, *later = (Estimate(one.target, one.truth, one.model, units, one.folds) for one in each)
    figures = [{"n": len(units)} | estimate.values for estimate in (first, *later)]
    return {
        "n": len(units),
        "participants": people,
        "groups": count if count < people else None,
        "too_small": not enough,
        "metrics": figures,
        "intervals": [estimate.intervals for estimate in (first, *later)],
        "differences": [
            {
                name: _difference(
                    name,
                    (figures[0][name], values[name]),
                    found.get(name, {}).get("interval"),
                    enough and fair,
                )
                for name in first.intervals
                if name in values
            }
            for values, found in zip(figures[1:], (one.difference(first) for one in later), strict=True)
        ],
    }


def key_metric(comparison: dict[str, Any]) -> str:
    """AUC, or accuracy where the scans are all of one class, or the mean absolute error."""
    return next(name for name in ("auc", "accuracy", "mae") if comparison["metrics"][0].get(name) is not None)
