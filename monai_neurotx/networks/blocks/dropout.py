"""Dropout that is cheap on a CPU."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def dropped_positions(count: int, rate: float) -> Tensor:
    """Choose each of `count` positions independently, with probability `rate`.

    The gaps between the successes of Bernoulli trials are geometric, so this needs one random number
    for each chosen position instead of one for each position.
    """
    draws = int(count * rate + 4 * math.sqrt(count * rate)) + 1
    runs = []
    last = -1
    while last < count:
        gaps = torch.rand(draws, dtype=torch.float32).log_().div_(math.log1p(-rate)).clamp_(max=2 * count)
        runs.append(gaps.long().add_(1).cumsum_(0).add_(last))
        last = int(runs[-1][-1])
    positions = torch.cat(runs)
    return positions[: int(torch.searchsorted(positions, count))]


class Dropout(nn.Dropout):
    """`nn.Dropout` with the same distribution, drawn from the same global generator."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a branch of its own)
            # GPUs and the compiler have fused kernels, which want shapes that do not depend on the draw.
            if x.is_cpu and self.p < 1 and not torch.compiler.is_compiling():
                scaled = x.flatten() * (1 / (1 - self.p))
                return scaled.index_fill_(0, dropped_positions(x.numel(), self.p), 0).view_as(x)
        return F.dropout(x, self.p)
