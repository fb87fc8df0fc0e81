"""Reading the cohort that a job's settings name."""

from pathlib import Path

from monai_neurotx.data.checks.findings import ALLOWABLE
from monai_neurotx.data.phenotypes.selection import select
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.data.study.times import assign_times
from monai_neurotx.modalities.scans import Discovery
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import refuse, unknown_name
from monai_neurotx.utils.settings import Settings


def open_cohort(
    settings: Settings,
    modality: Discovery,
    root: Path,
    table: Path | None,
    *,
    unlisted: bool = False,
    run: Run | None = None,
) -> Cohort:
    """`unlisted` also takes scans that the table does not list.

    Files like those of `run` are preferred, and in its own dataset its `files` holds.
    """
    refuse(
        [
            unknown_name("refusal to allow named", word, ALLOWABLE)
            for word in settings.allow
            if word not in ALLOWABLE
        ],
        "Cannot use allow",
    )
    trained = run.record.settings.get("files") if run else None
    files = settings.files or (trained if run and str(root.resolve()) == run.record.dataset_dir else None)
    like = run.record.found.get("entities", ()) if run else ()
    cohort = modality.read(root, table, unlisted, files, like, run)
    cohort.allow = settings.allow
    if trained and not files and cohort.found["passed_over"]:
        cohort.notes.append(f"The run was trained with files {trained!r}. Set it here too, if it applies.")
    if settings.select:
        select(cohort, settings.select)
    assign_times(cohort)
    return cohort
