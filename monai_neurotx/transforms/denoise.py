"""Edge-preserving denoising."""

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from nibabel.affines import voxel_sizes

from monai_neurotx.transforms._grids import repack, unpack

TIME_STEP = 0.0625  # The largest that is stable in 3D, for a finest spacing of 1.


class Denoise(Transform):
    """Smooth noise and keep edges, by gradient anisotropic diffusion (Perona and Malik, 1990), as in ITK.

    Takes and returns a (1, X, Y, Z) `MetaTensor` on the same grid. Voxels that are exactly 0, as
    around a stripped brain, stay 0.

    Args:
        iterations: more smooth more.
        conductance: the contrast that counts as an edge, relative to the image's mean gradient.
    """

    def __init__(self, *, iterations: int = 2, conductance: float = 1.0) -> None:
        if iterations < 1 or conductance <= 0:
            raise ValueError(f"iterations and conductance must be positive, not {iterations}, {conductance}.")
        self.iterations = iterations
        self.conductance = conductance

    def __call__(self, img: torch.Tensor) -> MetaTensor:
        volume, affine = unpack(img)
        spacing = voxel_sizes(affine)
        scale = np.abs(volume).max() or np.float32(1)  # Squared gradients must fit in float32.
        smooth = volume / scale
        for _ in range(self.iterations):
            smooth += TIME_STEP * _inflow(smooth, (spacing / spacing.min()).tolist(), self.conductance)
        return repack(np.where(volume == 0, 0, smooth * scale), img)


def _inflow(volume: np.ndarray, spacing: list[float], conductance: float) -> np.ndarray:
    """What diffuses into each voxel. ITK's filter computes every face twice, and takes five times as long."""
    padded = np.pad(volume, 1, mode="edge")  # Nothing flows through the border.
    slopes = [slope[1:-1, 1:-1, 1:-1] for slope in np.gradient(padded, *spacing)]
    edge = 2 * conductance**2 * sum(float(np.square(slope).mean()) for slope in slopes)
    inflow = np.zeros_like(volume)
    for axis in range(3 if edge else 0):
        before, after = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        across = (volume[after] - volume[before]) / spacing[axis]
        along = sum(np.square(s[before] + s[after]) for s in slopes if s is not slopes[axis]) / 4
        flow = across * np.exp(-(np.square(across) + along) / edge)
        inflow[before] += flow
        inflow[after] -= flow
    return inflow
