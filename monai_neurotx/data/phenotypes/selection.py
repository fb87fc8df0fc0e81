"""`select` and `fit_on`: conditions on the table's rows. They are parsed, never evaluated."""

import operator
import re
from dataclasses import dataclass
from typing import Any

from monai_neurotx.data.layouts.participants import participant_key
from monai_neurotx.data.phenotypes.cells import is_blank, number, why_no_number
from monai_neurotx.data.phenotypes.codebook import look_up
from monai_neurotx.data.phenotypes.columns import Column, check_spellings, column_of, level, spellings
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.io.tables import ID_COLUMNS, column_key
from monai_neurotx.utils.errors import InputError, some

_ORDERS: dict[str, Any] = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = r"([^<>=!]+?)\s*(<=|>=|!=|==|=|<|>)\s*([^<>=\s].*)"
_MEMBERSHIP = r"(.+?)\s+((?i:not in|in))\s+(.+)"
MOST_CATEGORIES = 200  # a column of more holds names, or measurements
_EXAMPLE = "Write conditions such as: age >= 18; site != KKI; group in a,b"


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    values: list[str]
    cells: Column
    text: str
    setting: str

    def key(self, cell: str) -> float | str | None:
        if column_key(self.column) in ID_COLUMNS:
            return participant_key(cell)
        return None if is_blank(cell) else level(cell)

    def holds(self, cell: str) -> bool:
        """A missing value meets no condition, except one that asks for `n/a`."""
        if self.sign not in _ORDERS:
            listed = self.key(cell) in map(self.key, self.values)
            return not listed and not is_blank(cell) if self.sign in ("!=", "not in") else listed
        if self.cells.is_unknown(cell):  # -999 is neither less nor more than anything
            return False
        if cell not in self.cells.numbers:
            raise InputError(
                f"{self.setting} compares {self.column} with a number, but it holds {cell!r}, "
                f"which {why_no_number(cell)}."
            )
        return _ORDERS[self.sign](self.cells.numbers[cell], number(self.values[0]))


def _parse(text: str, cohort: Cohort, setting: str) -> Condition:
    found = re.fullmatch(_COMPARISON, text) or re.fullmatch(_MEMBERSHIP, text)
    if not found:
        raise InputError(f"{setting} cannot read {text!r}. {_EXAMPLE}")
    name, sign, value = found.groups()
    sign = sign.lower()
    parts = value.strip("[]()").split(",") if sign.endswith("in") else [value]
    values = [part.strip().strip("\"'") for part in parts]
    if sign in _ORDERS and number(values[0]) is None:
        raise InputError(f"{setting} needs a number after {sign} in {text!r}. {_EXAMPLE}")
    column = column_of(cohort, name, setting)
    condition = Condition(column, sign, values, Column.read(cohort, column), text, setting)
    if sign not in _ORDERS:
        _hold_to_table(condition, cohort)
    return condition


def _hold_to_table(condition: Condition, cohort: Cohort) -> None:
    """A value that the condition or the table misspells would choose the wrong people in silence."""
    assert cohort.table
    column = condition.column
    cells = spellings(row[column] for row in cohort.table.rows if not condition.cells.is_unknown(row[column]))
    # A level's name stands for its code, as `control` does for ABIDE's 2.
    codes = {level(name): cell for cell, name in look_up(cohort, column).names_of(cells.values()).items()}
    condition.values[:] = [(codes | cells).get(level(value), value) for value in condition.values]
    present = {None, *(condition.key(row[column]) for row in cohort.table.rows)}
    for value in condition.values:
        if condition.key(value) not in present and ("," in value or isinstance(condition.key(value), str)):
            raise InputError(
                f"{condition.setting} names {value!r}, but no row has that {column}. "
                f"{cohort.table.path} has: {some(sorted(cells.values()), 20)}. "
                "For several values, write in or not in."
            )
    if column_key(column) not in ID_COLUMNS and len(cells) <= MOST_CATEGORIES:
        check_spellings(cohort, column, list(cells.values()), condition.values)


def conditions(cohort: Cohort, text: str, setting: str) -> list[Condition]:
    return [_parse(part, cohort, setting) for part in filter(None, map(str.strip, text.split(";")))]


def select(cohort: Cohort, text: str) -> None:
    """Leave out the scans whose rows do not meet every condition."""
    for condition in conditions(cohort, text, "select"):
        kept = []
        for scan in cohort.scans:
            if condition.holds(scan.row.get(condition.column, "")):
                kept.append(scan)
            else:
                cohort.excluded.append((scan.participant, f"not selected by {condition.text}"))
        if cohort.scans and not kept:
            raise InputError(f"No participant is left after {condition.text!r} of select.")
        cohort.scans = kept
