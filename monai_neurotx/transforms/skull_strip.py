"""Brain extraction from T1-weighted heads."""

import copy
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from monai.transforms import Transform
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform

from monai_neurotx.transforms._grids import repack, unpack
from monai_neurotx.transforms._linknet import LinkNet
from monai_neurotx.utils.errors import InputError

# As deepbet's networks were trained.
COARSE_SIZE = 128
BOX_MARGIN = 0.1
WINDOW = (0.005, 0.995)
INPUT_MEAN = 0.449
INPUT_DEVIATION = 0.226


class SkullStrip(Transform):
    """Set everything but the brain to 0, with deepbet's networks (Fisch et al., 2024), on the CPU.

    Takes and returns a (1, X, Y, Z) `MetaTensor` on the same grid, in any orientation and intensity
    range. A brain that is already stripped may be given. Threads may share one instance.

    Args:
        threshold: the probability above which a voxel is brain.
        size: the cube that the brain's bounding box is stretched to for the network. deepbet's own is
            256; 192 gives nearly the same mask in under half the time, and less gives worse masks.
    """

    def __init__(self, *, threshold: float = 0.5, size: int = 192) -> None:
        if size < 32 or size % 32:
            raise ValueError(f"size must be a positive multiple of 32, not {size}.")
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, not {threshold}.")
        self.threshold = threshold
        self.size = size

    def __call__(self, img: torch.Tensor) -> MetaTensor:
        return apply_mask(img, self.mask(img))

    def mask(self, img: torch.Tensor) -> MetaTensor:
        """The brain mask, 0 or 1, on the grid of `img`."""
        volume, affine = unpack(img)
        scale = max(volume.max(), -volume.min()) or np.float32(1)  # The statistics must fit in float32.
        stored = io_orientation(affine)
        try:
            mask = self._find(np.divide(apply_orientation(volume, stored), scale, order="C"))
        except (AssertionError, ValueError) as error:  # deepbet's ways of finding nothing
            raise InputError("No brain was found. Check that this is a T1-weighted head.") from error
        return repack(apply_orientation(mask, ornt_transform(axcodes2ornt("RAS"), stored)), img)

    def _find(self, head: np.ndarray) -> np.ndarray:
        """deepbet's two steps on a head in RAS order: a box around the brain, then the brain in that box."""
        from deepbet.utils import keep_largest_connected_component

        shared, coarse, fine = _deepbet()
        extractor = copy.copy(shared)  # It keeps a scan's box until `postprocess`.
        small = _stretch(torch.from_numpy(head), (COARSE_SIZE,) * 3)
        low, high = np.quantile(small.numpy(), WINDOW).tolist()
        rough = keep_largest_connected_component(coarse(_standardise(small, low, high), 0.5).numpy())
        box = extractor.get_bbox_with_margin(torch.from_numpy(rough).float(), head.shape, BOX_MARGIN)
        brain = fine(
            _standardise(_stretch(torch.from_numpy(head[box]), (self.size,) * 3), low, high), self.threshold
        )
        mask = np.zeros(head.shape, bool)
        extractor.bbox = box
        mask[box] = _stretch(brain.byte(), mask[box].shape).numpy()
        return extractor.postprocess(mask)


def apply_mask(img: torch.Tensor, mask: MetaTensor) -> MetaTensor:
    return repack(unpack(img)[0] * unpack(mask)[0], img)


def _stretch(volume: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return F.interpolate(volume[None, None], shape, mode="nearest-exact")[0, 0]


def _standardise(volume: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """In place: a copy of the fine cube costs more than the arithmetic."""
    volume.sub_(low).div_(high - low).clamp_(0, 1)
    volume.sub_(volume.mean())
    deviation = torch.stack([one.square().mean() for one in volume]).mean().sqrt()
    return volume.mul_(INPUT_DEVIATION / deviation).add_(INPUT_MEAN)


@cache
def _deepbet() -> tuple[Any, LinkNet, LinkNet]:
    """Its extractor, and its coarse and fine networks."""
    from deepbet.bet import BrainExtraction

    extractor = BrainExtraction(no_gpu=True)
    return extractor, LinkNet(extractor.bbox_model.state_dict()), LinkNet(extractor.model.state_dict())
