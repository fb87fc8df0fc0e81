"""What repeated scans show: how reliable a prediction is, and how it changes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from monai_neurotx.data.layouts.participants import participant_key
from monai_neurotx.data.phenotypes.target import Target

FEWEST = 3  # participants with repeated scans
_FIRST = re.compile(r"(ses-)?(baseline|bl|pre|before|first|test|screening)\w*", re.I)
Rows = Sequence[Mapping[str, Any]]


def _repeated(rows: Rows) -> list[list[int]]:
    people = defaultdict(list)
    for index, row in enumerate(rows):
        people[participant_key(row["participant_id"])].append(index)
    return [scans for scans in people.values() if len(scans) > 1]


def _mean_squares(people: list[list[int]], values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Of each column, between and within participants, and their effective number of scans."""
    sizes = np.array([len(scans) for scans in people])
    total = sizes.sum()
    means = np.array([values[scans].mean(0) for scans in people])
    between = sizes @ np.square(means - sizes @ means / total) / (len(people) - 1)
    within = sum(len(scans) * values[scans].var(0) for scans in people) / (total - len(people))
    return between, within, (total - sizes @ sizes / total) / (len(people) - 1)


def column_iccs(rows: Rows, values: np.ndarray) -> np.ndarray | None:
    """The ICC of `reliability` for each column of `(scans, columns)`, if enough scans are repeated."""
    people = _repeated(rows)
    if len(people) < FEWEST:
        return None
    between, within, size = _mean_squares(people, values)
    return (between - within) / (between + (size - 1) * within + 1e-18)


def reliability(target: Target, rows: Rows, scores: np.ndarray) -> dict[str, Any]:
    """The one-way, single-measure ICC (Shrout and Fleiss, 1979) of the number, or of the log odds.

    With more than two classes, it pools their variances, and takes the degrees of freedom of one. Two scans
    of an unchanged participant differ by less than the smallest detectable change 95 times in 100.
    """
    people = _repeated(rows)
    if len(people) < FEWEST:
        return {}
    values = scores
    if target.classes:  # scaled so that the variances add up to that of one class's log odds against another
        values = np.log(scores.clip(min=1e-12))
        values = (values - values.mean(1, keepdims=True)) * np.sqrt(2 / (target.outputs - 1))
    between, within, size = (np.sum(part) for part in _mean_squares(people, values))
    if between + within < 1e-18:
        return {}
    count = len(people)
    total = sum(map(len, people))
    ratio = between / max(within, 1e-12 * between)
    ratios = ratio / np.array([1, *stats.f.ppf([0.975, 0.025], count - 1, total - count)])
    icc, *interval = ((ratios - 1) / (ratios + size - 1)).tolist()
    found = {"icc": icc, "interval": interval, "participants": count, "scans": total}
    return {"reliability": found | {"smallest_detectable_change": float(1.96 * np.sqrt(2 * within))}}


def _order(session: str) -> tuple[Any, ...]:
    """`baseline` before `followup`, and `ses-2` before `ses-10`."""
    parts = re.split(r"(\d+)", session.casefold())
    return not _FIRST.fullmatch(session), *(int(part) if n % 2 else part for n, part in enumerate(parts))


def changes(target: Target, rows: Rows, scores: np.ndarray) -> list[dict[str, Any]]:
    """The rows of `change.tsv`, for each participant with several sessions. A session's runs are averaged."""
    shown = [target.positive] if target.positive else list(target.classes) or [""]
    table = []
    for scans in _repeated(rows):
        sessions = defaultdict(list)
        for index in scans:
            sessions[rows[index].get("session") or "", rows[index].get("years")].append(index)
        if len(sessions) < 2:
            continue
        timed = all(years is not None for _, years in sessions)
        keys = sorted(sessions, key=lambda key: (key[1] if timed else 0, _order(key[0])))
        times = np.array([years for _, years in keys]) - keys[0][1] if timed else np.zeros(1)
        for name in shown:
            values = [scores[sessions[key], target.classes.index(name) if name else 0].mean() for key in keys]
            figures = {"first": values[0], "last": values[-1], "change": values[-1] - values[0]}
            figures |= (
                {"years": times[-1], "change_per_year": np.polyfit(times, values, 1)[0]}
                if times.any()
                else {}
            )
            table.append(
                {
                    "participant_id": rows[scans[0]]["participant_id"],
                    "output": f"prob_{name}" if name else "prediction",
                    "sessions": len(keys),
                    "first_session": keys[0][0] or None,
                    "last_session": keys[-1][0] or None,
                }
                | dict.fromkeys(("first", "last", "change", "years", "change_per_year"))
                | {column: float(f"{value:.8g}") for column, value in figures.items()}
            )
    return table
