"""From voxels to tokens."""

import math
from collections.abc import Sequence

import torch
from einops.layers.torch import Rearrange
from torch import Tensor, nn

from monai_neurotx.networks.blocks.dropout import Dropout
from monai_neurotx.networks.blocks.geometry import Size, triple


def learned_embedding(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * 0.02)


class PatchEmbedding(nn.Module):
    """Cut `(B, C, X, Y, Z)` into patches and project them to `(B, patches, hidden)`."""

    def __init__(self, in_channels: int, patch_size: Size, hidden_size: int) -> None:
        super().__init__()
        i, j, k = triple(patch_size, "patch_size")
        self.cut = Rearrange("b c (x i) (y j) (z k) -> b (x y z) (i j k c)", i=i, j=j, k=k)
        self.project = nn.Linear(i * j * k * in_channels, hidden_size)

    def forward(self, images: Tensor) -> Tensor:
        return self.project(self.cut(images))


class TokenEmbedding(nn.Module):
    """Put a class token first and add learned positions: `(..., patches, hidden)` gains one token.

    Each of the `views` has its own class token. Rotary positions belong to the attention, not here.
    """

    def __init__(
        self, grid: Sequence[int], hidden_size: int, position: str, dropout_rate: float, views: int = 1
    ) -> None:
        super().__init__()
        self.class_token = learned_embedding(views, 1, hidden_size)
        self.position = (
            learned_embedding(1, 1 + math.prod(grid), hidden_size) if position == "learned" else None
        )
        self.dropout = Dropout(dropout_rate)

    def forward(self, patches: Tensor, view: int = 0, offset: Tensor | None = None) -> Tensor:
        """`offset` is a further embedding, added along with the positions."""
        tokens = torch.cat([self.class_token[view].expand_as(patches[..., :1, :]), patches], -2)
        if self.position is not None:
            offset = self.position if offset is None else offset + self.position
        return self.dropout(tokens if offset is None else tokens + offset)
