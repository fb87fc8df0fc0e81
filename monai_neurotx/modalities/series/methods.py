"""What a methods paragraph says of how time series were prepared."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_neurotx.data.layouts.names import stem
from monai_neurotx.data.prepared import ATLAS
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.modalities.series.atlas_names import atlas_name, trained_atlas
from monai_neurotx.reporting.wording import listed
from monai_neurotx.runs.run import Run

_ATLASES = {"ho": "Harvard-Oxford", "ez": "Eickhoff-Zilles", "tt": "Talairach-Tournoux", "aal": "AAL"}
_CONFOUNDS = {
    "motion": "head motion",
    "high_pass": "slow drifts",
    "wm_csf": "the signals of white matter and fluid",
    "global_signal": "the global signal",
}


def spelt_out(atlas: str) -> str:
    """ABIDE's short names in full."""
    if re.fullmatch(r"cc[24]00", atlas, re.I):
        return f"{atlas.upper()} atlas (Craddock et al., 2012)"
    return f"{_ATLASES.get(atlas.casefold(), atlas)} atlas"


def _atlas_file(settings: Mapping[str, Any]) -> str:
    path = Path(settings.get("atlas") or "")
    return atlas_name(Path(path.name)) or (stem(path) if path.name not in ("", ATLAS) else "")


def methods(run: Run, scans: Sequence[Scan]) -> list[str]:
    record, lengths = run.record, sorted({scan.qc["time_points"] for scan in scans})
    span = f"{lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else lengths[0]
    name = trained_atlas(record.facts, record.found.get("entities", ())) or _atlas_file(record.settings)
    atlas = f" of the {spelt_out(name)}" if name else ""
    lines = [f"Each scan was a time series of {span} time points in {record.shape[0]} regions{atlas}."]
    images = [scan for scan in scans if "confounds" in scan.qc]  # which tables never have
    if images:
        lines.append(
            f"For {len(images)} scans, nilearn (Abraham et al., 2014) averaged the BOLD image by region."
        )
    cleaned = sum(bool(scan.qc["confounds"]) for scan in images)
    if cleaned:
        strategies = listed(_CONFOUNDS.get(name, name) for name in (record.preprocessing or {})["confounds"])
        lines.append(f"From {cleaned} of them, fMRIPrep's confounds were regressed out ({strategies}).")
    if not any(name.startswith("preprocessing") for name in record.edits):
        lines.append("Each region was standardised.")
    return lines
