"""The MNI152 template that nilearn ships, and the grid of prepared volumes."""

from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from monai_neurotx.transforms._grids import resample

SHIPPED = Path(__file__).with_name("mni152")  # the usual size, which takes half a second to make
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
    if size == 64:
        with np.load(SHIPPED / "size_64.npz") as arrays:
            return arrays["template"], arrays["mask"]
    from nilearn.datasets import load_mni152_brain_mask, load_mni152_template

    template, mask = (
        resample(np.asarray(image.dataobj), image.affine, (size,) * 3, template_grid(size))
        for image in (load_mni152_template(resolution=1), load_mni152_brain_mask(resolution=1))
    )
    return template, mask > 0.5
