"""Flagging T1w scans by their measures, in view of the rest of the cohort."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.t1_quality import MEASURES, write_measures
from monai_neurotx.io.volumes import read_volume
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import read_json
from monai_neurotx.utils.progress import progress

CUT = "part of the brain is cut off at the "
OUTLIERS = {"cjv": "much noisier than the others", "efc": "much more ghosting or blur than the others"}
FEWEST_OTHERS = 10
FARTHEST = 5  # robust standard deviations above the median
LEAST_EXCESS = 1.15  # times the median, so that a very even cohort flags nobody


def add_measures(scans: Sequence[Scan]) -> None:
    """Give cached scans their measures. An entry of an earlier release lacks them, and gains them now."""
    files = [(scan, scan.image.with_name(MEASURES)) for scan in scans if scan.image]
    for scan, path in progress(
        [(scan, path) for scan, path in files if not path.is_file()], "Measuring", "scan"
    ):
        with suppress(InputError):  # A cache that cannot be written still serves its images.
            raw, mask = read_volume(scan.source), read_volume(path.with_name("mask.nii.gz"))
            write_measures(raw, mask, np.array(scan.qc["to_template"]), path.parent)
    for scan, path in files:
        with suppress(InputError):
            measures = read_json(path)
            scan.qc = scan.qc | measures | {"flags": [*scan.qc["flags"], *measures["flags"]]}


def review(cohort: Cohort) -> None:
    """Flag cuts and noise. A cut that most scans share gets one warning for the cohort instead."""
    scans = [scan for scan in cohort.scans if "cut_at" in scan.qc]
    flags: dict[int, list[str]] = defaultdict(list)
    for side in sorted({side for scan in scans for side in scan.qc["cut_at"]}):
        areas = np.array([scan.qc["cut_at"].get(side, 0) for scan in scans])
        usual = np.median(areas) if len(scans) >= FEWEST_OTHERS else 0
        if usual:
            cohort.warn(
                f"In {np.count_nonzero(areas)} of {len(scans)} scans, {CUT}{side}. "
                "A model that learnt from whole brains may be biased on them."
            )
        for index in np.flatnonzero(areas > 1.5 * usual):
            flags[id(scans[index])].append(CUT + side)
    sites = defaultdict(list)
    for scan in scans:
        sites[scan.site].append(scan)
    for own in sites.values():
        for measure, flag in OUTLIERS.items():
            for scan in _outliers([scan for scan in own if measure in scan.qc], measure):
                flags[id(scan)].append(flag)
    for scan in scans:  # A prepared dataset holds the flags that its own cohort gave.
        kept = [flag for flag in scan.qc["flags"] if not flag.startswith((CUT, *OUTLIERS.values()))]
        scan.qc = scan.qc | {"flags": kept + flags[id(scan)]}


def _outliers(scans: Sequence[Scan], measure: str) -> list[Scan]:
    if len(scans) < FEWEST_OTHERS:
        return []
    values = np.array([scan.qc[measure] for scan in scans])
    middle = np.median(values)
    limit = max(middle + FARTHEST * 1.4826 * np.median(np.abs(values - middle)), LEAST_EXCESS * middle)
    return [scan for scan, value in zip(scans, values, strict=True) if value > limit]
