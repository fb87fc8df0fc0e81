"""The job behind `evaluate.json`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_neurotx.bundle.applied_cohort import AppliedCohort
from monai_neurotx.bundle.applied_inputs import AppliedInputs
from monai_neurotx.bundle.config import Config
from monai_neurotx.data.items import KEPT_BYTES, loader_of
from monai_neurotx.data.phenotypes.columns import column_of
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.fitted_group import mark_fitted
from monai_neurotx.engines.distributed import join, on_main, say
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.reporting.inference_report import range_warnings
from monai_neurotx.runs import results
from monai_neurotx.runs.effects import leading_features
from monai_neurotx.runs.output import OutputFolder, check_replaceable
from monai_neurotx.runs.run import BASELINES, ERRORS
from monai_neurotx.utils.arrays import Arrays, load_arrays
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import read_json
from monai_neurotx.workflows.steps.input_scoring import apply_inputs
from monai_neurotx.workflows.steps.publishing import Publication
from monai_neurotx.workflows.steps.scoring import (
    add_errors,
    applied_model,
    group_saliency,
    own_metrics,
    score,
)
from monai_neurotx.workflows.steps.shift_detection import notice


def run_evaluation(config: Config, cohort: AppliedCohort, output: OutputFolder) -> Path:
    """Score `validate#evaluator`'s outputs beside the run's baselines.

    Args:
        config: the job's `Config`.
        cohort: the run, and the scans that it is applied to.
        output: the folder to write, which is returned.
    """
    settings = config.settings
    join(settings.device)
    written = (*results.RESULTS, *results.FOR_PAPERS)
    with output.claim(lambda path: check_replaceable(path, written, settings.overwrite)) as folder:
        run, modality, scans, seen = cohort.run, cohort.modality, cohort.scans, cohort.opened.seen
        cohort.announce()
        covariates = _design(cohort)
        if isinstance(cohort, AppliedInputs):
            (scores, found), maps = apply_inputs(cohort, covariates), dict[str, Any]()
        else:
            scores, found, maps = _score(config, cohort, covariates)

        def write() -> None:
            summary = results.summarise(scores, run, _scored(cohort), cohort.opened.cohort.excluded)
            summary |= found | {"warnings": cohort.warnings}
            summary["warnings"] += range_warnings(run, scores, named=False)
            summary["seen_participants"] = len(seen) if seen or run.knows_its_participants else None
            summary |= leading_features([run])
            if run.record.adaptation:
                summary["adaptation"] = run.record.adaptation | {"scored": run.gave_scans(scans)}
            summary["synthetic"] |= any(scan.qc.get("synthetic", False) for scan in scans)
            tables = {
                "Settings of evaluate.json": settings.own(),
                "Settings of train.json": run.record.settings,
            }
            Publication(run, modality, cohort.opened.cohort, covariates, {}, tables).write(
                folder,
                scores,
                summary,
                maps,
                read_json(run.path / "metrics.json"),
            )

        on_main(write)
    return folder


def _score(
    config: Config, cohort: AppliedCohort, covariates: Covariates
) -> tuple[Scores, dict[str, Any], Arrays]:
    """The scores, what else `metrics.json` says of these scans, and the sums behind the report's maps."""
    run, modality, scans = cohort.run, cohort.modality, cohort.scans
    load, evaluator = (
        loader_of(config.component("preprocessing"), KEPT_BYTES),
        config.component("validate::evaluator"),
    )
    subjects, model = (
        cohort.subjects(load, config.settings.cache, covariates),
        applied_model(config, run, evaluator),
    )
    scores = score(evaluator, model, subjects, run.target, modality, load_arrays(run.path / BASELINES))
    add_errors(scores, run.arrays(ERRORS))
    network = config.component("network_def")  # saliency needs gradients, which ONNX Runtime does not give

    def look() -> tuple[Scores, dict[str, Any], Arrays]:
        found = {"shift": notice(scores, modality, run.profile, scans, load), **own_metrics(evaluator)}
        return scores, found, group_saliency(modality, run, network, scans, load, scores)

    return on_main(look)


def _scored(cohort: AppliedCohort) -> str:
    if seen := len(cohort.opened.seen):
        return f"scans, though it learnt from {seen} of these participants"
    if cohort.run.record.exported:
        return "scans, which an exported run cannot check against its training scans"
    known = cohort.run.record.from_export or cohort.run.gave_scans(cohort.scans)
    return "scans" if known else "unseen scans"


def _design(cohort: AppliedCohort) -> Covariates:
    """The scans' covariates. Unset, they are the run's, as far as the table has them."""
    settings, run, own = cohort.settings, cohort.run, cohort.opened.cohort
    # A few test scans would not show which columns are quantities, so all of the table is read.
    rows = own.table.rows if own.table else []
    whole = replace(own, scans=[Scan(str(number), own.root, row) for number, row in enumerate(rows)])
    trained = run.record.settings
    if trained.get("fit_on"):
        with suppress(InputError):  # another cohort need not have those groups
            mark_fitted(own, trained["fit_on"])
    names = settings.covariates or _if_there(own, trained.get("covariates") or ())
    return Covariates.read(whole, names, run.target.column)


def _if_there(cohort: Cohort, names: Sequence[str | None]) -> list[str]:
    """The run's columns, unless the table lacks one."""
    try:
        return [column_of(cohort, name, "") for name in names if name]
    except InputError:
        say(f"The table lacks some of the run's {some(names)}, so the score does not allow for them.")
        return []
