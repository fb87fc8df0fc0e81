"""Brain extraction from T1-weighted heads."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_neurotx.transforms._grids import repack, unpack
from monai_neurotx.utils.errors import InputError

__all__ = ["SkullStrip", "SkullStripd"]


class SkullStrip(Transform):
    """Set everything but the brain to 0, with deepbet's networks (Fisch et al., 2024), on the CPU.

    Takes and returns a (1, X, Y, Z) `MetaTensor` on the same grid, in any orientation and intensity
    range. A brain that is already stripped may be given.

    Args:
        threshold: the probability above which a voxel is brain.
    """

    def __init__(self, *, threshold: float = 0.5) -> None:
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, not {threshold}.")
        self.threshold = threshold

    def __call__(self, img: torch.Tensor) -> MetaTensor:
        return _keep(img, self.mask(img))

    def mask(self, img: torch.Tensor) -> MetaTensor:
        """The brain mask, 0 or 1, on the grid of `img`."""
        volume, affine = unpack(img)
        scale = np.abs(volume).max() or np.float32(1)  # deepbet's statistics must fit in float32.
        try:
            _, mask, _ = _extractor().run(nib.Nifti1Image(volume / scale, affine), threshold=self.threshold)
        except (AssertionError, ValueError) as error:  # deepbet's ways of finding nothing
            raise InputError("No brain was found. Check that this is a T1-weighted head.") from error
        return repack(np.asarray(mask.dataobj) > 0, img)


class SkullStripd(MapTransform):
    """Dictionary version of `SkullStrip`. With `mask_postfix="mask"`, it also adds `<key>_mask`."""

    def __init__(
        self,
        keys: KeysCollection,
        *,
        mask_postfix: str | None = None,
        threshold: float = 0.5,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mask_postfix = mask_postfix
        self.transform = SkullStrip(threshold=threshold)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            mask = self.transform.mask(data[key])
            result[key] = _keep(data[key], mask)
            if self.mask_postfix is not None:
                result[f"{key}_{self.mask_postfix}"] = mask
        return result


def _keep(img: torch.Tensor, mask: MetaTensor) -> MetaTensor:
    return repack(unpack(img)[0] * unpack(mask)[0], img)


@cache
def _extractor() -> Any:
    from deepbet.bet import BrainExtraction

    return BrainExtraction(no_gpu=True)
