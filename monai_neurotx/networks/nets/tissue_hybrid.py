"""The linear path of the volume networks: maps of tissue."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from monai.utils import ensure_tuple_rep
from torch import Tensor

from monai_neurotx.networks.blocks.geometry import Size, VolumeInput, with_mirror
from monai_neurotx.networks.blocks.scaling import mean_and_variance, soft_scale
from monai_neurotx.networks.nets.hybrid import Hybrid

CELLS = 16  # along the shortest side
TISSUES = (0.5, 0.95, 1.35)  # fluid, grey and white matter in a T1w scan, beside the brain's mean


def _surroundings(x: Tensor, cell: int) -> Tensor:
    """The brightness of about a third of the volume's width around each cell."""
    cells = F.avg_pool3d(x.abs(), cell)
    for _ in range(2):
        cells = F.avg_pool3d(F.pad(cells, [2] * 6), 5, 1)
    return cells


def tissue_maps(x: Tensor, reference: Tensor, tissues: Tensor, cell: int) -> Tensor:
    """How much of each cell looks like each of `tissues`, and its brightness, shaded like `reference`."""
    level = reference.square().sum() / reference.abs().sum().add(1e-12) + 1e-6
    gain = (_surroundings(x, cell) + 0.01 * level) / (_surroundings(reference, cell) + 0.01 * level)
    even = (x / F.interpolate(gain * level, x.shape[2:], mode="trilinear"))[:, None]
    maps = torch.cat([torch.exp(-((even - tissues.view(1, -1, 1, 1, 1, 1)) / 0.22).square()), even / 2], 1)
    return F.avg_pool3d(maps.flatten(1, 2), cell)


class TissueHybrid(Hybrid):
    """A `Hybrid` on volumes, whose linear features are tissue maps measured against the training mean."""

    mean: Tensor
    spread: Tensor
    tissues: Tensor

    def __init__(
        self, in_channels: int, img_size: Size, num_classes: int, transformer_share: float, further: int = 0
    ) -> None:
        """`further` counts the linear features that a subclass adds."""
        shape = ensure_tuple_rep(img_size, 3)
        cell = max(1, min(shape) // CELLS)
        cells = math.prod(side // cell for side in shape)
        super().__init__(in_channels * (len(TISSUES) + 1) * cells + further, num_classes, transformer_share)
        self.cell = cell
        self.register_buffer("tissues", torch.tensor(TISSUES), persistent=False)
        self.input = VolumeInput(in_channels, img_size)
        self.register_buffer("mean", torch.zeros(in_channels, *shape))
        self.register_buffer("spread", torch.ones(()))

    def fit_statistics(self, images: Iterable[Tensor]) -> None:
        mean, variance = mean_and_variance(images)
        self.mean.copy_(mean)
        self.spread.copy_(variance.mean().clamp(min=1e-12).sqrt())

    def linear_features(self, x: Tensor) -> Tensor:
        return self._tissue_features(x)

    def _tissue_features(self, x: Tensor) -> Tensor:
        cells = tissue_maps(self.input(x), self.mean[None], self.tissues, self.cell)
        return with_mirror(cells).flatten(1)

    def feature_scale(self, spread: Tensor) -> Tensor:
        return soft_scale(spread)
