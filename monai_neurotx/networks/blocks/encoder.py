"""The transformer encoder of every volume network."""

from collections.abc import Sequence

import torch
from monai.networks.blocks import MLPBlock
from monai.utils import look_up_option
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from monai_neurotx.networks.blocks.attention import Attention
from monai_neurotx.networks.blocks.dropout import Dropout
from monai_neurotx.networks.blocks.factorisation import layer_plan
from monai_neurotx.networks.blocks.kernels import can_bypass, project


class EncoderLayer(nn.Module):
    """One attention, or several in a row for axile factorisation, and then one MLP."""

    def __init__(
        self, attentions: Sequence[Attention], hidden_size: int, mlp_dim: int, act: str, dropout_rate: float
    ) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(attentions)
        self.norm = nn.LayerNorm(hidden_size)
        self.mlp = MLPBlock(hidden_size, mlp_dim, dropout_rate, act.upper())
        self.mlp.drop1 = Dropout(dropout_rate)
        self.mlp.drop2 = Dropout(dropout_rate)

    def forward(self, tokens: Tensor, class_only: bool = False, qkv: Tensor | None = None) -> Tensor:
        for index, attention in enumerate(self.attentions):
            tokens = attention(
                tokens, class_only and index == len(self.attentions) - 1, qkv if index == 0 else None
            )
        normed = self.norm(tokens)
        mlp = self.mlp
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a branch of its own)
            if can_bypass(tokens, [mlp.linear1, mlp.linear2], mlp, mlp.drop1, mlp.drop2):
                return project(mlp.fn(project(normed, mlp.linear1)), mlp.linear2, tokens)
        return tokens + self.mlp(normed)


class Encoder(nn.Module):
    """Encode `(B, 1 + patches, hidden)` and pool it to `(B, hidden)`.

    With the `pool` "none", the patches' tokens are kept side by side, `(B, patches * hidden)`.
    With `checkpointing` set, training recomputes each layer instead of storing its activations.
    """

    def __init__(
        self,
        grid: Sequence[int],
        hidden_size: int,
        mlp_dim: int,
        num_layers: int,
        num_heads: int,
        *,
        dropout_rate: float = 0.0,
        act: str = "GELU",
        position: str = "learned",
        factorisation: str | None = None,
        spans: Sequence[str] = ("x", "y", "z"),
        pool: str = "cls",
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, got {num_layers}.")
        rotary = look_up_option(position, ("learned", "rotary")) == "rotary"
        plan = layer_plan(factorisation, spans)
        self.grid = tuple(grid)
        self.pool: str = look_up_option(pool, ("cls", "mean", "none"))
        self.checkpointing = False
        self.layers = nn.ModuleList()
        for _ in range(num_layers):
            attentions = [
                Attention(grid, hidden_size, num_heads, axes, rotary, dropout_rate) for axes in plan
            ]
            self.layers.append(EncoderLayer(attentions, hidden_size, mlp_dim, act, dropout_rate))

    def forward(self, tokens: Tensor, qkv: Tensor | None = None) -> Tensor:
        """`qkv` is the first attention's projection of `tokens`, if the caller has it already."""
        for index, layer in enumerate(self.layers):
            # Nothing reads what the last layer makes of the patches, unless they are pooled.
            class_only = self.pool == "cls" and index == len(self.layers) - 1
            if not torch.jit.is_scripting() and self.checkpointing and self.training:
                tokens = checkpoint(layer, tokens, class_only, use_reentrant=False)
            else:
                tokens = layer(tokens, class_only, qkv if index == 0 else None)
        if self.pool == "none":
            return tokens[:, 1:].flatten(1)
        return tokens[:, 0] if self.pool == "cls" else tokens[:, 1:].mean(1)
