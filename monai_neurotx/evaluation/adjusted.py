"""The score among participants with like covariates: the AUC of Janes and Pepe (2008), or a partial R²."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from monai_neurotx.data.phenotypes.covariates import Values, own_regressors
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.evaluation.intervals import (
    ADDED_VARIANCE,
    effective_groups,
    influences,
    numbered,
    share_interval,
    student,
)
from monai_neurotx.evaluation.least_squares import MOST_BLOCKS, beyond, refitted, span

LEAST_FREEDOM = 2


def adjusted_score(
    target: Target,
    truth: np.ndarray,
    scores: np.ndarray,
    covariates: Sequence[Values],
    groups: Sequence[Hashable],
    folds: Sequence[Hashable] | None = None,
) -> dict[str, Any]:
    """`auc` or `r2`, and its 95% `interval`. Both are None where the scans are too few, or too alike.

    The arguments are those of `Estimate`, with each scan's `covariates`.
    """
    name, units = "auc" if target.classes else "r2", numbered(groups)
    fold = np.zeros(len(truth), int) if folds is None else numbered(folds)
    if target.classes:
        others = scores @ (1 - np.eye(target.outputs))  # exact where 1 - scores has rounded to zero
        outputs = _on_one_scale(np.log(scores.clip(min=1e-30)) - np.log(others.clip(min=1e-30)), fold)
        wanted = np.eye(target.outputs)[truth]
    else:
        outputs, wanted = scores - scores.mean(), (truth - truth.mean())[:, None]
    outputs, wanted = outputs / (outputs.std() or 1), wanted / (wanted.std() or 1)
    basis = _basis(own_regressors(covariates), fold, outputs, wanted)
    if len(truth) - basis.shape[1] < LEAST_FREEDOM or units.max() < 1:
        return {name: None, "interval": None}
    blocks, added = units % MOST_BLOCKS, ADDED_VARIANCE["auc"] if fold.any() else 0.0
    if target.classes:
        strata = numbered([tuple(v for v in row.values() if isinstance(v, str)) for row in covariates])
        shown = [target.classes.index(target.positive)] if target.positive else range(target.outputs)
        each = [_aucs(outputs[:, k], truth == k, wanted, basis, strata, blocks) for k in shown]
        value, interval = _auc_interval(list(filter(None, each)), units, added)
    else:
        value, interval = _partial_r2(outputs[:, 0], wanted[:, 0], basis, blocks, units, added)
    return {name: value, "interval": interval}


def _on_one_scale(logits: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each fold's logits divided by their spread, as far as the spreads differ by more than chance.

    Otherwise a confident fold's slope on a covariate would be subtracted from a hesitant fold too.
    """
    counts = np.bincount(fold)
    if len(counts) < 2 or np.median(counts) < 3:
        return logits
    spreads = np.array([logits[fold == k].std(0).mean() for k in range(len(counts))])
    logs, doubts = np.log(spreads + 1e-12), 1 / (2 * np.maximum(counts - 1, 1e-12))
    usable = (spreads > 0) & (counts > 1)
    if usable.sum() < 2:
        return logits
    real = max(logs[usable].var(ddof=1) - 2 * doubts[usable].mean(), 0)
    return logits / np.exp(usable * real / (real + doubts) * (logs - logs[usable].mean()))[fold, None]


