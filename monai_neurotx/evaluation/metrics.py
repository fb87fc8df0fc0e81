"""Metrics of weighted scans, and of the scans without each group in turn. Many such rows take one pass."""

from typing import NamedTuple, Protocol

import numpy as np

from monai_neurotx.data.phenotypes.target import Target

Figures = dict[str, np.ndarray]


class Samples(Protocol):
    """Several samples of the same `N` scans. Each method gives a row for each sample."""

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sums of `(N, columns)` values."""

    def wins(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """The number of pairs in which a positive outscores a negative, with a tie as half."""


class Weighted(NamedTuple):
    """`weights` is `(samples, N)`: how often each scan counts."""

    weights: np.ndarray

    def totals(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ values

    def wins(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        order = np.argsort(scores)
        starts = np.unique(scores[order], return_index=True)[1]
        hits, others = (
            np.add.reduceat((self.weights * side)[:, order], starts, axis=1) for side in (positive, ~positive)
        )
        return (hits * (others.cumsum(1) - others / 2)).sum(1)


def _below(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """How many of `among` lie below each value, with a tie as half."""
    among = np.sort(among)
    return (among.searchsorted(values, "left") + among.searchsorted(values, "right")) / 2


class Jackknife(NamedTuple):
    """All scans, and then all but each group. `groups` numbers each scan's from 0 to below `count`."""

    groups: np.ndarray
    count: int = 0

    def _without(self, values: np.ndarray) -> np.ndarray:
        return values.sum() - np.concatenate([[0], np.bincount(self.groups, values, self.count)])

    def totals(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([self._without(column) for column in values.T])

    def wins(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        ranks = np.unique(scores, return_inverse=True)[1]
        won = positive * _below(ranks, ranks[~positive])
        lost = ~positive * _below(-ranks, -ranks[positive])
        # A pair within a group is among both its wins and its losses, but leaves only once.
        first = self.groups * len(ranks)
        negatives = (first + ranks)[~positive]
        within = positive * (_below(first + ranks, negatives) - _below(first - 0.5, negatives))
        return self._without(won + lost - within) - (lost - within).sum()


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=1) / np.isfinite(values).sum(1)


def _confusions(target: Target, truth: np.ndarray, scores: np.ndarray, samples: Samples) -> list[np.ndarray]:
    """How many scans of each class are rightly called, are there, and are called."""
    actual, called = (np.eye(target.outputs)[indices] for indices in (truth, scores.argmax(1)))
    return [samples.totals(markers) for markers in (actual * called, actual, called)]


def _per_class(truth: np.ndarray, scores: np.ndarray, samples: Samples, counts: list[np.ndarray]) -> Figures:
    right, actuals, calls = counts
    others = actuals.sum(1, keepdims=True) - actuals
    wins = np.column_stack([samples.wins(column, truth == k) for k, column in enumerate(scores.T)])
    return {
        "auc": wins / (actuals * others),
        "f1": 2 * right / (actuals + calls),
        "sensitivity": right / actuals,
        "specificity": (others - calls + right) / others,
        "precision": np.where(calls > 0, right / calls, np.where(actuals > 0, 0, np.nan)),
    }


def _classification(target: Target, truth: np.ndarray, scores: np.ndarray, samples: Samples) -> Figures:
    right, actuals, calls = counts = _confusions(target, truth, scores, samples)
    total, per_class = actuals.sum(1), _per_class(truth, scores, samples, counts)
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


def _regression(truth: np.ndarray, predicted: np.ndarray, samples: Samples) -> Figures:
    centred, error = truth - truth.mean(), predicted - truth
    sums = samples.totals(np.column_stack([np.ones(len(truth)), centred, centred**2, abs(error), error**2]))
    _, mean, square, absolute, squared = sums.T / sums[:, 0]
    variance = square - mean**2
    varies = variance > 1e-12 * np.mean(centred**2) + 1e-20
    return {"mae": absolute, "r2": np.where(varies, 1 - squared / variance, np.nan)}


def sampled_metrics(target: Target, truth: np.ndarray, scores: np.ndarray, samples: Samples) -> Figures:
    """Each metric in each of the `samples`, or NaN where it is undefined.

    Args:
        truth: `(N,)` class indices or numbers.
        scores: `(N, outputs)` probabilities or numbers.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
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
        samples = Jackknife(groups[here], groups.max() + 1)
        sizes = samples.totals(np.ones((here.sum(), 1)))
        variation = samples.totals(wanted[here] ** 2) - samples.totals(wanted[here]) ** 2 / sizes.clip(min=1)
        figures = sampled_metrics(target, truth[here], scores[here], samples)
        for row, name in enumerate(names):
            weight = (sizes if name == "mae" else variation).sum(1) * np.isfinite(figures[name])
            sums[row] += weight * np.nan_to_num(figures[name])
            weights[row] += weight
    return dict(zip(names, sums / np.where(weights > 1e-9, weights, np.nan), strict=True))


def weighted_metrics(target: Target, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Figures:
    """Each metric for each row of `(rows, N)` weights."""
    return sampled_metrics(target, truth, scores, Weighted(weights))


def class_metrics(
    target: Target, truth: np.ndarray, scores: np.ndarray
) -> dict[str, dict[str, float | None]]:
    """For each class in order: its `n`, and its metrics against all the other classes."""
    samples = Weighted(np.ones((1, len(truth))))
    with np.errstate(divide="ignore", invalid="ignore"):
        figures = _per_class(truth, scores, samples, _confusions(target, truth, scores, samples))
    return {
        name: {"n": int(np.sum(truth == k))}
        | {metric: float(row[0, k]) if np.isfinite(row[0, k]) else None for metric, row in figures.items()}
        for k, name in enumerate(target.classes)
    }


def metrics(
    target: Target, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float | None]:
    """`n` and each metric, or None where it is undefined, as the AUC of one class is."""
    values = weighted_metrics(
        target, truth, scores, np.ones((1, len(truth))) if weights is None else weights[None]
    )
    return {
        "n": len(truth),
        **{name: float(row[0]) if np.isfinite(row[0]) else None for name, row in values.items()},
    }


def mean_of_folds(folds: list[dict[str, float | None]]) -> dict[str, float | None]:
    """Each metric's mean over the folds in which it is defined. `n` is their sum."""
    defined = {name: [value for fold in folds if (value := fold[name]) is not None] for name in folds[0]}
    means = {name: float(np.mean(values)) if values else None for name, values in defined.items()}
    return means | {"n": sum(defined["n"])}
