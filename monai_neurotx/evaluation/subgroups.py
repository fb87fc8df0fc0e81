"""Scores within parts of a cohort, and whether a part is large enough to have one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from monai_neurotx.data.phenotypes.columns import USUAL_NAMES, level, spellings
from monai_neurotx.data.phenotypes.covariates import MISSING
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.evaluation.metrics import metrics
from monai_neurotx.io.tables import column_key

FEWEST, FEWEST_IN_CLASS = 10, 3
_SIDES: dict[bool | None, str] = {True: "fitted", False: "others"}
RARE = 0.25  # a class with less than this times the participants of the largest


def class_counts(target: Target, truth: np.ndarray, people: np.ndarray) -> dict[str, int]:
    return {name: len(set(people[truth == k])) for k, name in enumerate(target.classes)}


def too_small(target: Target, truth: np.ndarray, people: np.ndarray) -> bool:
    """Whether there are too few participants, or too few outside the largest class."""
    rest = sum(sorted(class_counts(target, truth, people).values())[:-1])
    return len(set(people)) < FEWEST or 0 < rest < FEWEST_IN_CLASS


def _parts(values: Sequence[float | str | None]) -> list[tuple[float, str]]:
    """Each scan's part, as its rank and name. Categories stay as they are, and numbers make thirds."""
    numbers = [value for value in values if not isinstance(value, str | None)]
    edges = np.quantile(numbers or [0], np.linspace(0, 1, 4))

    def third(value: float) -> tuple[float, str]:
        rank = int(np.searchsorted(edges[1:3], value))
        return rank, f"{edges[rank]:.3g} to {edges[rank + 1]:.3g}"

    return [(np.inf, value or MISSING) if isinstance(value, str | None) else third(value) for value in values]


def by_subgroup(
    target: Target,
    rows: Sequence[Mapping[str, Any]],
    truth: np.ndarray,
    scores: np.ndarray,
    people: np.ndarray,
) -> dict[str, Any]:
    """`by_fold`, `by_site`, `by_sex`, and the like for each other covariate."""
    columns = {column: [row.get(column) for row in rows] for column in ("fold", "site", "sex")}
    columns["fit_on"] = [_SIDES.get(row.get("fitted")) for row in rows]
    known = spellings(filter(None, columns["sex"]))
    columns["sex"] = [cell and known[level(cell)] for cell in columns["sex"]]
    for column in rows[0].get("covariates", ()):
        if column_key(column) not in ("fold", *USUAL_NAMES["site"], *USUAL_NAMES["sex"]):
            columns[column] = [row["covariates"][column] for row in rows]
    found: dict[str, Any] = {}
    for column, values in columns.items():
        parts = _parts(values)
        cells = np.array([name for _, name in parts])
        for _, name in sorted(set(parts)) if len(set(cells)) > 1 else ():
            here = cells == name
            figures: dict[str, Any] = metrics(target, truth[here], scores[here])
            if too_small(target, truth[here], people[here]):
                # A fold's figures are those of its own run, so they stay.
                figures |= {"too_small": True} | {
                    k: None for k in ("auc", "r2") if k in figures and column != "fold"
                }
            found.setdefault(f"by_{column}", {})[name] = figures
    return found


def imbalance(target: Target, truth: np.ndarray, scores: np.ndarray, people: np.ndarray) -> dict[str, Any]:
    """For `metrics.json`: how the rarest class is found, if it is rare."""
    counts = {name: count for name, count in class_counts(target, truth, people).items() if count}
    rare = min(counts, key=counts.__getitem__, default=None)
    if rare is None or counts[rare] >= RARE * max(counts.values()):
        return {}
    k = target.classes.index(rare)
    cases = truth == k
    called = scores.argmax(1) == k
    figures = {"class": rare, "participants": counts[rare], "scans": int(cases.sum())}
    figures |= {"found": int((cases & called).sum()), "false_alarms": int((called & ~cases).sum())}
    return {"imbalance": figures | {"average_precision": float(average_precision_score(cases, scores[:, k]))}}
