"""What `participants.json` says of a column, and whether new labels are in a run's unit."""

import json
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from monai_neurotx.data.phenotypes.codes import is_age
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.io.tables import column_key, read_text

OLDEST = 125  # years
TIMES = {
    "years": r"y|yrs?|years?|a",
    "months": r"mos?|mths?|months?",
    "weeks": r"wks?|weeks?",
    "days": r"d|days?",
}


def sidecar_of(cohort: Cohort) -> Path | None:
    """BIDS's description of the table's columns."""
    beside = [cohort.table.path.with_suffix(".json")] if cohort.table else []
    return next((path for path in (*beside, cohort.root / "participants.json") if path.is_file()), None)


def described(cohort: Cohort, column: str) -> dict[str, Any]:
    path = sidecar_of(cohort)
    try:
        content = json.loads(read_text(path)) if path else {}
    except ValueError as error:  # nothing depends on it
        cohort.note("description", f"The table's JSON description is passed over: {error}.")
        return {}
    entries = content.items() if isinstance(content, dict) else ()
    entry = next((entry for name, entry in entries if column_key(name) == column_key(column)), None)
    return {name.casefold(): value for name, value in entry.items()} if isinstance(entry, dict) else {}


def unit_of(cohort: Cohort, column: str) -> str | None:
    unit = str(described(cohort, column).get("units") or "").strip().casefold()
    times = (name for name, forms in TIMES.items() if re.match(f"[^a-z]*({forms})(?![a-z])", unit))
    return next(times, unit or None)


def check_unit(cohort: Cohort, column: str, unit: str | None, mean: float, spread: float) -> None:
    """Hold the cohort's labels to the `unit`, `mean` and `spread` of those that a run learnt from."""
    labels = [float(scan.label) for scan in cohort.scans if scan.label is not None]
    stated = unit_of(cohort, column)
    if not unit and is_age(column) and stated in TIMES and mean < OLDEST:
        unit = next((name for name in TIMES if name[:-1] in column.lower()), "years")
    if labels and unit and stated and stated != unit:
        fault = f"is in {stated} here, but the run's unit is {unit}"
    elif labels and _is_off_scale(labels, is_age(column), mean, spread):
        fault = f"is about {median(labels):.5g} here and was {mean:.5g} in training, as if in another unit"
    else:
        check_one_unit(cohort, column, labels)
        return
    cohort.refuse("target_units", f"{column} {fault}.", "Convert the column.")


def _is_off_scale(labels: Sequence[float], age: bool, mean: float, spread: float) -> bool:
    middle = median(labels)
    # Only a quantity that keeps well away from zero has a telling ratio.
    ratio = middle / mean if mean > 2 * spread and middle > 0 else 1
    if not age:
        return abs(middle - mean) > 5 * spread or not 1 / 8 < ratio < 8
    # Children are far from adults in any unit, so what counts is an age that nobody reaches in years.
    if mean > OLDEST:
        return not 1 / 6 < middle / mean < 6
    return ratio > 6 or (max(labels) > OLDEST and middle > mean + 2 * spread)


def check_one_unit(cohort: Cohort, column: str, values: Sequence[float]) -> None:
    """Refuse values that lie far above the rest, as a few ages in months do among years."""
    middle = median(values or [0])
    for low, high in pairwise(sorted(set(values))):
        factor = (4 if is_age(column) and low > 1 else 20) if low >= middle > 0 else math.inf
        if is_age(column) and 1 < low <= OLDEST < high:
            factor = 2
        if high > factor * low > 0:
            fault = f"{column} has no value from {low:g} to {high:g}, as if some were in another unit."
            cohort.refuse("target_units", fault, "Give all in one unit, and n/a for a code.")
