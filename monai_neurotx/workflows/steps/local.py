"""Who is the reference for whom, when a study or an applied run gives local deviations."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.bundle.study import Study
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.fitted_group import mark_fitted
from monai_neurotx.evaluation.norms import FEWEST, Norms
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.runs.inputs import input_folder
from monai_neurotx.runs.run import NORMS, Run
from monai_neurotx.utils.arrays import Arrays, save_arrays
from monai_neurotx.utils.errors import InputError
from monai_neurotx.workflows.steps.local_results import Local
from monai_neurotx.workflows.steps.measuring import Measured, measure_inputs


def study_local(study: Study, folds: Mapping[str, Run], folder: Path) -> Local:
    """Test each place on the whole cohort, and score each fold's test scans by a reference without them.

    Each fold keeps its reference. The run in `folder` of several folds keeps that of all controls.
    """
    local = Local()
    for measured in measure_inputs(next(iter(folds.values())), study.cohort.scans):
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
    for measured in measure_inputs(run, cohort.scans, needs_norms=covariates is None):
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
    for measured in measure_inputs(run, scans, needs_norms=True):
        norms = Norms.restore(stored)
        measured.fill_ages(norms, scores)
        stored |= asdict(norms.adapted(*measured.of(measured.controls(measured.is_control))))
    return stored
