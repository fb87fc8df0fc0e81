"""What a methods paragraph says of how volumes were prepared."""

from collections.abc import Sequence

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.runs.run import Run


def methods(run: Run, scans: Sequence[Scan]) -> list[str]:
    record, size = run.record, " × ".join(map(str, run.record.shape))
    steps = record.preprocessing
    if steps and any("to_template" in scan.qc for scan in scans):
        done = ["skull-stripped with deepbet (Fisch et al., 2024)"]
        done += ["denoised"] if steps["denoise"] else []
        done += (
            ["corrected for the bias field with N4 (Tustison et al., 2010)"]
            if steps["bias_correction"]
            else []
        )
        preparation = (
            f"The T1-weighted scans were {', '.join(done)}, registered affinely to the MNI152 template with "
            f"elastix (Klein et al., 2010) at {size} voxels, and scaled to the intensity of white matter."
        )
    else:
        preparation = f"The volumes, of {size} voxels, were used as they were given."
    return [preparation]
