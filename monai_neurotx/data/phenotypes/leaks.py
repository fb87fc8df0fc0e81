"""Features that are no measurements: row numbers, and columns that give the target away."""

import numpy as np

FEWEST_ROWS = 8  # fewer are in order by chance too often
# How closely a column follows the target, as an AUC or a rank correlation. A true marker can be strong.
STRONG = 0.95
COPY = 0.99
AUC_OF_MORE = 0.995  # for one of several classes
BY_CHANCE = 0.01  # the risk that any column of a table of noise is named
MOST_BINS = 10


def counts_rows(values: np.ndarray, name: str) -> bool:
    """Whether it is a saved index, which may have been sorted, thinned out or joined to another."""
    if np.any(values % 1):
        return False
    if name.startswith("Unnamed: "):  # as pandas calls an index that it reads back
        return True
    if len(values) < FEWEST_ROWS or values.min() not in (0, 1) or values.max() < FEWEST_ROWS - 1:
        return False
    return bool(np.mean(np.abs(np.diff(values)) == 1) >= 0.8 or np.all(np.diff(np.sort(values)) == 1))


def follows_rows(values: np.ndarray) -> bool:
    """Whether whole numbers rise or fall at every row."""
    return (
        len(values) >= FEWEST_ROWS and not np.any(values % 1) and set(np.sign(np.diff(values))) in ({1}, {-1})
    )


def gives_away(column: np.ndarray, truth: np.ndarray, classes: bool, columns: int, least: float) -> bool:
    """Whether this one of so many `columns` follows `truth` so closely. A code need only be `STRONG`."""
    from scipy.stats import spearmanr

    risk = BY_CHANCE / columns
    values = column[np.isfinite(column)]
    truth = truth[np.isfinite(column)]
    if len(values) < FEWEST_ROWS or not np.ptp(values) or not np.ptp(truth):
        return False
    is_coded = len(set(values)) <= min(MOST_BINS, len(values) / 4)
    if classes:
        return _parts_classes(values, truth, risk, STRONG if is_coded else least)
    correlation, p_value = spearmanr(values, truth)
    is_binned = is_coded and _parts_classes(truth, values, risk, least)  # as age groups are
    return is_binned or (abs(correlation) >= least and p_value < risk)


def _parts_classes(values: np.ndarray, truth: np.ndarray, risk: float, least: float) -> bool:
    from scipy.stats import mannwhitneyu, rankdata

    classes = np.unique(truth)
    ranks = rankdata(values)
    for inside in (truth == each for each in classes):
        size = inside.sum()
        auc = (ranks[inside].mean() - (size + 1) / 2) / (len(values) - size)
        is_close = max(auc, 1 - auc) >= (least if len(classes) == 2 else AUC_OF_MORE)
        if is_close and mannwhitneyu(values[inside], values[~inside]).pvalue < risk * 2 / len(classes):
            return True
    # A recoding gives each of its few values to one class.
    return len(set(zip(values, truth, strict=True))) == len(set(values)) <= len(values) / 4
