"""The sizes of volumes, blocks and patches, and the errors for sizes that do not fit."""

from collections.abc import Sequence

import torch
from monai.utils import convert_to_tensor
from torch import Tensor, nn

from monai_neurotx.networks.blocks.scaling import Standardisation

Size = Sequence[int] | int


def triple(size: Size, name: str) -> tuple[int, ...]:
    """One number an axis."""
    sizes = tuple(size) if isinstance(size, Sequence) else (size,) * 3
    if len(sizes) != 3 or any(isinstance(n, str) or n < 1 or n != int(n) for n in sizes):
        raise ValueError(f"{name} must be one or three positive integers, got {size!r}.")
    return tuple(int(n) for n in sizes)


def grid_of(whole: Size, part: Size, whole_name: str, part_name: str) -> tuple[int, ...]:
    """How many times `part` fits into `whole` along each axis."""
    whole = triple(whole, whole_name)
    part = triple(part, part_name)
    pairs = list(zip(whole, part, strict=True))
    if any(w % p for w, p in pairs):
        below = tuple(max(w - w % p, p) for w, p in pairs)
        above = tuple(w + -w % p for w, p in pairs)
        nearest = f"sizes that do are {below} and {above}" if below != above else f"size that does is {above}"
        raise ValueError(
            f"{whole_name} {whole} does not divide by {part_name} {part}. The nearest {nearest}."
        )
    return tuple(w // p for w, p in pairs)


def with_mirror(maps: Tensor) -> Tensor:
    """Adds a third of the other hemisphere: most differences are on both sides, but some are on one."""
    return maps + maps.flip(2) / 3


class VolumeInput(nn.Module):
    """Refuse anything but `(B, in_channels, *img_size)`, and hand on a plain tensor, standardised or not."""

    def __init__(self, in_channels: int, img_size: Size, standardise: bool = False) -> None:
        super().__init__()
        self.expected = [in_channels, *triple(img_size, "img_size")]
        self.description = f"(batch, {', '.join(map(str, self.expected))})"
        self.scaling = Standardisation(self.expected) if standardise else None

    def forward(self, images: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and list(images.shape[1:]) != self.expected:
            received = ", ".join([str(n) for n in images.shape])
            raise ValueError(f"Expected volumes of shape {self.description}, received ({received}).")
        if not torch.jit.is_scripting():
            # A MetaTensor would copy its metadata at every operation, and loses track of a reshaped batch.
            images = convert_to_tensor(images, track_meta=False)
        if self.scaling is not None:
            images = self.scaling(images)
        return images
