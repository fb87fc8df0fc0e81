"""The head of a network whose readout is fitted by ridge regression."""

from typing import Any

import torch
from torch import Tensor, nn


class Readout(nn.Linear):
    """A linear layer as a sum, which int8 quantisation leaves alone: features vary too little for that."""

    def forward(self, features: Tensor) -> Tensor:
        return (features[:, None] * self.weight).sum(2) + self.bias


def add_template_and_parts(network: Any, shape: tuple[int, ...]) -> None:
    """The buffers of a network whose head reads tissue maps and local volumes beside a transformer."""
    network.register_buffer("template", torch.zeros(1, 1, *shape))
    # Side by side, a model of the maps alone and one of the transformer alone, for reports to score.
    network.register_buffer("part_weight", torch.zeros_like(network.head.weight))
    network.register_buffer("part_bias", torch.zeros(2, network.head.out_features))


def check_copies(copies: int) -> int:
    if not isinstance(copies, int) or copies < 0:
        raise ValueError(f"copies must be a whole number from 0, got {copies!r}.")
    return copies
