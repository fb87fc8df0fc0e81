"""The quality-control page of a preprocessed dataset."""

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from monai_neurotx.reporting.pages import write_page

STATUSES = ("failed", "doubtful", "ok")


def write_qc_page(rows: Sequence[Mapping[str, Any]], path: Path, notes: Sequence[str] = ()) -> None:
    """Write one self-contained HTML page that shows every scan, failed and doubtful ones first.

    Each row has `participant_id`, `source`, `status` ("failed", "doubtful" or "ok"), `reason` and
    `preview` (the path of a PNG or JPEG, or None). Any other key with a number becomes a column, by
    which the page can be sorted. `notes` are about the whole cohort.
    """
    unknown = {row["status"] for row in rows} - set(STATUSES)
    if unknown:
        raise ValueError(f"Expected a status among {STATUSES}, but got {sorted(unknown)}.")
    columns = dict.fromkeys(key for row in rows for key, value in row.items() if isinstance(value, Real))
    scans = sorted(rows, key=lambda row: STATUSES.index(row["status"]))
    write_page(path, "qc.html", scans=scans, columns=columns, statuses=STATUSES, notes=notes)
