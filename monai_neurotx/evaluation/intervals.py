"""95% intervals for a model's metrics, and for the paired difference between two models.

The variance is the jackknife's over independent groups. After cross-validation it is larger, because each
participant also trains the models that score the others (Nadeau and Bengio, 2003; Bates et al., 2023).
`benchmarks/error_rates.py` measures the coverage and width of all that is here.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.evaluation.metrics import Jackknife, sampled_metrics, within_sites

Z = float(ndtri(0.975))
# A chance likeness of two participants counts twice in a cross-validation, as each helps to predict the
# other. That adds at most the variance itself, and only as far as a metric is linear in the predictions:
# nearly all for the AUC, 2/pi for a count of right calls, and half of that within one class. The shares here
# are somewhat larger, as simulations of small cohorts asked for.
ADDED_VARIANCE = {
    "auc": 1.0,
    **dict.fromkeys(("accuracy", "balanced_accuracy", "kappa", "weighted_kappa"), 0.8),
    **dict.fromkeys(("f1", "precision"), 0.7),
    **dict.fromkeys(("sensitivity", "specificity"), 0.5),
    "mae": 0.6,
    "r2": 0.9,
}
ADDED_TO_DIFFERENCE = {"mae": 1.3, "r2": 1.5}  # of two regressions that explain nothing
WIDEST = 25  # one normal error is smaller than their mean by this factor, 1 time in 40
LEAST_FOLD_FREEDOM = 4  # with two or three folds, Student's t would make a rare interval useless


def student(freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    return float(stdtrit(freedom, 0.975))


def numbered(names: Sequence[Hashable]) -> np.ndarray:
    """Equal names get equal numbers, from 0."""
    known: dict[Hashable, int] = {}
    return np.array([known.setdefault(name, len(known)) for name in names])


def influences(left_out: np.ndarray) -> np.ndarray:
    """From a figure without each group: how far each moves it. Their squares sum to its variance."""
    defined = np.isfinite(left_out)
    count = defined.sum()
    if count < 2:
        return np.zeros(len(left_out))
    return np.where(defined, left_out[defined].mean() - left_out, 0) * math.sqrt(1 - 1 / count)


def effective_groups(groups: np.ndarray) -> float:
    """How many groups of equal size would say as much as these, if each one's scans were all alike."""
    sizes = np.bincount(groups)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def _model_variance(metric: str, share: float, size: float) -> float:
    """The binomial's, or for the AUC that of Newcombe (2006), among `size` independent groups."""
    if metric != "auc":
        return share * (1 - share) / size
    half = max(size / 2, 1)
    return (
        share * (1 - share) * (1 + (half - 1) * ((1 - share) / (2 - share) + share / (1 + share))) / half**2
    )


def share_interval(metric: str, share: float, variance: float, size: float, added: float) -> list[float]:
    """Wilson's score interval for a figure from 0 to 1, which has a width even at either end.

    Args:
        variance: as measured. The model's variance is scaled to it, as far as there are errors to measure.
        size: the number of independent groups that the figure rests on.
        added: the share of the variance that cross-validation adds at chance. It is less near 0 and 1.
    """
    one_error = (2 if metric == "auc" else 1) / size**2
    scale = (variance + one_error) / (_model_variance(metric, share, size) + one_error)
    if added:  # Student's t, as the folds of a small cohort have unsteady models
        scale *= (1 + added * 2 * math.sqrt(share * (1 - share))) * (student(max(size, 10)) / Z) ** 2

    def beyond(value: float) -> float:
        return abs(value - share) - Z * math.sqrt(scale * _model_variance(metric, value, size))

    inner = min(max(share, 1e-9), 1 - 1e-9)
    return [end if abs(end - share) < 1e-9 else brentq(beyond, inner, end) for end in (0.0, 1.0)]


