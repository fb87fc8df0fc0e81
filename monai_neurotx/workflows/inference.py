"""The job behind `inference.json`."""

from pathlib import Path
from typing import Any

from monai_neurotx.bundle.applied_cohort import AppliedCohort, report_failures
from monai_neurotx.bundle.applied_inputs import AppliedInputs
from monai_neurotx.bundle.config import Config
from monai_neurotx.data.items import Load, loader_of
from monai_neurotx.data.layouts.participants import guess_participant
from monai_neurotx.engines.distributed import join, on_main, say
from monai_neurotx.evaluation.scores import Scores, describe
from monai_neurotx.evaluation.sessions import reliability
from monai_neurotx.evaluation.training_range import outside_range
from monai_neurotx.io.tables import write_table
from monai_neurotx.reporting.harmonisation import harmonisation_lines
from monai_neurotx.reporting.headline import NO_PROFILE, adaptation_lines, shift_lines
from monai_neurotx.reporting.inference_report import range_warnings, write_inference_report
from monai_neurotx.reporting.inputs import reliability_lines
from monai_neurotx.runs.output import OutputFolder, check_replaceable
from monai_neurotx.runs.results import CHANGES, about, harmonisation, write_changes
from monai_neurotx.runs.run import ERRORS, Run
from monai_neurotx.utils.errors import some
from monai_neurotx.workflows.steps.input_scoring import apply_inputs
from monai_neurotx.workflows.steps.scoring import add_errors, applied_model, model_outputs
from monai_neurotx.workflows.steps.shift_detection import notice

PREDICTIONS, REPORT = "predictions.tsv", "report.html"


def _predict(config: Config, cohort: AppliedCohort, load: Load) -> tuple[Scores, dict[str, Any]]:
    """The scores, and the `shift` if the run keeps a profile of its scans."""
    run, subjects, evaluator = cohort.run, cohort.subjects(load), config.component("evaluator")
    outputs = model_outputs(evaluator, applied_model(config, run, evaluator), subjects)
    scores = Scores(run.target, [describe(scan) for scan in cohort.scans], run.target.decode(outputs))
    add_errors(scores, run.arrays(ERRORS))
    if not (profile := run.profile):
        return scores, {}
    return on_main(lambda: (scores, {"shift": notice(scores, cohort.modality, profile, cohort.scans, load)}))


def write_predictions(config: Config, cohort: AppliedCohort, folder: Path, report: bool = False) -> None:
    cohort.announce()
    run, load = cohort.run, loader_of(lambda item: config.component("preprocessing")(item))
    scores, found = (
        apply_inputs(cohort) if isinstance(cohort, AppliedInputs) else _predict(config, cohort, load)
    )

    def write() -> None:
        write_table(folder / PREDICTIONS, _rows(scores, run))
        write_changes(folder, scores)
        summary = about(run) | harmonisation(run, scores) | reliability(run.target, scores.rows, scores.model)
        lines = (
            shift_lines(found["shift"], scores.noticed()["unusual"], len(scores.rows))
            if found
            else [NO_PROFILE]
        )
        notes = [*adaptation_lines(run.record.adaptation), *harmonisation_lines(summary), *lines]
        notes, warnings = notes + reliability_lines(summary), range_warnings(run, scores)
        for line in [*notes, *warnings]:
            say(line)
        if report:
            _write_report(cohort, scores, load, warnings, notes, folder)

    on_main(write)


def _rows(scores: Scores, run: Run) -> list[dict[str, Any]]:
    rows = scores.predictions()
    if limits := run.training_range:
        outside = outside_range(scores, limits)
        for index, row in enumerate(rows):
            row["outside_range"] = "; ".join(kind for kind, marks in outside.items() if marks[index])
    return rows


def _write_report(
    cohort: AppliedCohort, scores: Scores, load: Load, warnings: list[str], notes: list[str], folder: Path
) -> None:
    opened, failures, seen = cohort.opened

    def pictures(row: int) -> list[bytes]:
        return cohort.modality.pictures(cohort.scans[row], load)

    failed = [{"participant_id": guess_participant(path), "reason": why} for path, why in failures.items()]
    learnt = [f"The model learnt from {some(seen)}, whose predictions flatter it."] if seen else []
    warnings, notes = [*warnings, *cohort.warnings], [*notes, *learnt, *opened.exclusions()]
    write_inference_report(folder / REPORT, cohort.run, scores, pictures, failed, warnings, notes)


def run_inference(config: Config, cohort: AppliedCohort, output: OutputFolder) -> Path:
    """Run `evaluator` on every scan that can be used, then report the others.

    Args:
        config: the job's `Config`.
        cohort: the run, and the scans that it is applied to.
        output: the folder to write, which is returned.
    """
    join(config.settings.device)
    with output.claim(
        lambda path: check_replaceable(path, [PREDICTIONS, REPORT, CHANGES], config.settings.overwrite)
    ) as folder:
        write_predictions(config, cohort, folder, report=True)
    cohort.say_done("The predictions", f"are in {folder / PREDICTIONS}")
    say(f"See each scan in {folder / REPORT}")
    report_failures(cohort.opened.failures, folder)
    return folder
