"""MINiT made strong for about a hundred scans."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from monai.utils import ensure_tuple_rep
from torch import Tensor

from monai_neurotx.networks.blocks.geometry import Size, VolumeInput
from monai_neurotx.networks.nets.hybrid import Hybrid
from monai_neurotx.networks.nets.minit import MINiT


class MINiTSmall(Hybrid):
    """A narrow `MINiT` on the difference from the training mean, beside a linear path on voxels.

    Args:
        transformer_share: see `Hybrid`.
        options: further arguments of `MINiT`.
    """

    head_names = ("transformer.block_head", "transformer.head")
    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        in_channels: int = 1,
        img_size: Size = 64,
        num_classes: int = 2,
        transformer_share: float = 0.25,
        **options: Any,
    ) -> None:
        transformer = MINiT(in_channels, img_size, num_classes=num_classes, **options)
        shape = ensure_tuple_rep(img_size, 3)
        super().__init__(in_channels * math.prod(side // 2 for side in shape), num_classes, transformer_share)
        self.input = VolumeInput(in_channels, img_size)
        self.transformer = transformer
        self.register_buffer("mean", torch.zeros(in_channels, *shape))
        self.register_buffer("spread", torch.ones(()))

    def fit_statistics(self, images: Iterable[Tensor]) -> None:
        total, squares, count = torch.zeros_like(self.mean).double(), 0.0, 0
        for image in images:
            total, squares, count = total + image, squares + image.double().square().mean().item(), count + 1
        self.mean.copy_(total / count)
        self.spread.fill_(math.sqrt(max(squares - (total / count).square().mean().item(), 1e-12)))

    def _difference(self, x: Tensor) -> Tensor:
        return (self.input(x) - self.mean) / self.spread

    def linear_features(self, x: Tensor) -> Tensor:
        return F.avg_pool3d(self._difference(x), 2).flatten(1)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.transformer.forward_features(self._difference(x))

    def transformer_outputs(self, x: Tensor) -> Tensor:
        return self.transformer(self._difference(x))