def _basis(regressors: np.ndarray, fold: np.ndarray, outputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Orthonormal columns for the covariates: a set for each fold, if the folds' models use them differently.

    A fold whose own labels go with a covariate by chance has a model that learnt the opposite from the rest.
    One fit for all folds would leave just that in the predictions, and so score below chance.
    """
    count, bases = len(fold), [span(np.ones(len(fold)), regressors)]
    parts = [span(np.ones(count)[fold == k], regressors[fold == k]) for k in range(fold.max() + 1)]
    if len(parts) > 1 and sum(part.shape[1] for part in parts) <= 2 * count / 3:
        bases.append(np.zeros((count, sum(part.shape[1] for part in parts))))
        for k, (part, end) in enumerate(zip(parts, np.cumsum([p.shape[1] for p in parts]), strict=True)):
            bases[1][fold == k, end - part.shape[1] : end] = part

    def generalised_error(basis: np.ndarray) -> float:
        rest, effect = beyond(basis, outputs), beyond(basis, wanted)
        rest = rest - effect @ np.linalg.lstsq(effect, rest, rcond=1e-9)[0]
        return (np.square(rest).sum() + 1e-12) / max(count - basis.shape[1] - wanted.shape[1], 1) ** 2

    return min(bases, key=generalised_error)


def _kept(blocks: np.ndarray) -> np.ndarray:
    return blocks != np.arange(-1, blocks.max() + 1)[:, None]


def _aucs(
    logits: np.ndarray,
    cases: np.ndarray,
    classes: np.ndarray,
    basis: np.ndarray,
    strata: np.ndarray,
    blocks: np.ndarray,
) -> tuple[np.ndarray, float] | None:
    """One class's AUC from all scans and without each block, and the share of the scans' worth that it has.

    The covariates' part of the logits is fitted within the classes, so that none of a real effect goes with
    it. Cases are then ranked among the others of their own categories, unless those are too fine.
    """
    overlap = np.square(beyond(basis, cases.astype(float))).sum()
    if overlap < 1e-6:  # the covariates tell the class
        return None
    axes, sizes, turn = np.linalg.svd(beyond(basis, classes), full_matrices=False)
    known = sizes > 1e-6
    fits = refitted(np.hstack([basis, axes[:, known]]), logits, blocks)
    effects = fits[:, basis.shape[1] :] / sizes[known] @ turn[known]
    covariates_part = (fits[:, : basis.shape[1]] - effects @ (basis.T @ classes).T) @ basis.T
    rest, kept = (logits - covariates_part).round(7), _kept(blocks)  # rounded, so that what is equal ties
    counts, hits = np.bincount(strata), np.bincount(strata, cases)
    if np.sum(hits * (counts - hits) / counts) < overlap / 2:
        strata = np.zeros_like(strata)
    wins, pairs = np.zeros((2, len(kept)))
    for here in (strata == stratum for stratum in range(strata.max() + 1)):
        there, positive = kept[:, here], kept[:, here] & cases[here]
        ranks = rankdata(np.where(there, rest[:, here], np.inf), axis=1)
        count, found = there.sum(1), positive.sum(1)
        # Van Elteren's weights, which treat the classes alike.
        wins += ((ranks * positive).sum(1) - found * (found + 1) / 2) / (count + 1)
        pairs += found * (count - found) / (count + 1)
    return np.divide(wins, pairs, out=np.full(len(wins), np.nan), where=pairs > 0), 4 * overlap / len(cases)


def _auc_interval(
    each: Sequence[tuple[np.ndarray, float]], units: np.ndarray, added: float
) -> tuple[Any, Any]:
    if not each:
        return None, None
    rows = np.mean([aucs for aucs, _ in each], 0)
    size = np.mean([worth for _, worth in each]) * effective_groups(units)
    moves = influences(rows[1:])
    return float(rows[0]), share_interval("auc", float(rows[0]), moves @ moves, max(float(size), 2), added)


def _partial_r2(
    predicted: np.ndarray,
    truth: np.ndarray,
    basis: np.ndarray,
    blocks: np.ndarray,
    units: np.ndarray,
    added: float,
) -> tuple[Any, Any]:
    """The squared partial correlation, which is negative for predictions that run backwards."""
    first, second = ((v - refitted(basis, v, blocks) @ basis.T) * _kept(blocks) for v in (predicted, truth))
    spreads = np.square(first).mean(1), np.square(second).mean(1)
    if spreads[1][0] < 1e-12:  # the covariates tell the target
        return None, None
    if spreads[0][0] < 1e-12:  # the predictions are nothing but the covariates
        return 0.0, [0.0, 0.0]
    correlations = (first * second).mean(1) / np.sqrt(spreads[0] * spreads[1] + 1e-300)
    fisher = np.arctanh(correlations.clip(-1 + 1e-12, 1 - 1e-12))
    widening = 1 + added * math.sqrt(max(1 - correlations[0] ** 2, 0))
    freedom = max(min(effective_groups(units) - 1, len(truth) - basis.shape[1] - 1), 1)
    reach = student(freedom) * np.linalg.norm(influences(fisher[1:])) * math.sqrt(widening)
    found = np.tanh(fisher[0] + reach * np.array([0, -1, 1]))
    value, *ends = (found * abs(found)).tolist()
    return value, ends
