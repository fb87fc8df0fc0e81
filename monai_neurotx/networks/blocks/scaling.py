"""Measuring volumes and features against the training scans."""

from collections.abc import Iterable, Sequence

import torch
from monai.utils import convert_to_tensor
from torch import Tensor, nn


def mean_and_variance(tensors: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Of each element, in one pass over tensors on any device."""
    mean = squares = torch.zeros((), dtype=torch.float64)
    count = 0
    for count, tensor in enumerate(tensors, 1):
        values = convert_to_tensor(tensor, track_meta=False).detach().cpu().double()
        # Welford's update: an element that never varies gets a variance of exactly zero.
        step = values - mean
        mean = mean + step / count
        squares = squares + step * (values - mean)
    if not count:
        raise ValueError("fit_statistics needs at least one scan.")
    return mean, squares / count


def soft_scale(spread: Tensor) -> Tensor:
    """Standardises, without magnifying the features that hardly vary."""
    return 1 / (spread + 0.3 * spread.square().sum() / spread.sum().add(1e-12) + 1e-12)


def scale_to_variance(spread: Tensor, variance: float = 1.0) -> Tensor:
    """Gives features of this `spread` about equal shares of a total `variance`."""
    scale = soft_scale(spread)
    return scale * variance**0.5 / (scale * spread).norm() if spread.max() > 1e-5 else 0 * spread


class Standardisation(nn.Module):
    """Subtract the training scans' mean image, and divide by their spread about it, one number a channel.

    Registered brains are nearly the same picture. Left in, that picture fills every token, and a
    transformer gives all scans almost the same logits. The spread is not taken for each voxel, since
    that would damp the very voxels in which the classes differ.

    Until `fit_statistics` is called, volumes pass unchanged.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(*shape))
        self.register_buffer("spread", torch.ones(shape[0], 1, 1, 1))

    @torch.no_grad()
    def fit_statistics(self, images: Iterable[Tensor]) -> None:
        """Measure training scans, each `(C, X, Y, Z)` and on any device, in one pass."""
        mean, variance = mean_and_variance(images)
        if mean.shape != self.mean.shape:
            raise ValueError(f"Expected scans of shape {tuple(self.mean.shape)}, got {tuple(mean.shape)}.")
        spread = variance.mean((1, 2, 3), keepdim=True).sqrt()
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 0, spread, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.spread
