"""Edge-preserving denoising."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from nibabel.affines import voxel_sizes

from monai_neurotx.transforms._grids import from_itk, repack, to_itk, unpack

__all__ = ["Denoise", "Denoised"]

TIME_STEP = 0.0625  # The largest that is stable in 3D, for a finest spacing of 1.


class Denoise(Transform):
    """Smooth noise and keep edges, with ITK's gradient anisotropic diffusion (Perona and Malik, 1990).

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
        import itk

        volume, affine = unpack(img)
        spacing = voxel_sizes(affine)
        scale = np.abs(volume).max() or np.float32(1)  # Squared gradients must fit in float32.
        smooth = itk.gradient_anisotropic_diffusion_image_filter(
            to_itk(volume / scale, spacing / spacing.min()),
            number_of_iterations=self.iterations,
            conductance_parameter=self.conductance,
            time_step=TIME_STEP,
        )
        return repack(np.where(volume == 0, 0, from_itk(smooth) * scale), img)


class Denoised(MapTransform):
    """Dictionary version of `Denoise`."""

    def __init__(
        self,
        keys: KeysCollection,
        *,
        iterations: int = 2,
        conductance: float = 1.0,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = Denoise(iterations=iterations, conductance=conductance)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}
