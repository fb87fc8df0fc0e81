"""A residual sum folded into the matrix product before it, which saves a pass over memory on a CPU."""

import torch
from torch import Tensor, nn


def can_fold(tokens: Tensor, linear: nn.Module, *skipped: nn.Module) -> bool:
    """Whether nothing needs these modules to be called: no dropout, autocast, graph, hook or replacement."""
    recording = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    if recording or not tokens.is_cpu or torch.is_autocast_enabled("cpu") or type(linear) is not nn.Linear:
        return False
    return not any(m.training or m._forward_hooks or m._forward_pre_hooks for m in (linear, *skipped))


def add_linear(tokens: Tensor, x: Tensor, linear: nn.Linear) -> Tensor:
    """`tokens + linear(x)`."""
    return (tokens + linear.bias).flatten(0, 1).addmm_(x.flatten(0, 1), linear.weight.T).view_as(tokens)
