"""Reading the cohort that a job's settings name, and that which an early run learnt from."""

from collections import defaultdict
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from monai_neurotx.data.checks.findings import ALLOWABLE
from monai_neurotx.data.phenotypes.selection import select
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.sketches import is_sketch, same_scans
from monai_neurotx.data.study.times import assign_times
from monai_neurotx.modalities import Modality, modality_of
from monai_neurotx.modalities.scans import Discovery
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import InputError, refuse, unknown_name
from monai_neurotx.utils.settings import Settings

MOST_BYTES = 2**31  # of a run's scans that are read again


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


def _lacks_sketches(run: Run) -> bool:
    """An exported run has no rows at all, and an unfinished one may have no table yet."""
    rows = run.rows if run.finished else []
    return bool(rows) and not any(map(is_sketch, rows[0]["digests"].split()))


def _originals(run: Run, settings: Settings, first: set[str]) -> Cohort | None:
    """The run's scans, if they are still where they were. Those of the ids in `first` have priority."""
    modality = modality_of(run)
    table = run.record.settings["participants"]
    table = Path(table) if table and Path(table).is_file() else None
    plain = Settings(bundle=run.bundle, job=settings.job, cache_dir=settings.cache_dir)
    try:
        cohort = open_cohort(plain, modality, Path(str(run.record.dataset_dir)), table)
        scans = sorted(cohort.scans, key=lambda scan: scan.key not in first)
        sizes = accumulate(scan.source.stat().st_size for scan in scans)
        cohort.scans = [scan for scan, size in zip(scans, sizes, strict=True) if size <= MOST_BYTES]
        modality.read_through(cohort, settings.cache)
    except (InputError, OSError):
        return None
    return cohort


def recall(run: Run, cohort: Cohort, modality: Modality, settings: Settings) -> None:
    """A run of version 0.1 stored no sketches. Give each scan the digests of the run's own file of it."""
    sketched = [scan for scan in cohort.scans if any(map(is_sketch, scan.digests))]
    if not sketched or not _lacks_sketches(run) or str(cohort.root.resolve()) == run.record.dataset_dir:
        return
    originals = _originals(run, settings, {scan.key for scan in sketched})
    if not originals:
        return
    # The originals are read without slow preparation, so these must be seen in the same way.
    as_read = [Scan(scan.participant, scan.source) for scan in sketched]
    modality.read_through(replace(cohort, scans=as_read), settings.cache)
    exact = defaultdict[str, list[str]](list)
    for scan in originals.scans:
        for sketch in filter(is_sketch, scan.digests):
            exact[sketch] += [digest for digest in scan.digests if not is_sketch(digest)]
    both = [(*scan.digests, *read.digests) for scan, read in zip(sketched, as_read, strict=True)]
    alike = same_scans([digest for digests in both for digest in digests], list(exact))
    for scan, digests in zip(sketched, both, strict=True):
        found = {digest for mark in digests for sketch in alike.get(mark, []) for digest in exact[sketch]}
        scan.digests += tuple(sorted(found - set(scan.digests)))
