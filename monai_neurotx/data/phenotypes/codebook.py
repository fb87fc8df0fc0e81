"""What a table's columns and their levels are called, from `participants.json` or ABIDE's known coding."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from monai_neurotx.data.phenotypes.columns import Column, level
from monai_neurotx.data.phenotypes.units import OLDEST, TIMES, described, unit_of
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.io.tables import column_key

if TYPE_CHECKING:
    from monai_neurotx.data.phenotypes.target import Target

LONGEST = 40  # characters; a longer text is an explanation, not a name
MOST_WORDS = 4
_ABIDE: dict[str, dict[str, Any]] = {
    "dx_group": {"longname": "diagnosis", "levels": {"1": "autism", "2": "control"}},
    "dsm_iv_tr": {
        "longname": "DSM-IV-TR diagnosis",
        "levels": {
            "0": "control",
            "1": "autism",
            "2": "Asperger",
            "3": "PDD-NOS",
            "4": "Asperger or PDD-NOS",
        },
    },
    "sex": {"longname": "sex", "levels": {"1": "male", "2": "female"}},
    "age_at_scan": {"longname": "age", "units": "years"},
    "site_id": {"longname": "site"},
    "eye_status_at_scan": {"longname": "eye status", "levels": {"1": "open", "2": "closed"}},
    "fiq": {"longname": "full-scale IQ"},
    "viq": {"longname": "verbal IQ"},
    "piq": {"longname": "performance IQ"},
    "func_mean_fd": {"longname": "mean framewise displacement", "units": "mm"},
}


class Entry(NamedTuple):
    """One column. `levels` has the name of each code, under its `level`."""

    name: str
    unit: str | None
    levels: Mapping[float | str, str]

    def names_of(self, codes: Iterable[str]) -> dict[str, str]:
        """The codes keep their own spelling if two of them would otherwise read alike."""
        names = {code: self.levels.get(level(code), code) for code in codes}
        return names if len(set(names.values())) == len(names) else {code: code for code in names}


def _short(text: Any) -> str | None:
    words = " ".join(text.split()).removesuffix(".") if isinstance(text, str) else ""
    return words if 0 < len(words) <= LONGEST else None


def _name(column: str, fields: Mapping[str, Any]) -> str:
    """A description serves as the name of `dx`, but "age of the participant" adds nothing to `age`."""
    description = _short(fields.get("description")) or ""
    words = column_key(description).split("_")
    is_name = description and len(words) <= MOST_WORDS and column_key(column) not in words
    return _short(fields.get("longname")) or (description if is_name else column)


def _unit(cohort: Cohort, column: str, fields: Mapping[str, Any]) -> str | None:
    unit = unit_of(cohort, column)
    unit = unit if unit in TIMES else _short(fields.get("units"))
    if unit and unit.casefold() not in ("n/a", "none", "arbitrary"):
        return unit
    ages = Column.read(cohort, column).values(cohort) if column_key(column) == "age" else []
    return "years" if ages and max(ages) <= OLDEST else None  # as BIDS defines this column


def look_up(cohort: Cohort, column: str) -> Entry:
    fields = (_ABIDE.get(column_key(column), {}) if cohort.is_abide else {}) | described(cohort, column)
    levels = fields.get("levels")
    names = {
        level(code): _short(text.get("Description") if isinstance(text, dict) else text)
        for code, text in (levels.items() if isinstance(levels, dict) else ())
    }
    named = {code: name for code, name in names.items() if name}
    return Entry(_name(column, fields), _unit(cohort, column, fields), named)


def wording_of(cohort: Cohort, target: "Target", others: Iterable[str | None] = ()) -> dict[str, Any]:
    """For a run's record: the target's unit, its classes in order, and pairs of a column and its name."""
    entry = look_up(cohort, target.column)
    names = {column: look_up(cohort, column).name for column in (target.column, *others) if column}
    return {
        "unit": None if target.classes else entry.unit,
        "classes": list(entry.names_of(target.classes).values()),
        "columns": [[column, name] for column, name in names.items() if name != column],
    }