def _sizes(target: Target, truth: np.ndarray, called: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """How many independent groups each metric of classes rests on."""

    def size(choose: Callable[[int], np.ndarray], classes: Sequence[int]) -> float:
        counts = [effective_groups(groups[choose(k)]) for k in classes if choose(k).any()]
        return len(counts) ** 2 / sum(1 / count for count in counts) if counts else 1.0

    every = range(target.outputs)
    shown = [target.classes.index(target.positive)] if target.positive else every
    balanced = size(lambda k: truth == k, every)
    return dict.fromkeys(("auc", "balanced_accuracy", "kappa", "weighted_kappa"), balanced) | {
        "accuracy": effective_groups(groups),
        "sensitivity": size(lambda k: truth == k, shown),
        "specificity": size(lambda k: truth != k, shown),
        "precision": size(lambda k: called == k, shown),
        "f1": size(lambda k: (truth == k) | (called == k), shown),
    }


@dataclass(frozen=True)
class _Metric:
    """One metric of one model. `step` is about the least by which it can change."""

    value: float
    influences: np.ndarray
    interval: list[float]
    step: float = 0.0


class Estimate:
    """A model's metrics on some scans, with their `intervals` and their `difference` from another's.

    Args:
        truth: `(N,)` class indices or numbers.
        scores: `(N, outputs)` probabilities or numbers.
        groups: each scan's participant, or their family: what is independent of all others.
        folds: each scan's test fold, if these are the pooled predictions of a cross-validation.
        sites: each scan's site, for the metrics within sites.
    """

    def __init__(
        self,
        target: Target,
        truth: np.ndarray,
        scores: np.ndarray,
        groups: Sequence[Hashable],
        folds: Sequence[Hashable] | None = None,
        sites: Sequence[Hashable] | None = None,
    ) -> None:
        self._scores = scores
        units = numbered(groups)
        self._freedom = max(effective_groups(units) - 1, 1)
        self._folds = np.zeros(units.max() + 1, int)  # of each group
        self._folds[units] = 0 if folds is None else numbered(folds)
        sizes = _sizes(target, truth, scores.argmax(1), units) if target.classes else {}
        if sites is None:
            figures = sampled_metrics(target, truth, scores, Jackknife(units))
        else:
            figures = within_sites(target, truth, scores, units, numbered(sites))
        self._metrics = {
            name: self._metric(name, float(rows[0]), rows[1:], sizes.get(name))
            for name, rows in figures.items()
        }

    @property
    def values(self) -> dict[str, float | None]:
        return {name: metric.value if metric else None for name, metric in self._metrics.items()}

    @property
    def intervals(self) -> dict[str, list[float] | None]:
        """None for a metric that is undefined."""
        return {name: metric.interval if metric else None for name, metric in self._metrics.items()}

    def _unsteadiness(self, moves: np.ndarray, added: float) -> float:
        """By what factor the variance must grow where the folds differ by more than their scans explain.

        They do so when training is erratic, or when each fold is a site of its own.
        """
        count, allowed = self._folds.max() + 1, (1 + added) * moves @ moves
        if count < 2 or not allowed:
            return 1.0
        between = np.square(np.bincount(self._folds, moves)).sum() * count / (count - 1)
        return 1 + max(between / allowed - 1, 0) * (student(max(count - 1, LEAST_FOLD_FREEDOM)) / Z) ** 2

    def _metric(self, name: str, value: float, left_out: np.ndarray, size: float | None) -> _Metric | None:
        if not math.isfinite(value):
            return None
        moves, added = influences(left_out), ADDED_VARIANCE[name] if self._folds.any() else 0.0
        unsteadiness = self._unsteadiness(moves, added)
        if size is not None:
            least = min(-1.0, value) if name.endswith("kappa") else 0.0
            share, variance = (value - least) / (1 - least), unsteadiness * moves @ moves / (1 - least) ** 2
            ends = [least + (1 - least) * end for end in share_interval(name, share, variance, size, added)]
            return _Metric(value, moves, ends, 4 / size**2 if name == "auc" else (1 - least) / size)
        # An error is skewed, and its logarithm much less so.
        error, errors = (value, left_out) if name == "mae" else (1 - value, 1 - left_out)
        spread = np.linalg.norm(influences(np.log(errors.clip(min=1e-3 * error + 1e-300))))
        variance = spread**2 * unsteadiness * (1 + added)
        if name == "r2" and added:
            # All folds learn the cohort's mean, whose squared error shows in none. This is its mean square.
            variance += 3 / (self._freedom + 1) ** 2
        reach = student(self._freedom) * math.sqrt(variance)
        widest = math.log(WIDEST) * (1 if name == "mae" else 2)
        factor = math.exp(min(reach, widest) if np.isfinite(left_out).sum() > 1 else widest)
        low, high = error / factor, error * factor
        return _Metric(value, moves, [low, high] if name == "mae" else [1 - high, 1 - low])

    def _added_to_errors(self, name: str, other: "Estimate") -> float:
        """In a difference, the part of an error that no model changes cancels, and so more counts twice."""
        explained = min(estimate.values["r2"] or 0.0 for estimate in (self, other))
        return ADDED_TO_DIFFERENCE[name] * (1 - min(max(explained, 0), 0.6))

    def difference(self, other: "Estimate") -> dict[str, dict[str, Any]]:
        """The `value` and `interval` of each metric less `other`'s, on the same scans and groups.

        The two intervals are combined as for independent samples (Newcombe, 1998), and then narrowed by as
        much as pairing lessens the variance. Metrics that are undefined are left out.
        """
        found: dict[str, dict[str, Any]] = {}
        same = np.allclose(self._scores, other._scores, rtol=1e-9, atol=0)
        for name, ours in self._metrics.items():
            theirs = other._metrics.get(name)
            if ours is None or theirs is None:
                continue
            moves = ours.influences - theirs.influences
            value = ours.value - theirs.value
            # An imagined disagreement each way, so that two models which happen to agree leave some doubt.
            paired = apart = 2 * ours.step**2 + 1e-300
            paired += moves @ moves * max(e._unsteadiness(moves, ADDED_VARIANCE[name]) for e in (self, other))
            for estimate, each in ((self, ours.influences), (other, theirs.influences)):
                apart += each @ each * estimate._unsteadiness(each, ADDED_VARIANCE[name])
            narrowing = 0.0 if same else math.sqrt(paired / apart)
            if name in ADDED_TO_DIFFERENCE and self._folds.any():
                narrowing *= math.sqrt((1 + self._added_to_errors(name, other)) / (1 + ADDED_VARIANCE[name]))
            below = math.hypot(ours.value - ours.interval[0], theirs.interval[1] - theirs.value)
            above = math.hypot(ours.interval[1] - ours.value, theirs.value - theirs.interval[0])
            # Two intervals that lean the same way would add their longer sides to both ends.
            width = math.hypot(ours.interval[1] - ours.interval[0], theirs.interval[1] - theirs.interval[0])
            narrowing *= width / (below + above + 1e-300)
            found[name] = {"value": value, "interval": [value - narrowing * below, value + narrowing * above]}
        return found
