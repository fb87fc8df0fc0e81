"""Metrics of all scans, and of the scans without each group in turn. All of those take one pass."""

from typing import NamedTuple

import numpy as np

from monai_neurotx.data.phenotypes.target import Target

Figures = dict[str, np.ndarray]


def _below(values: np.ndarray, among: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of those `among` that lie below each value, with a tie as half."""
    order = np.argsort(among)
    sums = np.append(0, weights[order].cumsum())
    return (sums[among[order].searchsorted(values)] + sums[among[order].searchsorted(values, "right")]) / 2


class Jackknife(NamedTuple):
    """All scans, and then all but each group. Each method gives a row for each of these samples.

    `groups` numbers each scan's from 0, and there are at least `fewest`. `weights` are the scans'.
    """

    groups: np.ndarray
    weights: np.ndarray | float = 1.0
    fewest: int = 0

    def _without(self, values: np.ndarray) -> np.ndarray:
        weighted = values * self.weights
        return weighted.sum() - np.append(0, np.bincount(self.groups, weighted, self.fewest))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sums of `(scans, columns)` values."""
        return np.column_stack([self._without(column) for column in values.T])

    def wins(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """The number of pairs in which a positive outscores a negative, with a tie as half."""
        ranks = np.unique(scores, return_inverse=True)[1]
        negatives = ~positive * self.weights
        won = positive * _below(ranks, ranks, negatives)
        lost = ~positive * _below(-ranks, -ranks, positive * self.weights)
        # A pair within a group is among both its wins and its losses, but leaves only once.
        first = self.groups * len(ranks)
        places = first + ranks
        within = positive * (_below(places, places, negatives) - _below(first - 0.5, places, negatives))
        return self._without(won + lost - within) - np.sum((lost - within) * self.weights)


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=1) / np.isfinite(values).sum(1)


def _confusions(truth: np.ndarray, scores: np.ndarray, samples: Jackknife) -> list[np.ndarray]:
    """How many scans of each class are rightly called, are there, and are called."""
    actual, called = np.eye(scores.shape[1])[[truth, scores.argmax(1)], :]
    return [samples.totals(markers) for markers in (actual * called, actual, called)]


@np.errstate(divide="ignore", invalid="ignore")
def _per_class(truth: np.ndarray, scores: np.ndarray, samples: Jackknife) -> Figures:
    right, actuals, calls = _confusions(truth, scores, samples)
    others = actuals.sum(1, keepdims=True) - actuals
    wins = np.column_stack([samples.wins(column, truth == k) for k, column in enumerate(scores.T)])
    return {
        "auc": wins / (actuals * others),
        "f1": 2 * right / (actuals + calls),
        "sensitivity": right / actuals,
        "specificity": (others - calls + right) / others,
        "precision": np.where(calls > 0, right / calls, np.where(actuals > 0, 0, np.nan)),
    }


def _classification(target: Target, truth: np.ndarray, scores: np.ndarray, samples: Jackknife) -> Figures:
    right, actuals, calls = _confusions(truth, scores, samples)
    total = actuals.sum(1)
    per_class = _per_class(truth, scores, samples)
    # With two classes these describe the positive one; with more, the mean of each against the rest.
    shown = [target.classes.index(target.positive)] if target.positive else slice(None)
    figures = {
        "accuracy": right.sum(1) / total,
        "balanced_accuracy": _mean_of_defined(per_class["sensitivity"]),
        **{name: _mean_of_defined(values[:, shown]) for name, values in per_class.items()},
    }

    def kappa(costs: np.ndarray) -> np.ndarray:
        observed = samples.totals(costs[truth, scores.argmax(1), None])[:, 0]
        return 1 - observed * total / (actuals @ costs * calls).sum(1)

    if target.outputs > 2 or target.ordered:
        steps = np.subtract.outer(*[np.arange(target.outputs, dtype=float)] * 2)
        figures["kappa"] = kappa(np.sign(steps) ** 2)
        if target.ordered:
            figures["weighted_kappa"] = kappa(steps**2)
    return figures


def _regression(truth: np.ndarray, predicted: np.ndarray, samples: Jackknife) -> Figures:
    centred = truth - truth.mean()
    error = predicted - truth
    sums = samples.totals(np.column_stack([np.ones(len(truth)), centred, centred**2, abs(error), error**2]))
    _, mean, square, absolute, squared = sums.T / sums[:, 0]
    variance = square - mean**2
    varies = variance > 1e-12 * np.mean(centred**2) + 1e-20
    return {"mae": absolute, "r2": np.where(varies, 1 - squared / variance, np.nan)}


@np.errstate(divide="ignore", invalid="ignore")
def sampled_metrics(target: Target, truth: np.ndarray, scores: np.ndarray, samples: Jackknife) -> Figures:
    """Each metric in each of the `samples`. Where it is undefined, it is not finite.

    Args:
        truth: `(N,)` class indices or numbers.
        scores: `(N, outputs)` probabilities or numbers.
    """
    if target.classes:
        return _classification(target, truth, scores, samples)
    return _regression(truth, scores[:, 0], samples)


def within_sites(
    target: Target, truth: np.ndarray, scores: np.ndarray, groups: np.ndarray, sites: np.ndarray
) -> Figures:
    """The sites' mean metrics in each sample of a `Jackknife`. No scan is compared with another site's.

    A site weighs as much as its labels vary, which for the AUC is van Elteren's (1960) weighting. So the R²
    is that against each site's own mean.
    """
    names = ("auc", "balanced_accuracy") if target.classes else ("mae", "r2")
    wanted = np.eye(target.outputs)[truth] if target.classes else (truth - truth.mean())[:, None]
    sums, weights = np.zeros((2, len(names), groups.max() + 2))
    for site in np.unique(sites):
        here = sites == site
        samples = Jackknife(groups[here], fewest=groups.max() + 1)
        sizes = samples.totals(np.ones((here.sum(), 1)))
        variation = samples.totals(wanted[here] ** 2) - samples.totals(wanted[here]) ** 2 / sizes.clip(min=1)
        figures = sampled_metrics(target, truth[here], scores[here], samples)
        for row, name in enumerate(names):
            weight = (sizes if name == "mae" else variation).sum(1) * np.isfinite(figures[name])
            sums[row] += weight * np.nan_to_num(figures[name])
            weights[row] += weight
    return dict(zip(names, sums / np.where(weights > 1e-9, weights, np.nan), strict=True))


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def class_metrics(
    target: Target, truth: np.ndarray, scores: np.ndarray
) -> dict[str, dict[str, float | None]]:
    """For each class in order: its `n`, and its metrics against all the other classes."""
    figures = _per_class(truth, scores, Jackknife(np.zeros_like(truth)))
    return {
        name: {"n": int(np.sum(truth == k))} | {key: _defined(rows[0, k]) for key, rows in figures.items()}
        for k, name in enumerate(target.classes)
    }


def metrics(
    target: Target, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | float = 1.0
) -> dict[str, float | None]:
    """`n` and each metric, or None where it is undefined, as the AUC of one class is."""
    figures = sampled_metrics(target, truth, scores, Jackknife(np.zeros(len(truth), int), weights))
    return {"n": len(truth)} | {name: _defined(rows[0]) for name, rows in figures.items()}


def mean_of_folds(folds: list[dict[str, float | None]]) -> dict[str, float | None]:
    """Each metric's mean over the folds in which it is defined. `n` is their sum."""
    defined = {
        name: [value for value in (fold[name] for fold in folds) if value is not None] for name in folds[0]
    }
    means = {name: float(np.mean(values)) if values else None for name, values in defined.items()}
    return means | {"n": sum(defined["n"])}
