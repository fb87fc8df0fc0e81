"""The MNI152 template that nilearn ships, and the grid of prepared volumes."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec

from monai_neurotx.transforms._grids import resample

TEMPLATE_FILE = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
BRAIN_THRESHOLD = 0.2
# The template's brain with a margin of 4 to 8 mm, in RAS mm. It is symmetric about x = 0.
LOW_CORNER = np.array([-77.0, -112.0, -76.0])
HIGH_CORNER = np.array([77.0, 78.0, 90.0])


def template_grid(size: int = 64) -> np.ndarray:
    """The (4, 4) RAS affine of a `size`³ grid around the template's brain.

    Flipping axis 0 of a volume on this grid mirrors it about the midline.
    """
    spacing = (HIGH_CORNER - LOW_CORNER) / size
    return from_matvec(np.diag(spacing), LOW_CORNER + spacing / 2)


def load_template(size: int = 64) -> tuple[np.ndarray, np.ndarray]:
    """The skull-stripped T1w template (float32, 0 to 1) and its brain mask (bool) on `template_grid`."""
    template, mask = _on_grid(size)
    return template.copy(), mask.copy()


@cache
def _on_grid(size: int) -> tuple[np.ndarray, np.ndarray]:
    # The file of `nilearn.datasets.load_mni152_template`. Importing that takes as long as preparing a scan.
    image = nib.Nifti1Image.load(Path(find_spec("nilearn").origin).parent / TEMPLATE_FILE)  # type: ignore[union-attr,arg-type]
    voxels = np.ascontiguousarray(image.get_fdata(dtype=np.float32))
    voxels /= voxels.max()
    template, mask = (
        resample(volume, image.affine, (size,) * 3, template_grid(size))
        for volume in (voxels, voxels > BRAIN_THRESHOLD)
    )
    return template, mask > 0.5
