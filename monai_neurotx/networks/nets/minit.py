"""The multiple instance neuroimage transformer."""

import math

from torch import Tensor, nn

from monai_neurotx.networks.blocks.encoder import Encoder
from monai_neurotx.networks.blocks.geometry import Size, VolumeInput, grid_of
from monai_neurotx.networks.blocks.instances import BlockEncoder


class MINiT(nn.Module):
    """One shared `NiT` scores every block of the volume, and a linear layer combines the scores.

    From Singla et al., "Multiple Instance Neuroimage Transformer" (2022). The arguments are those of
    `NiT`, and:

    Args:
        block_size: Size of a block. It must divide `img_size`, and `patch_size` must divide it.
        pool: What stands for a block: "cls", its class token, or "mean", the mean of its patches.
            With "none", each patch is scored.

    Example:
        >>> import torch
        >>> network = MINiT(img_size=32, hidden_size=32, num_layers=1, num_heads=2)
        >>> network(torch.rand(2, 1, 32, 32, 32)).shape
        torch.Size([2, 2])
    """

    head_names: tuple[str, ...] = ("block_head", "head")

    def __init__(
        self,
        in_channels: int = 1,
        img_size: Size = 64,
        patch_size: Size = 4,
        hidden_size: int = 256,
        mlp_dim: int = 309,
        num_layers: int = 6,
        num_heads: int = 8,
        *,
        block_size: Size = 16,
        num_classes: int = 2,
        dropout_rate: float = 0.0,
        embedding_dropout_rate: float = 0.0,
        act: str = "GELU",
        factorisation: str | None = None,
        position: str = "learned",
        pool: str = "cls",
        standardise: bool = False,
    ) -> None:
        super().__init__()
        grid = grid_of(block_size, patch_size, "block_size", "patch_size")
        encoder = Encoder(
            grid,
            hidden_size,
            mlp_dim,
            num_layers,
            num_heads,
            dropout_rate=dropout_rate,
            act=act,
            position=position,
            factorisation=factorisation,
            pool=pool,
        )
        self.input = VolumeInput(in_channels, img_size, standardise)
        self.blocks = BlockEncoder(
            in_channels,
            img_size,
            block_size,
            patch_size,
            hidden_size,
            position,
            embedding_dropout_rate,
            encoder,
        )
        self.norm = nn.LayerNorm(hidden_size)
        self.block_head = nn.Linear(hidden_size, num_classes)
        self.instances = self.blocks.num_blocks * (math.prod(grid) if pool == "none" else 1)
        self.head = nn.Linear(self.instances * num_classes, num_classes)

    def forward_features(self, images: Tensor) -> Tensor:
        """`(B, C, X, Y, Z)` to the blocks' embeddings side by side, `(B, blocks * hidden_size)`."""
        encoded = self.blocks(self.input(images))
        return self.norm(encoded.reshape(-1, self.instances, self.block_head.in_features)).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        """`(B, C, X, Y, Z)` to logits `(B, num_classes)`."""
        features = self.forward_features(images)
        blocks = features.reshape(features.shape[0], -1, self.block_head.in_features)
        return self.head(self.block_head(blocks).flatten(1))
