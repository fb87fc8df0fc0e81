"""Columns of the table that a setting names, and their cells as values."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from unicodedata import normalize

from monai_neurotx.data.phenotypes.cells import as_number, is_missing
from monai_neurotx.data.phenotypes.codes import CODES, missing_codes
from monai_neurotx.data.phenotypes.numbers import AMBIGUOUS, NumberReader, has_two_readings
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.io.tables import column_key, site_columns
from monai_neurotx.utils.errors import InputError

USUAL_NAMES = {"site": ("site", "site_id"), "sex": ("sex", "gender"), "age": ("age", "age_at_scan")}
_SHORT = {
    "male": "m",
    "man": "m",
    "female": "f",
    "woman": "f",
    "yes": "y",
    "true": "y",
    "no": "n",
    "false": "n",
}


class Column(NamedTuple):
    """A column's `numbers` by cell, and the cells such as -999 that are `codes` for "unknown" in it.

    Both are judged on the whole table, so that a few of its scans are read as they are among all.
    """

    numbers: dict[str, float]
    codes: set[str]

    @staticmethod
    def read(cohort: Cohort, name: str) -> "Column":
        if cohort.table is None:
            return Column({}, set())
        numbers = NumberReader(cohort.table).column(name)
        cells = [cell for row in cohort.table.rows if not is_missing(cell := row.get(name, ""))]
        values = [numbers[cell] for cell in cells if cell in numbers]
        found = missing_codes(values, name)
        if CODES.issuperset(values) and len(set(cells) - set(numbers)) > 1:  # -999 among words
            found = set(values)
        dash = {"-"} & set(cells) if "+" not in cells else set()
        return Column(numbers, {cell for cell, value in numbers.items() if value in found} | dash)

    def is_unknown(self, cell: str) -> bool:
        return is_blank(cell) or cell in self.codes


def why_no_number(cell: str) -> str:
    return f"which {AMBIGUOUS}" if has_two_readings(cell) else "which is no number"


def column_of(cohort: Cohort, name: str, setting: str) -> str:
    """The table's spelling of a column. `site`, `sex` and `age` also find their other usual names."""
    if cohort.table is None:
        raise InputError(f"{setting} needs a table, and {cohort.root} has none. Set participants to it.")
    key = column_key(name)
    usual = site_columns(cohort.table.header) if key == "site" else USUAL_NAMES.get(key, ())
    return cohort.table.find(*usual) or cohort.table.require(name, setting)


def is_blank(cell: str | None) -> bool:
    return cell is None or is_missing(cell) or cell.casefold() == "na"


def number(cell: str) -> float | None:
    """A cell that stands alone as a finite number, with a decimal point or comma."""
    try:
        return as_number(cell)
    except ValueError:
        return None


def level(cell: str) -> float | str:
    """Equal for `M`, `m` and `male`, for `1` and `1.0`, and for `non-smoker` and `Non smoker`."""
    if (value := number(cell)) is not None:
        return value
    words = " ".join(normalize("NFKC", cell).casefold().replace("::", "#").split())
    return _SHORT.get(words) or re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])", "", words)


def spellings(cells: Iterable[str]) -> dict[float | str, str]:
    """One spelling for each level."""
    return {level(cell): cell for cell in sorted(set(cells), reverse=True)}
