"""Each scan's local deviations in `local.tsv`, and a study's test of each place in `local_tests.tsv`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.bundle.study import Study
from monai_neurotx.data.phenotypes.cells import number
from monai_neurotx.data.phenotypes.codes import missing_codes
from monai_neurotx.data.phenotypes.columns import USUAL_NAMES, level
from monai_neurotx.data.phenotypes.covariates import Covariates, own_regressors
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.fitted_group import mark_fitted
from monai_neurotx.data.study.visits import scans_of
from monai_neurotx.engines.distributed import say
from monai_neurotx.evaluation.local_tests import association_tests
from monai_neurotx.evaluation.norms import FEWEST, Norms
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.evaluation.sessions import column_iccs
from monai_neurotx.io.tables import column_key, write_table
from monai_neurotx.modalities import modality_of
from monai_neurotx.runs.inputs import input_folder, input_runs
from monai_neurotx.runs.results import LOCAL, LOCAL_TESTS
from monai_neurotx.runs.run import NORMS, Run
from monai_neurotx.utils.arrays import Arrays, save_arrays
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.progress import progress

MOST_VALUES = 2**29  # scans times places, all of which are held in memory
_AGE = re.compile(r"(scan|interview)?age(atscan|atvisit|atmri)?(in)?(years|yrs?|y|months)?")
_DIAGNOSIS = re.compile(r"(^|_)(diagnosis|dx|group|condition|status|patient|disease)($|_)")
_CONTROL = re.compile(r".*controls?|healthy|(cognitively)?normal|ctrl?|ctl|con|hc|hv|cn|nc|cu|tdc?|n|0\.0")


class Measured:
    """The `values` of one input's scans, `(scans, places)`, beside what the table says of each scan."""

    def __init__(self, name: str, run: Run, places: Any, scans: Sequence[Scan]) -> None:
        self.name = name
        self.run = run
        self.places = places
        self.scans = scans
        measures = map(places.measure, progress(scans, "Measuring each place", "scan"))
        self.values = np.fromiter(measures, (np.float32, len(places.names)), len(scans))
        self.person = np.array([scan.key for scan in scans])
        self.site = np.array([scan.site or "" for scan in scans])
        self.sex = np.array([str(level(scan.cell(*USUAL_NAMES["sex"]) or "")) for scan in scans])
        self.predicts_age = _is_age(run.target.column) and not run.target.classes
        columns = list(filter(_is_age, [run.target.column, *scans[0].row]))
        self.age = np.array([number(scan.cell(*columns) or "") for scan in scans], float)
        self.age[np.isin(self.age, list(missing_codes(self.age[np.isfinite(self.age)].tolist())))] = np.nan
        self.has_age = np.isfinite(self.age)
        self.whose, is_control = _controls(run, scans)
        self.is_control = ~np.isin(self.person, self.person[~is_control])

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.values[rows], self.age[rows], self.sex[rows]

    def controls(self, among: np.ndarray) -> np.ndarray:
        """The row of each control's first scan, among the scans of a mask."""
        rows = np.flatnonzero(among & self.is_control)
        return rows[np.unique(self.person[rows], return_index=True)[1]]

    def fill_ages(self, norms: Norms, scores: Scores | None = None) -> None:
        """Where the age is not known, use the brain age: the run's, or else that of the places."""
        unknown = ~self.has_age
        self.age[unknown] = norms.brain_age(self.values[unknown], self.sex[unknown])
        if scores and self.predicts_age:
            rows = [not self.name or self.name in row["inputs_used"] for row in scores.rows]
            self.age[unknown] = scores.model[rows, 0][unknown].clip(*norms.ages)


def _is_age(column: str) -> bool:
    """The age at the scan, and not that at onset or a group of ages."""
    return bool(_AGE.fullmatch(re.sub("[^a-z]", "", column.lower())))


def _controls(run: Run, scans: Sequence[Scan]) -> tuple[str, np.ndarray]:
    """Who is a control, in words and as a mask. Where the table names none, everyone is."""
    if any(scan.fitted is not None for scan in scans):
        return f"those with {run.record.settings['fit_on']}", np.array([bool(scan.fitted) for scan in scans])
    target = [run.target.column] * bool(run.target.classes)
    for column in [*target, *(name for name in scans[0].row if _DIAGNOSIS.search(column_key(name)))]:
        cells = [scan.cell(column) or "n/a" for scan in scans]
        # The run's classes tell that a cohort with only patients' labels has no controls.
        levels = {*cells, *(run.target.classes if column in target and {*cells} != {"n/a"} else ())}
        named = {cell for cell in levels if _CONTROL.fullmatch(str(level(run.class_names.get(cell, cell))))}
        if named and column_key(column) not in USUAL_NAMES["sex"]:
            return f"those with {column} = {min(named)}", np.isin(cells, list(named))
    return "everyone, since neither the table nor fit_on names controls", np.ones(len(scans), bool)


