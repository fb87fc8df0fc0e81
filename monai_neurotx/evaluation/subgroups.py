"""Scores within parts of a cohort, and whether a part is large enough to have one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from monai_neurotx.data.phenotypes.columns import USUAL_NAMES, level, spellings
from monai_neurotx.data.phenotypes.covariates import MISSING
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.evaluation.metrics import metrics
from monai_neurotx.io.tables import column_key, site_columns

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
        cells = [row["covariates"][column] for row in rows]
        is_site = site_columns([column]) and len(set(cells)) == len(set(columns["site"]))
        if not is_site and column_key(column) not in ("fold", "site", *USUAL_NAMES["sex"]):
            columns[column] = cells
    found: dict[str, Any] = {}
    for column, values in columns.items():
        parts = _parts(values)
        names = np.array([name for _, name in parts])
        for _, name in sorted(set(parts)) if len(set(names)) > 1 else ():
            here = names == name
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


def site_prediction(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
    """How well each kind of feature tells the site: the balanced accuracy `before` and `after` ComBat."""
    hits: dict[str, dict[str, list[list[bool]]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name, guesses in row.get("site_guesses", {}).items():
            hits[name][row["batch"]].append([guess == row["batch"] for guess in guesses])
    found = {}
    for name, sites in hits.items():
        before, after = np.mean([np.mean(guessed, axis=0) for guessed in sites.values()], axis=0).tolist()
        classes = max(row["training_sites"] for row in rows if name in row.get("site_guesses", {}))
        found[name] = {"before": before, "after": after, "chance": 1 / classes}
    return found
