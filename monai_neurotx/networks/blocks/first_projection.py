"""The first layer's queries, keys and values, straight from the voxels.

A token is `E p + o`, where the patch `p` has fewer voxels than the token has values, and `o` is the token of
an empty patch. Layer normalisation is linear but for the division by the token's spread, so the projection is
`(W E p + W o) / spread + bias`. Only `W E p` is left to compute for each scan: in MINiT, a quarter.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_neurotx.networks.blocks.kernels import can_bypass, multiply


class FirstProjection(NamedTuple):
    """`weights` are copies of those that it was made from, by which a stale one is known."""

    weights: list[Tensor]
    of_voxels: Tensor
    of_empty: Tensor
    bias: Tensor
    eps: float

    def __call__(self, voxels: Tensor, tokens: Tensor, start: int) -> Tensor:
        """From `(B * blocks, patches, voxels)` and `(B, blocks, tokens, hidden)`, of blocks `start` on."""
        *_, inverse_spread = torch.native_layer_norm(tokens, tokens.shape[-1:], None, None, self.eps)
        qkv = multiply(F.pad(voxels, (0, 0, 1, 0)), self.of_voxels).unflatten(0, tokens.shape[:2])
        qkv += self.of_empty[start : start + tokens.shape[1]]
        return torch.addcmul(self.bias, qkv, inverse_spread, out=qkv).flatten(0, 1)


_KEPT: WeakKeyDictionary[nn.Module, FirstProjection] = WeakKeyDictionary()


def first_projection(blocks: Any, images: Tensor) -> FirstProjection | None:
    """That of a `BlockEncoder`, unless it would save nothing or the layers have to be called."""
    layer = blocks.encoder.layers[0]
    embed = blocks.patches.project
    attention = layer.attentions[0]
    norm = layer.attentions[0].norm
    between = (blocks.patches, blocks.tokens, blocks.tokens.dropout, blocks.encoder, layer, attention, norm)
    if not can_bypass(images, [embed, attention.qkv], *between) or type(norm) is not nn.LayerNorm:
        return None
    if 2 * embed.in_features > embed.out_features or len(blocks.encoder.layers) == 1:
        return None
    modules = (embed, blocks.tokens, norm, attention.qkv)
    weights = [blocks.block_embedding, *(weight for module in modules for weight in module.parameters())]
    if blocks not in _KEPT or not all(map(torch.equal, weights, _KEPT[blocks].weights)):
        scaled = attention.qkv.weight * norm.weight
        centred = scaled - scaled.mean(1, keepdim=True)  # which subtracts the token's mean
        count, length, _ = blocks.block_embedding.shape
        empty = blocks.tokens(embed.bias.expand(count, length - 1, -1), offset=blocks.block_embedding)
        _KEPT[blocks] = FirstProjection(
            [weight.clone() for weight in weights],
            centred @ embed.weight,
            multiply(empty, centred),
            attention.qkv.weight @ norm.bias,
            norm.eps,
        )
    return _KEPT[blocks]
