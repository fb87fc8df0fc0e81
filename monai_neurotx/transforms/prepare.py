"""From a raw T1-weighted head to a network's input."""

import os
from pathlib import Path

import numpy as np
import torch
from monai.config import PathLike
from monai.data import MetaTensor
from monai.transforms import Transform
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from monai_neurotx.io.volumes import check_orientation, read_volume, volume_grid
from monai_neurotx.transforms._grids import bounding_box, coarser_grid, repack, resample, unpack
from monai_neurotx.transforms.bias_field import N4BiasCorrection
from monai_neurotx.transforms.denoise import Denoise
from monai_neurotx.transforms.registration import RegisterToTemplate
from monai_neurotx.transforms.skull_strip import SkullStrip
from monai_neurotx.transforms.template import load_template
from monai_neurotx.utils.errors import InputError

SIZES = range(16, 257)
FIELD_OF_VIEW_MM = (50, 1000)  # its longest side; no head fits a scan outside this
MARGIN = 2  # voxels around the brain, as room for anti-aliasing
AIR_PERCENTILE = 5  # Air fills more of any head scan than this.
WHITE_MATTER_PERCENTILE = 85  # White matter is the brightest third of a T1w brain.


class PrepareT1w(Transform):
    """Prepare a raw T1w head, or a stripped brain, exactly as the jobs do.

    It strips the skull, denoises, corrects the bias field, registers to MNI152 and scales white matter to
    about 1. Takes a path, or a `MetaTensor` of shape (X, Y, Z) or (1, X, Y, Z). Returns (1, size, size, size)
    with a background of 0. Its `meta["to_template"]` leads from the head's RAS world to the template's.

    Args:
        size: the output's voxels along each axis.
        denoise, bias_correction: whether to take those steps.
    """

    def __init__(self, *, size: int = 64, denoise: bool = True, bias_correction: bool = True) -> None:
        if not isinstance(size, int) or size not in SIZES:
            raise InputError(f"size must be a whole number from {SIZES[0]} to {SIZES[-1]}, not {size!r}.")
        for name, value in (("denoise", denoise), ("bias_correction", bias_correction)):
            if not isinstance(value, bool):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        self.size = size
        self.denoise = denoise
        self.bias_correction = bias_correction

    def __call__(self, img: PathLike | torch.Tensor) -> MetaTensor:
        return self.with_mask(read_head(img))[0]

    def with_mask(self, head: MetaTensor) -> tuple[MetaTensor, MetaTensor]:
        """The prepared image, and the brain's mask on the grid of `head`."""
        # Stripping comes first: the later steps then see the same brain whatever surrounds it.
        mask = SkullStrip().mask(head)
        registered = RegisterToTemplate(size=self.size)(self.clean_brain(head, mask))
        image, _ = unpack(registered)
        white = np.percentile(image[load_template(self.size)[1]], WHITE_MATTER_PERCENTILE)
        return repack(image / white, registered), mask

    def clean_brain(self, head: MetaTensor, mask: MetaTensor) -> MetaTensor:
        """The brain alone, denoised and even, cropped, in RAS order, and little finer than the output."""
        volume, affine = unpack(head)
        inside = mask.numpy()[0]
        box, affine = bounding_box(inside, affine)
        brain = (volume[box] - np.percentile(volume, AIR_PERCENTILE)).clip(min=0) * inside[box]
        if not brain.any():
            raise InputError("No brain was found. Check that this is a T1-weighted head.")
        box, affine = bounding_box(brain, affine)
        brain = np.pad(brain[box] / brain.max(), MARGIN)
        axes = io_orientation(affine)
        affine = affine @ from_matvec(np.eye(3), [-MARGIN] * 3) @ inv_ornt_aff(axes, brain.shape)
        brain = np.ascontiguousarray(apply_orientation(brain, axes))

        shape, grid = coarser_grid(brain.shape, affine, min(2.0, 128 / self.size))
        covered = resample(brain > 0, affine, shape, grid) > 0.1
        image = repack(resample(brain, affine, shape, grid) * covered, head, grid)
        if self.denoise:
            image = Denoise()(image)
        return N4BiasCorrection()(image) if self.bias_correction else image


def read_head(img: PathLike | torch.Tensor) -> MetaTensor:
    """As (1, X, Y, Z), unless its header cannot be that of a head."""
    if isinstance(img, str | os.PathLike):
        check_head(Path(img))
        return read_volume(Path(img))
    if not isinstance(img, MetaTensor):
        raise TypeError(f"Expected a path, or a MetaTensor with its affine, but got {type(img).__name__}.")
    check_field_of_view(img.meta.get("filename_or_obj", "The image"), img.shape[-3:], img.affine.numpy())
    return MetaTensor(img.as_tensor()[None], meta=img.meta) if img.ndim == 3 else img


def check_head(path: Path) -> None:
    """Refuse a file whose header does not give a head's size and orientation."""
    check_field_of_view(path, *volume_grid(path))
    check_orientation(path)


def check_field_of_view(path: PathLike, shape: tuple[int, ...], affine: np.ndarray) -> None:
    """Refuse a header in metres, centimetres or microns."""
    longest = (voxel_sizes(affine) * shape).max()
    if not FIELD_OF_VIEW_MM[0] <= longest <= FIELD_OF_VIEW_MM[1]:
        sizes = " × ".join(f"{size:.3g}" for size in voxel_sizes(affine))
        raise InputError(
            f"{path} gives its voxel sizes as {sizes} mm, which makes the scan {longest:.3g} mm "
            "long. That cannot be a head. Correct the header's voxel sizes or their unit."
        )
