"""Keeping a profile of a run's scans, and holding other scans against it."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import evenly
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.evaluation.shift import group_shift, is_unusual
from monai_neurotx.modalities import modality_of
from monai_neurotx.runs.inputs import rows_with, scanned_inputs
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.progress import progress
from monai_neurotx.views.subjects import Subjects

MOST_PARTICIPANTS = 300


def _sample(scans: Sequence[Scan]) -> list[Scan]:
    """One scan of each participant, since sessions are alike, and no more than memory needs to hold."""
    return evenly(list({scan.key: scan for scan in scans}.values()), MOST_PARTICIPANTS)


def fingerprints(run: Run, subjects: Subjects) -> np.ndarray:
    """Of a sample. They are written straight into one array, since a large atlas has a long fingerprint."""
    sample = _sample(subjects.scans)
    found = map(modality_of(run).fingerprint, map(subjects.image, sample))
    first = next(found)
    return np.fromiter(chain([first], found), (first.dtype, first.shape), len(sample))


def notice(run: Run, scores: Scores, subjects: Subjects) -> dict[str, Any]:
    """Mark each row that has an unusual scan, and return the `shift` of the input that has moved most.

    Without a profile, neither is known.
    """
    shifts = []
    for name, part, scanned in scanned_inputs(run, subjects):
        profile, fingerprint = part.profile, modality_of(part).fingerprint
        if not profile:
            continue
        scans = progress(scanned.scans, "Comparing with the training scans", "scan")
        for row, scan in zip(rows_with(name, scores.rows), scans, strict=True):
            row["unusual"] = row.get("unusual") or is_unusual(fingerprint(scanned.image(scan)), profile)
        shift = group_shift(fingerprints(part, scanned), profile)
        shifts.append(shift | {"input": name} if shift and name else shift)
    for row in scores.rows if shifts else ():
        row.setdefault("unusual", False)
    largest = max(filter(None, shifts), key=lambda shift: (shift["detected"], shift["size"]), default=None)
    return {"shift": largest} if shifts else {}
