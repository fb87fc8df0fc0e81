"""Each scan's local deviations in `local.tsv`, and a study's test of each place in `local_tests.tsv`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.data.phenotypes.covariates import Covariates, own_regressors
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.engines.distributed import say
from monai_neurotx.evaluation.local_tests import association_tests
from monai_neurotx.evaluation.norms import FEWEST, Norms
from monai_neurotx.evaluation.sessions import column_iccs
from monai_neurotx.io.tables import site_columns, write_table
from monai_neurotx.runs.results import LOCAL, LOCAL_TESTS
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.workflows.steps.measuring import Measured


@dataclass
class Local:
    """What a job has found, for its tables and its report.

    Args:
        scans: for each scan and input, its z-scores and marks, and how they came about.
        studies: for each input, the `rows` of its tests.
        reference: who that is, in words, if this job has chosen them.
        marked: under that key, what survives its test, in the shape of the report's pattern.
    """

    scans: list[dict[str, Any]] = field(default_factory=list)
    studies: list[dict[str, Any]] = field(default_factory=list)
    reference: str = ""
    marked: Arrays = field(default_factory=dict)

    def add_scans(self, measured: Measured, norms: Norms, among: np.ndarray, factors: Any = 1) -> None:
        """The scans of a mask, all from one scanner. `factors` multiply each scan's z-scores."""
        z_scores = norms.z_scores(measured.values, measured.age, measured.sex) * factors
        controls = measured.controls(among & np.isfinite(z_scores[:, 0]))
        marks = norms.marks(z_scores[among], z_scores[controls])
        for row, marked in zip(np.flatnonzero(among).tolist(), marks, strict=True):
            scan = measured.scans[row]
            self.scans.append(
                {
                    "scan": scan,
                    "input": measured.name,
                    "places": measured.places,
                    "norms": norms,
                    "tissue": measured.values[row],
                    "z_scores": z_scores[row],
                    "marks": marked,
                    "count": np.count_nonzero(marked),
                    "scored": np.isfinite(z_scores[row, 0]),
                    "age": measured.age[row],
                    "outside": not norms.covers(measured.age[row]),
                    "age_source": "table" if measured.has_age[row] else "brain_age",
                    "by_median": len(controls) >= FEWEST,
                    "draw": partial(measured.places.draw, scan, z_scores[row], marked),
                }
            )

    def add_tests(self, measured: Measured, covariates: Covariates) -> None:
        scans, target, names = measured.scans, measured.run.target, measured.places.names
        tested = target.values(scan.label for scan in scans)[:, None]
        contrasts = [target.positive] if target.positive else target.classes
        if contrasts:
            tested = tested == [target.classes.index(name) for name in contrasts]
        regressors = own_regressors([*map(covariates.of, scans)]) if covariates.columns else tested[:, :0]
        groups = np.array([scan.group or scan.key for scan in scans])
        found = association_tests(measured.values, tested.astype(float), regressors, measured.site, groups)
        columns = {"place": np.tile(names, tested.shape[1])} | found
        if len(contrasts) > 1:
            columns["class"] = np.repeat(contrasts, len(names))
        rows = _rows(_input(measured.name), columns | _iccs(scans, measured.values, tested.shape[1]))
        rows = rows if found else []
        surviving = sorted((row for row in rows if row["p_value"] < 0.05), key=lambda row: -abs(row["t"]))
        if surviving:
            self.marked["marked"] = measured.places.spread_out(found["p_value"].min(0) < 0.05)
        adjusted_for = list(covariates.columns)
        if len(set(measured.site)) > 1 and not site_columns(adjusted_for):
            adjusted_for.append("the site")
        self.studies.append(
            {
                "measured": measured,
                "groups": len(set(groups)),
                "adjusted_for": adjusted_for,
                "rows": rows,
                "surviving": surviving,
            }
        )

    def write(self, folder: Path) -> "Local":
        """A table without rows is not written, and an earlier job's is removed."""
        rows = []
        for name in dict.fromkeys(each["input"] for each in self.scans):
            found = [each for each in self.scans if each["input"] == name]
            iccs = _iccs([each["scan"] for each in found], np.array([each["tissue"] for each in found]))
            for each in found:
                places, scan = each["places"], each["scan"]
                columns = {"place": places.names} | dict(zip("xyz", places.centres.T, strict=True))
                marked = np.where(each["scored"], np.where(each["marks"], "true", "false"), "n/a")
                columns |= {"tissue": each["tissue"], "z_score": each["z_scores"], "marked": marked}
                age = {"age": round(each["age"], 2), "age_source": each["age_source"]}
                ids = {"participant_id": scan.participant, "session_id": scan.session_id}
                rows += [row | age for row in _rows(ids | _input(name), columns | iccs)]
        tables = {LOCAL: rows}
        if self.studies:
            tables[LOCAL_TESTS] = [row for study in self.studies for row in study["rows"]]
        for name, table in tables.items():
            (folder / name).unlink(missing_ok=True)
            if table:
                write_table(folder / name, table)
                say(f"Results for each place are in {folder / name}")
        return self


def _input(name: str) -> dict[str, str]:
    return {"input": name} if name else {}


def _iccs(scans: Sequence[Scan], values: np.ndarray, times: int = 1) -> Arrays:
    iccs = column_iccs([{"participant_id": scan.participant} for scan in scans], values)
    return {} if iccs is None else {"icc": np.tile(iccs, times)}


def _rows(first: Mapping[str, Any], columns: Arrays) -> list[dict[str, Any]]:
    """With four digits of each number, and None for NaN."""
    cells = [
        [None if value != value else float(f"{value:.4g}") for value in values.ravel().tolist()]
        if values.dtype.kind == "f"
        else values.tolist()
        for values in columns.values()
    ]
    return [{**first, **dict(zip(columns, row, strict=True))} for row in zip(*cells, strict=True)]
