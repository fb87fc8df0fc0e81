"""Correction of the smooth intensity drift that MRI coils leave.

It has the constants and results of ITK's N4. ITK fits its spline to scattered points, one at a time. On a
grid the same fit separates into a product along each axis, which is over ten times as fast.
"""

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from nibabel.affines import voxel_sizes
from scipy import fft, ndimage
from scipy.interpolate import BSpline

from monai_neurotx.transforms._grids import repack, unpack

BINS = 200
PADDED_BINS = 512
BLUR_FWHM = 0.15  # how much the field is taken to have blurred the histogram of logarithms
WIENER_NOISE = 0.01
CONVERGED = 0.001  # the coefficient of variation of an update


class N4BiasCorrection(Transform):
    """Divide by a bias field that N4 estimates (Tustison et al., 2010).

    Takes and returns a (1, X, Y, Z) `MetaTensor` on the same grid, with the same overall brightness.
    The field is fitted to the positive voxels of `mask`, by default to those brighter than the mean.

    Args:
        spacing: the distance in mm between the voxels that the field is fitted to.
        levels: the number of fits. Each has twice the spline resolution of the one before.
        iterations: the most iterations of each fit.
    """

    def __init__(self, *, spacing: float = 8.0, levels: int = 3, iterations: int = 20) -> None:
        if spacing <= 0 or levels < 1 or iterations < 1:
            raise ValueError(
                f"spacing, levels and iterations must be positive, not {spacing}, {levels}, {iterations}."
            )
        self.spacing = spacing
        self.levels = levels
        self.iterations = iterations

    def __call__(self, img: torch.Tensor, mask: torch.Tensor | None = None) -> MetaTensor:
        volume, affine = unpack(img)
        if mask is not None and mask.shape != img.shape:
            raise ValueError(f"Expected a mask of shape {tuple(img.shape)}, but got {tuple(mask.shape)}.")
        tissue = volume > volume.mean(dtype=np.float64) if mask is None else mask[0].cpu().numpy() > 0
        tissue &= volume > 0  # N4 works on logarithms.

        # Every few voxels, not their average: averaging would blur the histogram that N4 sharpens.
        step = np.maximum(np.round(self.spacing / voxel_sizes(affine)), 1).astype(int)
        sparse = tuple(slice(None, None, n) for n in step)
        fitted = tissue[sparse]
        if not fitted.any() or np.ptp(volume[sparse][fitted]) == 0:
            raise ValueError("The volume has no positive, varying tissue to estimate a bias field from.")
        log_field = log_bias_field(volume[sparse], fitted, self.levels, self.iterations)
        log_field = (log_field - log_field[fitted].mean()).astype(np.float32)
        log_field = ndimage.affine_transform(
            log_field, np.diag(1 / step), output_shape=volume.shape, order=1, mode="nearest"
        )
        return repack(volume / np.exp(log_field), img)


def log_bias_field(volume: np.ndarray, mask: np.ndarray, levels: int, iterations: int) -> np.ndarray:
    """The logarithm of the field on the whole grid, from the voxels of `mask`, which are positive."""
    logs = np.log(volume[mask], dtype=np.float64)
    field = np.zeros(volume.shape)
    residual = np.zeros(volume.shape)
    for level in range(levels):
        # The multilevel approximation of Lee, Wolberg and Shin (1997).
        bases = [_basis(length, spans=2**level) for length in volume.shape]
        weights = _along_axes(mask, [basis.T**2 for basis in bases])
        shares = [basis.T**3 / (basis**2).sum(axis=1) for basis in bases]
        for _ in range(iterations):
            corrected = logs - field[mask]
            residual[mask] = corrected - _sharpened(corrected)
            update = _along_axes(_ratio(_along_axes(residual, shares), weights), bases)
            field += update
            change = np.exp(-update[mask])
            if change.std(ddof=1) <= CONVERGED * change.mean():
                break
    return field


def _basis(length: int, spans: int) -> np.ndarray:
    """(length, spans + 3): each uniform cubic B-spline at each voxel of an axis."""
    return BSpline.design_matrix(np.linspace(0, spans, length), np.arange(-3.0, spans + 4), 3).toarray()


def _along_axes(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    for matrix in matrices:
        volume = np.tensordot(volume, matrix, (0, 1))
    return volume


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom != 0)


def _sharpened(values: np.ndarray) -> np.ndarray:
    """What each value is expected to have been before their histogram was blurred."""
    width = np.ptp(values) / (BINS - 1)
    margin = (PADDED_BINS - BINS) // 2
    bins = np.arange(PADDED_BINS)
    centres = values.min() + (bins - margin) * width
    upper, lower = np.modf((values - values.min()) / width + margin)
    histogram = sum(
        np.bincount(lower.astype(int) + side, share, PADDED_BINS)
        for side, share in enumerate((1 - upper, upper))
    )
    fwhm = BLUR_FWHM / width
    gaussian = 0.5 ** (2 * np.minimum(bins, PADDED_BINS - bins) / fwhm) ** 2
    blur = fft.rfft(gaussian * 2 * np.sqrt(np.log(2) / np.pi) / fwhm).real
    sharp = fft.irfft(fft.rfft(histogram) * blur / (blur**2 + WIENER_NOISE)).clip(min=0)
    total, count = fft.irfft(fft.rfft([centres * sharp, sharp]) * blur)
    return np.interp(values, centres, _ratio(total, count))
