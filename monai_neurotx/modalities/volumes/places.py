"""The places of a registered T1w brain: their tissue, and a picture of their z-scores."""

import base64
import io
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from nibabel.affines import apply_affine
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.io.volumes import read_volume, volume_grid
from monai_neurotx.modalities.series.regions import Regions, position, region_centres
from monai_neurotx.modalities.volumes.atlas import Atlas
from monai_neurotx.networks.blocks.contrast import StandardContrast
from monai_neurotx.runs.run import NORMS, Run
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.settings import Settings, convert

CUBE_MM = 20  # finer places agree less between rescans
FULL = 0.85  # the standard contrast of a voxel that is all tissue, half way from grey to white matter
SLICES_MM = range(-50, 71, CUBE_MM)  # one through each layer of cubes
LARGEST_Z = 6  # of the colour scale, which local.html shows
LESS, MORE = (0, 110, 255), (255, 60, 0)


@dataclass(frozen=True)
class Places:
    """`labels` is a volume on the template's grid, with 0 outside and 1 for the first of `names`."""

    labels: np.ndarray
    names: np.ndarray
    centres: np.ndarray

    @classmethod
    def create(cls, size: int, atlas: Path | None = None, table: Path | None = None) -> Self:
        """An atlas's regions or else cubes, of which those at the brain's edge join their neighbours."""
        grid = template_grid(size)
        brain = load_template(size)[1]
        points = apply_affine(grid, np.argwhere(brain))
        if atlas:
            image = load_atlas(atlas)[0]
            voxels = apply_affine(np.linalg.inv(image.affine), points)
            found = ndimage.map_coordinates(np.asarray(image.dataobj), voxels.T, order=0)
        else:
            cubes, counts = np.unique(points // CUBE_MM, axis=0, return_counts=True)
            whole = CUBE_MM**3 / np.linalg.det(grid)
            found = 1 + KDTree(CUBE_MM * (cubes[counts > 0.6 * whole] + 0.5)).query(points)[1]
        present = np.unique(found[found > 0])
        labels = np.zeros(brain.shape, np.uint16)
        labels[brain] = np.searchsorted(present, found, "right")
        centres = region_centres(labels, grid, range(1, len(present) + 1))
        names = [position(*centre) for centre in centres]
        if atlas:
            regions = Regions.of_atlas(atlas, table)
            if len(present) < regions.count / 2:
                raise InputError(
                    f"Most regions of {atlas} lie outside the brain. Give an atlas in MNI space."
                )
            names = [regions.title(regions.labels.index(label)) for label in present]
        return cls(labels, np.array(names), centres.round(1))

    @property
    def arrays(self) -> Arrays:
        return asdict(self)

    @cached_property
    def _contrast(self) -> StandardContrast:
        return StandardContrast(self.labels.shape)

    def measure(self, scan: Scan) -> np.ndarray:
        return self.tissue(_prepared(scan))

    def tissue(self, image: np.ndarray) -> np.ndarray:
        """The share of each place that is tissue and not fluid, in a prepared volume."""
        tissue = self._contrast(torch.from_numpy(image)[None, None]).clamp(max=FULL).numpy().ravel() / FULL
        return np.bincount(self.labels.ravel(), tissue)[1:] / np.bincount(self.labels.ravel())[1:]

    def spread_out(self, values: np.ndarray) -> np.ndarray:
        """A volume in which each place has its value."""
        return np.insert(values, 0, 0)[self.labels]

    def draw(self, scan: Scan, z_scores: np.ndarray, marks: np.ndarray) -> str:
        """A JPEG in base 64 of axial slices, with the left on the left and the marked places outlined."""
        grid = template_grid(len(self.labels))
        cuts = np.round((np.array(SLICES_MM) - grid[2, 3]) / grid[2, 2]).astype(int)
        size = (128 * len(cuts), 158)  # the grid's proportions

        def row(volume: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
            slices = np.hstack(np.rot90(volume[..., cuts]).transpose(2, 0, 1)).astype(np.float32)
            return np.asarray(Image.fromarray(slices).resize(size, resampling))

        grey = row(_prepared(scan), Image.Resampling.BICUBIC).clip(0, 1.2)[..., None] * 190
        z = row(self.spread_out(z_scores), Image.Resampling.NEAREST)[..., None]
        marked = row(self.spread_out(marks), Image.Resampling.NEAREST) != 0
        opacity = 0.75 * np.abs(z / LARGEST_Z).clip(max=1) ** 2
        pixels = grey * (1 - opacity) + opacity * np.where(z < 0, LESS, MORE)
        pixels[ndimage.binary_dilation(marked, iterations=2) & ~marked] = (255, 235, 0)
        stream = io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(stream, "jpeg", quality=80)
        return base64.b64encode(stream.getvalue()).decode()


def _prepared(scan: Scan) -> np.ndarray:
    """From its file, since a config may edit the `preprocessing` that the network gets."""
    return read_volume(scan.image or scan.source).numpy()[0]


def places_of(run: Run, scan: Scan) -> Places | None:
    """The run's, or new ones if it keeps none. Only a T1w brain on the template's grid has any."""
    shape, affine = volume_grid(scan.image or scan.source)
    is_t1w = "aligned" not in (run.record.preprocessing or {})
    if not (is_t1w and len(set(shape)) == 1 and np.allclose(affine, template_grid(shape[0]), atol=0.01)):
        return None
    stored = run.arrays(NORMS)
    if stored:
        return Places(stored["labels"], stored["names"], stored["centres"])
    paths = (convert(name, run.record.settings.get(name)) for name in ("atlas", "atlas_labels"))
    return Places.create(shape[0], *paths)


def check_atlas(settings: Settings) -> None:
    """Refuse, before any long work, an atlas that could not give a training its places."""
    if Atlas.read(settings.atlas, settings.atlas_labels):
        if settings.preprocess == "none":
            raise InputError("An atlas needs registered brains. Leave atlas or preprocess unset.")
        Places.create(settings.img_size, settings.atlas, settings.atlas_labels)
