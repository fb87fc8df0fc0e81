"""The pictures of a brain that the QC page and the reports show."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from PIL import Image
from scipy import ndimage

from monai_neurotx.transforms.template import HIGH_CORNER, LOW_CORNER, load_template, template_grid
from monai_neurotx.utils.files import atomic

# Off the midline, where the sagittal view would show little but the fissure.
CUT_MM = (-8.0, -18.0, 12.0)
PANEL = 140  # pixels
WHITE = 1.2
SLICES = "slices.jpg"
# By axis, in the template's mm. They fill two rows of six.
SLICES_MM = ((-40, -8, 25), (-62, -18, 28), (-40, -16, 4, 24, 44, 62))
SLICE_PANEL = 160
SLICE_PIXEL_MM = 1.25


def write_preview(image: np.ndarray, path: Path, mask: np.ndarray | None = None) -> None:
    """Draw three views of a prepared volume under the outline of `mask`, or else of the template."""
    grid = template_grid(len(image))
    mask = load_template(len(image))[1] if mask is None else mask
    cuts = np.round(apply_affine(np.linalg.inv(grid), CUT_MM)).astype(int)
    picture = Image.new("RGB", (3 * PANEL, PANEL))
    for axis, cut in enumerate(cuts):
        extent = np.delete(voxel_sizes(grid), axis)
        width, height = np.round(PANEL * extent / extent.max()).astype(int).tolist()
        view = _enlarged(image.take(cut, axis) / WHITE, width, height).convert("RGB")
        inside = np.asarray(_enlarged(mask.take(cut, axis), width, height)) > 127
        view.paste("orange", mask=Image.fromarray(inside & ~ndimage.binary_erosion(inside)))
        picture.paste(view, (axis * PANEL + (PANEL - width) // 2, (PANEL - height) // 2))
    picture.save(path)


def write_slices(head: np.ndarray, mask: np.ndarray, to_template: np.ndarray, path: Path) -> None:
    """Draw twelve slices of the raw voxels within `mask`, in which noise and ringing still show.

    `to_template` leads from the head's voxels to the template's mm.
    """
    steps = (np.arange(SLICE_PANEL) - (SLICE_PANEL - 1) / 2) * SLICE_PIXEL_MM
    planes = []
    for axis, cuts in enumerate(SLICES_MM):
        across, up = np.delete((LOW_CORNER + HIGH_CORNER) / 2, axis)
        plane = np.stack(np.meshgrid(across + steps, up - steps), -1)
        planes += [np.insert(plane, axis, cut, -1) for cut in cuts]
    places = np.vstack([np.hstack(planes[:6]), np.hstack(planes[6:])])

    def sampled(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
        voxels = np.moveaxis(apply_affine(np.linalg.inv(affine), places), -1, 0)
        return ndimage.map_coordinates(volume, voxels, np.float32, order=1)

    values = sampled(head, to_template)
    brain = sampled(mask, to_template) > 0.5
    air = np.percentile(head[::4, ::4, ::4], 5)
    white = np.percentile(values[brain], 85) - air if brain.any() else 0
    grey = np.where(brain, (values - air) / (WHITE * white or 1), 0).clip(0, 1)
    picture = Image.fromarray(np.round(255 * grey).astype(np.uint8)).convert("RGB")
    inside = sampled(load_template()[1].astype(np.float32), template_grid()) > 0.5
    picture.paste("orange", mask=Image.fromarray(inside & ~ndimage.binary_erosion(inside)))
    with atomic(path) as partial:
        picture.save(partial, quality=80)


def _enlarged(view: np.ndarray, width: int, height: int) -> Image.Image:
    """An (across, up) array of 0 to 1 as a grey picture."""
    grey = np.round(255 * np.rot90(view).astype(np.float32).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR)
