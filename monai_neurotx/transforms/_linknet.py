"""deepbet's LinkNet (Chaurasia and Culurciello, 2017), evaluated quickly and in little memory on a CPU.

deepbet ships a traced graph, which keeps channels first and makes a new tensor at every step. This
computes the same function from the same weights, with channels last and in place.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

CHANNELS_LAST = torch.channels_last_3d
EPSILON = 1e-5
SLAB = 4  # slices that are taken at a time
SMALL = 2**19  # A tensor of no more values is taken whole.


class LinkNet:
    """`weights` is the state dict of one of deepbet's two networks. Threads may share an instance."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {
            name: weight.to(memory_format=CHANNELS_LAST) if weight.ndim == 5 else weight
            for name, weight in weights.items()
        }

    def __call__(self, volume: Tensor, threshold: float) -> Tensor:
        """Where the probability of brain exceeds `threshold`, in a cube whose side is a multiple of 32."""
        x = self._stem(volume)
        skips = []
        for level in range(4):
            skips.append(x)
            x = self._residual(x, f"down{level}.block1", stride=2 if level else 1)
            x = self._residual(x, f"down{level}.block2", stride=1)
        for level in range(4):
            x = _normalise(self._convolve(x, f"up{level}.conv1.0")).relu_()
            x = _normalise(self._transpose(x, f"up{level}.tp_conv.0", stride=2 if level < 3 else 1)).relu_()
            x = _normalise(self._convolve(x, f"up{level}.conv2.0")).relu_().add_(skips.pop())
        x = _normalise(self._transpose(x, "tp_conv1.0", stride=2)).relu_()
        x = _normalise(self._convolve(x, "conv.0")).relu_()

        # The last layer gives each voxel's 2³ children two logits each, of which the difference counts.
        weight = self.weights["tp_conv2.weight"]
        bias = self.weights["tp_conv2.bias"]
        odds = rearrange(x, "1 c x y z -> x y z c") @ (weight[:, 1] - weight[:, 0]).flatten(1)
        brain = odds > torch.tensor(threshold).logit() - (bias[1] - bias[0])
        return rearrange(brain, "x y z (i j k) -> (x i) (y j) (z k)", i=2, j=2)

    def _stem(self, volume: Tensor) -> Tensor:
        """A 7³ convolution, instance norm, ReLU and pooling, without ever holding the convolution whole."""
        # oneDNN is slow on one channel, so seven slices go in as the channels of a 2D convolution.
        weight = self.weights["init.0.weight"][:, 0].contiguous(memory_format=torch.channels_last)
        stacks = rearrange(F.pad(volume, (0, 0, 0, 0, 3, 3)).unfold(0, 7, 2), "x y z k -> x k y z")
        moments = []
        pooled = []
        for slab in stacks.split(SLAB):
            x = F.conv2d(slab.contiguous(memory_format=torch.channels_last), weight, stride=2, padding=3)
            moments.append(_moments(rearrange(x, "x c y z -> x y z c")))
            pooled.append(F.max_pool2d(x, 3, stride=2, padding=1))  # It commutes with the norm and ReLU.
        x = rearrange(torch.cat(pooled), "x c y z -> 1 c x y z").to(memory_format=CHANNELS_LAST)
        return _normalise(F.max_pool3d(x, (3, 1, 1), (2, 1, 1), (1, 0, 0)), moments).relu_()

    def _residual(self, x: Tensor, name: str, stride: int) -> Tensor:
        skip = _normalise(self._convolve(x, f"{name}.downsample.0", stride)) if stride > 1 else x
        x = _normalise(self._convolve(x, f"{name}.double_conv.0", stride)).relu_()
        return _normalise(self._convolve(x, f"{name}.double_conv.3")).add_(skip).relu_()

    # Instance norm follows both kinds of convolution, and would cancel a bias.

    def _convolve(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        return _convolve(x, self.weights[f"{name}.weight"], stride)

    def _transpose(self, x: Tensor, name: str, stride: int) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        if stride == 1:
            return _convolve(x, weight.transpose(0, 1).flip(2, 3, 4), stride)
        return F.conv_transpose3d(x, weight, stride=stride, padding=1, output_padding=1)


def _convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    x = x.to(memory_format=CHANNELS_LAST)
    padding = weight.shape[-1] // 2
    if not torch.backends.mkldnn.is_available():
        return F.conv3d(x, weight, stride=stride, padding=padding)
    # For one small volume `conv3d` passes over oneDNN, and takes up to ten times as long.
    return torch.mkldnn_convolution(x, weight, None, [padding] * 3, [stride] * 3, [1] * 3, 1)


def _moments(slab: Tensor) -> Tensor:
    """(2, C): each channel's mean and mean square in (X, Y, Z, C). Long rows keep the sums vectorised."""
    rows = slab.flatten(2).flatten(0, 1)
    sums = torch.stack([rows.sum(0), rows.square().sum(0)])
    return sums.view(2, -1, slab.shape[-1]).double().mean(1) / len(rows)


def _normalise(x: Tensor, moments: list[Tensor] | None = None) -> Tensor:
    """Instance norm in place, by the `moments` of equal slabs. PyTorch's own copies to channels first."""
    x = x.contiguous(memory_format=CHANNELS_LAST)
    slices = rearrange(x, "1 c x y z -> x y z c")
    # A slab stays in the processor's cache.
    slabs = slices.split(SLAB) if len(slices) % SLAB == 0 and x.numel() > SMALL else [slices]
    mean, square = torch.stack(moments or [_moments(slab) for slab in slabs]).mean(0)
    scale = ((square - mean**2).clamp(min=0) + EPSILON).rsqrt()
    shifts, scales = torch.stack([-mean * scale, scale]).float().repeat(1, x.shape[-1])
    rows = slices.flatten(2)
    torch.addcmul(shifts, rows, scales, out=rows)
    return x
