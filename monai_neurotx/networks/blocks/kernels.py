"""The same sums through other kernels, where PyTorch's default is slow on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Fused attention, except in bfloat16 on a CPU, where its backward pass is several times slower."""
    # With more keys, storing every score would take too much memory.
    if query.is_cpu and query.dtype == torch.bfloat16 and key.shape[-2] <= 1024:
        return (query * query.shape[-1] ** -0.5 @ key.transpose(-1, -2)).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


def can_bypass(tokens: Tensor, linears: list[nn.Module], *others: nn.Module) -> bool:
    """Whether nothing needs these modules to be called: no dropout, autocast, graph, hook or replacement."""
    recording = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    if recording or not tokens.is_cpu or tokens.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    return (
        torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and all(type(m) is nn.Linear and type(m.weight) is nn.Parameter for m in linears)
        and not any(m.training or m._forward_hooks or m._forward_pre_hooks for m in (*linears, *others))
    )


def project(x: Tensor, linear: nn.Linear, residual: Tensor | None = None) -> Tensor:
    """`linear(x) + residual` in one pass through oneDNN. MKL, the default, is half as fast on AMD's CPUs."""
    kernel = torch.ops.mkldnn._linear_pointwise
    if residual is None:
        return kernel(x, linear.weight, linear.bias, "none", [], "")
    return kernel.binary(x, residual, linear.weight, linear.bias, "add")
