"""Giving every T1-weighted brain the same tissue contrast, from that brain alone.

It is written in PyTorch, so that a network that holds it still has gradients and can be exported.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_neurotx.networks.blocks.deformation import Along, unit_brightness

BINS, BRIGHTEST = 48, 1.6  # of the histogram, where the brain's usual brightness is 1
CELLS = 16  # along the shortest side, of the grid on which shading and the brain's outline are found
TISSUES = (0.3, 0.65, 1.0)  # in the standard contrast: cortex beside fluid, grey matter and white matter


def gaussian(shape: list[int], width: float) -> nn.Sequential:
    """A Gaussian whose sigma is this share of each side."""
    bells = (
        torch.exp(-(((torch.arange(side)[:, None] - torch.arange(side)) / (width * side)) ** 2) / 2)
        for side in shape
    )
    return nn.Sequential(*(Along(axis, bell / bell.sum(1).max()) for axis, bell in enumerate(bells)))


class StandardContrast(nn.Module):
    """Removes shading, and puts grey matter at 0.7 and white matter at 1.

    Volumes are `(B, 1, X, Y, Z)`, with a background of zero and any unit of brightness. Fluid ends at or near
    zero, so it matters little how much of it a brain mask has kept. Unlike matching the whole histogram, this
    leaves the amount of fluid as it is, which is the main sign of atrophy.
    """

    levels: Tensor
    tissues: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = list(shape)
        self.cell = max(1, min(shape) // CELLS)
        self.stride = max(1, self.cell // 2)
        self.brightest = BRIGHTEST
        self.step = BRIGHTEST / BINS
        cells = [side // self.cell for side in shape]
        self.near = gaussian(cells, 0.05)
        self.far = gaussian(cells, 0.12)
        self.register_buffer("levels", torch.arange(BINS + 1) * self.step, persistent=False)
        self.register_buffer("tissues", torch.tensor(TISSUES).view(-1, 1, 1, 1), persistent=False)

    def tissue_maps(self, brains: Tensor) -> Tensor:
        """From its output: how much of each cell looks like each of `TISSUES`, and its brightness."""
        likeness = torch.exp(-((brains - self.tissues) / 0.2).square())
        return F.avg_pool3d(torch.cat([likeness, brains], 1), self.cell)

    def _without_shading(self, volumes: Tensor) -> Tensor:
        """Divided by the local brightness of white matter, which high powers pick out."""
        bright = volumes.clamp(max=self.brightest).square().square()
        local = self.far(F.avg_pool3d(torch.cat([bright * volumes, bright], 1), self.cell)).float()
        white = (local[:, :1] + 1e-3) / (local[:, 1:] + 1e-3)
        return unit_brightness(volumes / F.interpolate(white, self.shape, mode="trilinear"))

    def _ranks(self, volumes: Tensor) -> Tensor:
        """`(B, BINS + 1)`: the share of the brain's interior that is darker than each of `levels`."""
        values = volumes[:, :, :: self.stride, :: self.stride, :: self.stride]
        depth = self.near(F.avg_pool3d((4 * volumes).clamp(max=1), self.cell)).float()
        interior = (5 * F.interpolate(depth, values.shape[2:], mode="trilinear") - 3.5).clamp(1e-6, 1)
        darker = ((self.levels[:, None] - values.flatten(2)) / self.step + 0.5).clamp(0, 1)
        return (darker * interior.flatten(2)).sum(2) / interior.flatten(2).sum(2)

    def _mean_between(self, ranks: Tensor, low: float, high: float) -> Tensor:
        """The mean brightness of the voxels between two quantiles, `(B, 1, 1, 1, 1)`."""
        brighter = 1 - ((ranks - low) / (high - low)).clamp(0, 1)
        return ((brighter.sum(1) - 0.5) * self.step).view(-1, 1, 1, 1, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        volumes = self._without_shading(unit_brightness(volumes.clamp(min=0)))
        ranks = self._ranks(volumes)
        # Age hardly moves these parts of the histogram, and the scanner does.
        grey = self._mean_between(ranks, 0.25, 0.5)
        white = self._mean_between(ranks, 0.7, 0.95)
        grey = grey.clamp(min=0.1)
        slope = 0.3 / (white - grey).clamp(min=0.05)
        lower_slope = torch.maximum(slope, 0.7 / grey)  # the background stays zero
        return (0.7 + slope * F.relu(volumes - grey) - lower_slope * F.relu(grey - volumes)).clamp(0, 1.15)
