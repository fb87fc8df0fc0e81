"""Views of volumes, `(B, C, X, Y, Z)`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_neurotx.engines.weights import device_of
from monai_neurotx.networks.nets.minit_dino import MINiTDino
from monai_neurotx.networks.nets.tissue_hybrid import CELLS, TISSUES, tissue_maps
from monai_neurotx.views.base import View, digest

GRID = 32
EMBEDDING_VERSION = 1  # Raise it with any change to what a network's `embed` computes.


class Voxels(View):
    """The volume, averaged down to at most 32 voxels a side."""

    def __call__(self, batch: Tensor) -> Tensor:
        grid: Any = [min(GRID, side) for side in batch.shape[2:]]
        return F.adaptive_avg_pool3d(batch, grid)


class TissueMaps(View):
    """How much of each cell looks like fluid, grey and white matter, and its brightness, without shading."""

    def __call__(self, batch: Tensor) -> Tensor:
        cell = max(1, min(batch.shape[2:]) // CELLS)
        brains = [(scan, (scan > scan.mean() / 4).to(scan)) for scan in batch.split(1)]
        return torch.cat([tissue_maps(scan, mask, torch.tensor(TISSUES), cell) for scan, mask in brains])


class Embedding(View):
    """A network's `embed`. It is cached and shared if the frozen `weights` that decide it are given."""

    def __init__(self, name: str, network: Any, weights: Sequence[Tensor]) -> None:
        super().__init__(name)
        self.network = network
        self.weights = weights

    @cached_property
    def key(self) -> str | None:
        return f"{EMBEDDING_VERSION}-{digest(*self.weights)}" if self.weights else None

    def __call__(self, batch: Tensor) -> Tensor:
        return self.network.embed(batch.to(device_of(self.network)))


class DinoTokens(Embedding):
    """The pooled tokens of a `MINiTDino`'s backbone."""

    def __init__(self, network: MINiTDino) -> None:
        super().__init__("dino", network, [] if network.finetune_layers else [*network.encoder.parameters()])
