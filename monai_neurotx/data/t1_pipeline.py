"""From a raw T1-weighted head to a network's input, and back to the raw grid."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import CropForeground, Orientation, generate_spatial_bounding_box
from nibabel.affines import from_matvec, voxel_sizes

from monai_neurotx.data.preparation import known_version
from monai_neurotx.data.t1_preview import write_preview
from monai_neurotx.data.t1_quality import check_field_of_view, write_measures
from monai_neurotx.io.volumes import read_volume, volume_files, write_volume
from monai_neurotx.transforms._grids import coarser_grid, repack, resample, unpack
from monai_neurotx.transforms.bias_field import N4BiasCorrection
from monai_neurotx.transforms.denoise import Denoise
from monai_neurotx.transforms.registration import RegisterToTemplate
from monai_neurotx.transforms.skull_strip import SkullStrip
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.errors import InputError

__all__ = ["T1Pipeline", "to_raw_grid"]

VERSION = 1  # Raise it with any change to what the pipeline computes: it is part of the cache key.
SIZES = range(16, 257)
BOX_MARGIN_MM = 8.0  # room for anti-aliasing
AIR_PERCENTILE = 5  # Air fills more of any head scan than this.
WHITE_MATTER_PERCENTILE = 85  # White matter is the brightest third of a T1w brain.

# A scan beyond one of these limits is flagged as doubtful.
LEAST_CORRELATION = 0.45
LEAST_DICE = 0.9
BRAIN_VOLUME_ML = (800, 2100)
MOST_STRETCH = 1.4
THICKEST_SLICE_MM = 4.0
MOST_NAN_SHARE = 0.001


@dataclass(frozen=True)
class T1Pipeline:
    """Skull stripping, denoising, N4, affine registration to MNI152 and intensity normalisation.

    Writes `image.nii.gz` (on `template_grid(size)`, background 0, white matter near 1), `mask.nii.gz`
    (the brain on the raw scan's grid), `preview.png`, and the raw scan's measures and slices.
    """

    size: int = 64
    denoise: bool = True
    bias_correction: bool = True
    version: int = VERSION

    def __post_init__(self) -> None:
        known_version(self.version, VERSION)
        if not isinstance(self.size, int) or self.size not in SIZES:
            raise InputError(
                f"size must be a whole number from {SIZES[0]} to {SIZES[-1]}, not {self.size!r}."
            )
        for name in ("denoise", "bias_correction"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")

    @property
    def output(self) -> str:
        return "image.nii.gz"

    def settings(self) -> dict[str, Any]:
        return {"version": self.version, **asdict(self)}

    def inputs(self, scan: Path) -> Sequence[Path]:
        return volume_files(scan)

    def run(self, scan: Path, folder: Path) -> dict[str, Any]:
        raw = read_volume(scan)
        check_field_of_view(scan, raw.shape[1:], raw.affine.numpy())
        # Stripping comes first: the later steps then see the same brain whatever surrounds it.
        mask = SkullStrip().mask(raw)
        brain = self.working_copy(raw, mask)
        if self.denoise:
            brain = Denoise()(brain)
        if self.bias_correction:
            brain = N4BiasCorrection()(brain)
        registered = RegisterToTemplate(size=self.size)(brain)
        image, grid = unpack(registered)
        image = image / np.percentile(image[load_template(self.size)[1]], WHITE_MATTER_PERCENTILE)

        write_volume(image, grid, folder / self.output)
        write_volume(mask > 0, raw.affine, folder / "mask.nii.gz")
        write_preview(image, folder / "preview.png")
        write_measures(raw, mask, registered.meta["to_template"].numpy(), folder)
        return _quality(image, mask, registered.meta["to_template"].numpy(), raw.meta["nan_voxels"])

    def working_copy(self, raw: MetaTensor, mask: MetaTensor) -> MetaTensor:
        """The brain alone, from 0 up, cropped, in RAS order, and little finer than the output."""
        inside, box, affine = _around(mask)
        volume, _ = unpack(raw)
        brain = (volume[box] - np.percentile(volume, AIR_PERCENTILE)).clip(min=0) * inside
        if not brain.any():
            raise InputError("No brain was found. Check that this is a T1-weighted head.")
        upright = Orientation("RAS", labels=None)(repack(brain / brain.max(), raw, affine))
        brain, affine = unpack(CropForeground(margin=2, allow_smaller=False)(upright))
        shape, grid = coarser_grid(brain.shape, affine, min(2.0, 128 / self.size))
        covered = resample(brain > 0, affine, shape, grid) > 0.1
        return repack(resample(brain, affine, shape, grid) * covered, raw, grid)


def to_raw_grid(volume: np.ndarray, to_template: np.ndarray, raw_scan: Path) -> tuple[np.ndarray, np.ndarray]:
    """Bring a (size, size, size) map on the template grid, such as saliency, back onto its raw scan.

    `to_template` is the matrix in that scan's QC figures. Returns the map, linearly interpolated in
    the raw scan's (X, Y, Z) shape, and the raw scan's affine.
    """
    if volume.shape != (len(volume),) * 3:
        raise ValueError(f"Expected a cube on the template grid, but got the shape {volume.shape}.")
    raw, affine = unpack(read_volume(raw_scan))
    return resample(volume, template_grid(len(volume)), raw.shape, np.asarray(to_template) @ affine), affine


def _around(mask: MetaTensor) -> tuple[np.ndarray, tuple[slice, ...], np.ndarray]:
    """The part of a mask around the brain, its place and its affine. A 1 mm scan is mostly not brain."""
    whole, affine = unpack(mask)
    margin = np.ceil(BOX_MARGIN_MM / voxel_sizes(affine)).astype(int).tolist()
    first, last = generate_spatial_bounding_box(whole[None], margin=margin, allow_smaller=True)
    box = tuple(map(slice, first, last))
    return whole[box], box, affine @ from_matvec(np.eye(3), first)


def _quality(image: np.ndarray, mask: MetaTensor, to_template: np.ndarray, nan_voxels: int) -> dict[str, Any]:
    template, template_mask = load_template(len(image))
    brain, _, affine = _around(mask)
    aligned = resample(brain, to_template @ affine, image.shape, template_grid(len(image))) > 0.5
    correlation = np.corrcoef(image[template_mask], template[template_mask])[0, 1]
    dice = 2 * (aligned & template_mask).sum() / (aligned.sum() + template_mask.sum())
    volume_ml = np.count_nonzero(brain) * abs(np.linalg.det(affine)) / 1000
    doubts = {
        "looks unlike the template": correlation < LEAST_CORRELATION,
        "outline differs from the template's": dice < LEAST_DICE,
        "unusual brain volume": not BRAIN_VOLUME_ML[0] <= volume_ml <= BRAIN_VOLUME_ML[1],
        "strongly stretched to fit the template": np.linalg.cond(to_template[:3, :3]) > MOST_STRETCH,
        "thick slices": voxel_sizes(affine).max() > THICKEST_SLICE_MM,
        "many NaN voxels": nan_voxels > MOST_NAN_SHARE * mask.numel(),
    }
    return {
        "template_correlation": round(float(correlation), 4),
        "template_dice": round(float(dice), 4),
        "brain_volume_ml": round(float(volume_ml), 1),
        "nan_voxels": nan_voxels,
        "flags": [reason for reason, holds in doubts.items() if holds],
        "to_template": to_template.tolist(),
    }
