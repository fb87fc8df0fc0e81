"""How much each part of a brain is larger or smaller than a template's.

This is Thirion's demons registration with symmetric forces and a fixed number of steps. It is written in
PyTorch, not taken from ITK, so that a network that holds it still has gradients and can be exported.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = ((4, 6), (2, 6), (1, 4))  # how far the volume is reduced, and the number of steps there
WORKING_SIDE = 64  # a volume of twice this side or more is reduced first
SIGMA = 0.5  # of the smoothing after each step, in voxels


class Along(nn.Module):
    """Applies a matrix along a spatial axis. As an einsum, it is left alone by int8 quantisation."""

    matrix: Tensor

    def __init__(self, axis: int, matrix: Tensor) -> None:
        super().__init__()
        self.equation = ("ix,bcxyz->bciyz", "iy,bcxyz->bcxiz", "iz,bcxyz->bcxyi")[axis]
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, volumes: Tensor) -> Tensor:
        return torch.einsum(self.equation, self.matrix, volumes)


class _Slopes(nn.ModuleList):
    """The derivatives of every channel along the first axis, then the second and the third."""

    def __init__(self, shape: list[int]) -> None:
        super().__init__(Along(axis, _slope(side)) for axis, side in enumerate(shape))

    def forward(self, volumes: Tensor) -> Tensor:
        return torch.cat([along(volumes) for along in self], 1)


def _smoothing(side: int) -> Tensor:
    distance = torch.arange(side)[:, None] - torch.arange(side)
    bell = torch.exp(-((distance / SIGMA) ** 2) / 2) * (distance.abs() <= 1)
    return bell / bell.sum(1, True)


def _slope(side: int) -> Tensor:
    return torch.gradient(torch.eye(side), dim=0)[0]


class _Level(nn.Module):
    """Displacements are `(B, 3, X, Y, Z)`, in this level's voxels."""

    grid: Tensor
    voxel: Tensor

    def __init__(self, shape: tuple[int, ...], factor: int, steps: int) -> None:
        super().__init__()
        self.shape = [side // factor for side in shape]
        self.factor = factor
        self.steps = steps
        self.slopes = _Slopes(self.shape)
        self.smooth = nn.Sequential(*(Along(axis, _smoothing(side)) for axis, side in enumerate(self.shape)))
        grid = F.affine_grid(torch.eye(3, 4)[None], [1, 1, *self.shape], align_corners=False)
        self.register_buffer("grid", grid, persistent=False)
        self.register_buffer("voxel", 2 / torch.tensor(self.shape[::-1]), persistent=False)

    def forward(self, scan: Tensor, template: Tensor, coarser: Tensor) -> Tensor:
        scan = F.avg_pool3d(scan, self.factor)
        template = F.avg_pool3d(template, self.factor)
        moves = 2 * F.interpolate(coarser, self.shape, mode="trilinear")
        for _ in range(self.steps):
            places = self.grid + moves.flip(1).permute(0, 2, 3, 4, 1) * self.voxel
            warped = F.grid_sample(scan, places, align_corners=False)
            gap = template - warped
            slope = self.slopes((template + warped) / 2)
            moves = self.smooth(moves + slope * (gap / (slope.square().sum(1, True) + gap.square() + 1e-3)))
        return moves


def unit_brightness(volumes: Tensor) -> Tensor:
    """With the brain's brightness near 1."""
    level = volumes.square().sum([2, 3, 4], True) / (volumes.abs().sum([2, 3, 4], True) + 1e-12)
    return volumes / (level + 1e-12)


class LocalVolume(nn.Module):
    """The log Jacobian of the map from a template to each scan, within the template's brain.

    Scans are `(B, 1, X, Y, Z)`, aligned with the template by an affine. The result is `(B, 1, *cells)`,
    averaged over `cell` voxels a side, and is positive where the scan is larger.
    """

    def __init__(self, shape: tuple[int, ...], cell: int = 2) -> None:
        super().__init__()
        base = max(1, min(shape) // WORKING_SIDE)
        levels = [
            (base * factor, steps) for factor, steps in LEVELS if factor == 1 or min(shape) >= 4 * factor
        ]
        self.levels = nn.ModuleList(_Level(shape, *level) for level in levels)
        self.slopes = _Slopes([side // base for side in shape])
        self.base = base
        self.cell = cell
        self.cells = [side // base // cell for side in shape]

    def forward(self, scans: Tensor, template: Tensor) -> Tensor:
        scans = unit_brightness(scans)
        template = unit_brightness(template)
        moves = torch.zeros_like(scans[:, :, :1, :1, :1]).repeat(1, 3, 1, 1, 1)
        for level in self.levels:
            moves = level(scans, template, moves)
        a, b, c, d, e, f, g, h, i = self.slopes(moves).chunk(9, 1)
        a = a + 1
        e = e + 1
        i = i + 1
        volume = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        inside = F.avg_pool3d(template, self.base) > 0.2
        return F.avg_pool3d(volume.clamp(min=0.1).log() * inside, self.cell)