def _measure(run: Run, scans: Sequence[Scan], needs_norms: bool = False) -> Iterator[Measured]:
    """Each input that has places."""
    for name, part in (input_runs(run) if run.record.inputs else {"": run}).items():
        present = scans_of(scans, name) if name else scans
        if present and (not needs_norms or "weights" in part.arrays(NORMS)):
            places = modality_of(part).places(part, present[0])
            if places and len(places.names) * len(present) > MOST_VALUES:
                say(f"{len(places.names):,} places in {len(present):,} scans are too many to test.")
            elif places:
                yield Measured(name, part, places, present)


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
        self.studies.append(
            {"measured": measured, "groups": len(set(groups)), "rows": rows, "surviving": surviving}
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


def study_local(study: Study, folds: Mapping[str, Run], folder: Path) -> Local:
    """Test each place on the whole cohort, and score each fold's test scans by a reference without them.

    Each fold keeps its reference. The run in `folder` of several folds keeps that of all controls.
    """
    local = Local()
    for measured in _measure(next(iter(folds.values())), study.cohort.scans):
        local.add_tests(measured, study.covariates)
        if not measured.places.arrays:  # connections have no norms
            continue
        local.reference = measured.whose
        for fold, run in folds.items():
            splits = np.array([study.plans[fold][person] for person in measured.person])
            reference = measured.controls(measured.has_age & np.isin(splits, ["train", "val"]))
            norms = _keep_norms(measured, reference, run.path)
            if not norms:
                continue
            measured.fill_ages(norms)
            for site in np.unique(measured.site[splits == "test"]):
                adapted = norms.adapted(*measured.of(reference[measured.site[reference] == site]))
                local.add_scans(measured, adapted, (splits == "test") & (measured.site == site))
        if len(folds) > 1:
            _keep_norms(measured, measured.controls(measured.has_age), folder)
    return local.write(folder)


def _keep_norms(measured: Measured, reference: np.ndarray, folder: Path) -> Norms | None:
    """The places are kept even if there are too few people for norms."""
    norms = Norms.fit(*measured.of(reference), measured.site[reference]) if len(reference) >= FEWEST else None
    folder = input_folder(folder, measured.name) if measured.name else folder
    save_arrays(measured.places.arrays | (asdict(norms) if norms else {}), folder / NORMS)
    return norms


def applied_local(
    run: Run, cohort: Cohort, scores: Scores, folder: Path, noticed: Any, covariates: Covariates | None = None
) -> Local:
    """Score scans by a run's reference. With `covariates`, test each place too.

    Args:
        noticed: has any `shift` from the scans that the run knows, which voids its adaptation.
    """
    if run.record.settings["fit_on"]:
        with suppress(InputError):  # another cohort need not have those groups
            mark_fitted(cohort, run.record.settings["fit_on"])
    local = Local()
    for measured in _measure(run, cohort.scans, needs_norms=covariates is None):
        if covariates:
            local.add_tests(measured, covariates)
        stored = measured.run.arrays(NORMS)
        if "weights" not in stored:
            continue
        norms = Norms.restore(stored)
        measured.fill_ages(norms, scores)
        splits = np.array(measured.run.splits_of(list(measured.scans), cohort.root), str)
        # Someone who is in the reference gets no z-score.
        factors = np.where(measured.is_control & np.isin(splits, ["train", "val"]), np.nan, 1)
        if norms.controls:  # This is the residual from the mean of the other controls.
            gave = measured.is_control & np.isin(splits, ["site", "adaptation"])
            factors[gave] = norms.controls / (norms.controls - 1)
        if (noticed.get("shift") or {}).get("detected"):
            norms = norms.adapted(*measured.of(np.zeros(0, int)))
        for site in np.unique(measured.site):
            local.add_scans(measured, norms, measured.site == site, factors[:, None])
    return local.write(folder)


def adapted_norms(run: Run, scans: Sequence[Scan], scores: Scores) -> Arrays:
    """What a run of one input keeps in `NORMS`, corrected for the scanner of these scans."""
    stored = run.arrays(NORMS)
    for measured in _measure(run, scans, needs_norms=True):
        norms = Norms.restore(stored)
        measured.fill_ages(norms, scores)
        stored |= asdict(norms.adapted(*measured.of(measured.controls(measured.is_control))))
    return stored
