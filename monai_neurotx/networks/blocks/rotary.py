"""Rotary position embedding (Su et al., 2021) on a 3D grid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Language models use 10,000. A grid is a few patches wide, where such slow turns would be constant.
_BASE = 100.0


class Rotary(nn.Module):
    """Turn pairs of channels by angles that are proportional to a patch's coordinates.

    Channel `i` pairs with channel `i + width / 2`, and the axes share the pairs equally. The pairs
    left over, and the class token, turn by zero.
    """

    cos: Tensor
    sin: Tensor

    def __init__(self, grid: Sequence[int], width: int) -> None:
        super().__init__()
        pairs, spare = divmod(width // 2, 3)
        frequencies = _BASE ** -(torch.arange(pairs) / pairs)
        coordinates = torch.cartesian_prod(*(torch.arange(n) for n in grid))
        angles = F.pad((coordinates[:, :, None] * frequencies).flatten(1), (0, spare, 1, 0))
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], -1), persistent=False)
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """`(..., 1 + patches, width)` to the same shape."""
        first, second = x.chunk(2, -1)
        return x * self.cos.to(x.dtype) + torch.cat([second, first], -1) * self.sin.to(x.dtype)
