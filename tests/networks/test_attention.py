"""Attention against a plain computation: one explicit matrix a head, masked for factorisation."""

import itertools

import pytest
import torch

from monai_neurotx.networks import MVNiT, NiT
from monai_neurotx.networks.blocks.attention import Attention
from monai_neurotx.networks.blocks.rotary import Rotary

GRID = (2, 3, 4)
COORDINATES = torch.tensor(list(itertools.product(*map(range, GRID))))
TOKENS = 1 + len(COORDINATES)
SPANS = ["xyz", "x", "y", "z", "xy", "xz", "yz", "x y z", "xy z", "xz y", "yz x"]


def allowed(span):
    fixed = COORDINATES[:, [i for i, axis in enumerate("xyz") if axis not in span]]
    mask = torch.ones(TOKENS, TOKENS, dtype=torch.bool)
    mask[1:, 1:] = (fixed[:, None] == fixed[None]).all(-1)
    return mask


def masked_attention(attention, tokens, spans):
    heads = attention.num_heads
    projected = attention.qkv(attention.norm(tokens)).split(32, -1)
    matrices, outputs = [], []
    for head in range(heads):
        query, key, value = projected[head::heads]
        if attention.rotary is not None:
            query, key = attention.rotary(query), attention.rotary(key)
        mask = allowed(spans[head * len(spans) // heads])
        matrices.append((query @ key.mT / 32**0.5).masked_fill(~mask, -torch.inf).softmax(-1))
        outputs.append(matrices[-1] @ value)
    return tokens + attention.out(torch.cat(outputs, -1)), torch.stack(matrices).mean(0)


@pytest.mark.parametrize("rotary", [False, True])
@pytest.mark.parametrize("spans", SPANS)
def test_attention_equals_masked_full_attention(spans, rotary):
    attention = Attention(GRID, 20, 6, spans.split(), rotary).double()
    tokens = torch.randn(2, TOKENS, 20, dtype=torch.double)
    output, matrix = masked_attention(attention, tokens, spans.split())
    torch.testing.assert_close(attention(tokens), output)
    torch.testing.assert_close(attention(tokens, class_only=True), output[:, :1])
    torch.testing.assert_close(attention.matrix(tokens), matrix)


@pytest.mark.parametrize(
    ("network", "factorisation", "plans"),
    [
        (NiT, None, [["xyz"]]),
        (NiT, "axile", [["x"], ["y"], ["z"]]),
        (NiT, "dp", [["x", "y", "z"]]),
        (MVNiT, "axile", [["xy"], ["z"], ["xz"], ["y"], ["yz"], ["x"]]),
        (MVNiT, "dp", [["xy", "z"], ["xz", "y"], ["yz", "x"]]),
    ],
)
def test_a_layer_attends_along_the_papers_axes_in_order(network, factorisation, plans):
    built = network(1, GRID, 1, 20, 8, 1, 6, factorisation=factorisation)
    attentions = [module for module in built.modules() if isinstance(module, Attention)]
    tokens = torch.randn(1, TOKENS, 20)
    for attention, spans in zip(attentions, plans, strict=True):
        torch.testing.assert_close(attention(tokens), masked_attention(attention, tokens, spans)[0])


def test_rotary_scores_depend_on_the_offset_and_on_nothing_else():
    torch.manual_seed(0)
    rotary = Rotary(GRID, 32)
    query, key = (rotary(torch.randn(32).expand(TOKENS, 32)) for _ in range(2))
    scores = (query @ key.T)[1:, 1:].flatten()
    offsets, groups = (COORDINATES[:, None] - COORDINATES).flatten(0, 1).unique(dim=0, return_inverse=True)
    by_offset = torch.zeros(len(offsets)).scatter(0, groups, scores)
    torch.testing.assert_close(scores, by_offset[groups], atol=1e-5, rtol=0)
    assert by_offset.sort().values.diff().min() > 1e-5


def test_rotary_turns_ten_channels_an_axis_and_never_the_class_token():
    tokens = torch.rand(TOKENS, 32) + 1
    changed = (Rotary(GRID, 32)(tokens) != tokens).sum(1)
    assert changed[0] == 0
    assert torch.equal(changed[1:], 10 * (COORDINATES > 0).sum(1))
