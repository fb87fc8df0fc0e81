"""MINiT's multiple-instance design, with slices as the instances, through a pretrained DINOv2."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from monai_neurotx.networks.blocks.deformation import LocalVolume, unit_brightness
from monai_neurotx.networks.blocks.dino import DEFAULT_BACKBONE, dino_for_slices
from monai_neurotx.networks.blocks.geometry import Size, triple, with_mirror
from monai_neurotx.networks.blocks.scaling import mean_and_variance, scale_to_variance, soft_scale
from monai_neurotx.networks.nets.tissue_hybrid import TissueHybrid

SLABS = 2  # along each axis, each pooled to as many cells a side: a hundred scans cannot fit finer ones
TISSUE_WEIGHT = 0.5  # in a ridge fit, beside the local volumes


class InstanceReadout(nn.Module):
    """From `(B, instances, width)` to outputs: standardise, weigh each instance, and project."""

    centre: Tensor
    scale: Tensor

    def __init__(self, instances: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(instances, width))
        self.register_buffer("scale", torch.ones(instances, width))
        self.relevance = nn.Parameter(torch.zeros(instances, 1))
        self.head = nn.Linear(instances * width, num_classes)
        self.gain = (instances * width) ** -0.5  # features of about unit length suit the usual rates

    @torch.no_grad()
    def fit_statistics(self, embeddings: Iterable[Tensor]) -> None:
        """Learn each feature's mean and spread, from training scans' embeddings without a batch axis."""
        mean, variance = mean_and_variance(embeddings)
        self.centre.copy_(mean)
        self.scale.copy_(soft_scale(variance.clamp(min=1e-8).sqrt()))

    def features(self, embedding: Tensor) -> Tensor:
        weights = self.relevance.softmax(0) * self.relevance.shape[0]
        return ((embedding - self.centre) * (self.scale * weights * self.gain)).flatten(1)

    def forward(self, embedding: Tensor) -> Tensor:
        return self.head(self.features(embedding))


class MINiTDino(TissueHybrid):
    """Slices along three axes through DINOv2's first layers, beside a linear path on tissue maps.

    For a number (`num_classes=1`), that path also sees each part's volume beside the training mean's.

    The transformer's outputs are `readout(embed(x))`. Volumes have a background of zero, any unit of
    brightness, and left to right as their first spatial axis. `encoder.sizes` holds the arguments with which
    `backbone=None` builds the same architecture, so a state dict loads with no download.

    Args:
        in_channels, img_size, num_classes: it maps `(B, in_channels, *img_size)` to `(B, num_classes)`.
        backbone: a DINOv2's Hugging Face name or folder, or None for random weights. The default's
            weights are under the Apache 2.0 licence.
        num_layers: how many of its layers are kept.
        finetune_layers: how many of those, from the last, are trained. All of them frees the patch
            embedding too.
        transformer_share: see `Hybrid`. By default a half for classes, and a quarter for a number.
        hidden_size, mlp_dim, num_heads, patch_size: read only with `backbone=None`.
    """

    head_names = ("readout.head",)

    def __init__(
        self,
        in_channels: int = 1,
        img_size: Size = 64,
        num_classes: int = 2,
        backbone: str | None = DEFAULT_BACKBONE,
        num_layers: int = 3,
        finetune_layers: int = 0,
        transformer_share: float | None = None,
        hidden_size: int = 384,
        mlp_dim: int = 1536,
        num_heads: int = 6,
        patch_size: int = 14,
    ) -> None:
        shape = triple(img_size, "img_size")
        encoder = dino_for_slices(shape, backbone, num_layers, hidden_size, mlp_dim, num_heads, patch_size)
        if not 0 <= finetune_layers <= num_layers:
            raise ValueError(f"finetune_layers must be from 0 to {num_layers}, got {finetune_layers}.")
        volumes = LocalVolume(shape) if num_classes == 1 else None
        cells = math.prod(volumes.cells) if volumes else 0
        if transformer_share is None:
            transformer_share = 0.25 if volumes else 0.5
        super().__init__(in_channels, shape, num_classes, transformer_share, cells)
        self.volumes = volumes
        self.volume_cells = cells
        self.slabs = SLABS
        self.finetune_layers = finetune_layers
        self.encoder = encoder
        self.encoder.requires_grad_(finetune_layers == num_layers)
        self.encoder.layers[num_layers - finetune_layers :].requires_grad_()
        self.readout = InstanceReadout(in_channels * 3 * SLABS**3, encoder.sizes["hidden_size"], num_classes)

    def embed(self, images: Tensor) -> Tensor:
        """`(B, instances, hidden_size)`: the mean token in each cell of each slab of each axis.

        Unless layers are fine-tuned, nothing that is trained or fitted changes it, so it can be cached.
        """
        volumes = unit_brightness(self.input(images).flatten(0, 1)[:, None]) / 2  # the brain is mid-grey
        tokens = self.encoder.embed_slices(volumes, self.input.expected[1:], self.slabs)
        by_axis = tokens.reshape(images.shape[0], self.input.expected[0], 3, -1).transpose(1, 2)
        return by_axis.reshape(images.shape[0], -1, self.readout.centre.shape[1])

    def linear_features(self, x: Tensor) -> Tensor:
        features = self._tissue_features(x)
        if self.volumes is not None:
            cells = self.volumes(self.input(x)[:, :1], self.mean[None, :1])
            features = torch.cat([features, with_mirror(cells).flatten(1)], 1)
        return features

    def feature_scale(self, spread: Tensor) -> Tensor:
        if self.volumes is None:
            return soft_scale(spread)
        tissues, volumes = spread.split([len(spread) - self.volume_cells, self.volume_cells])
        return torch.cat([TISSUE_WEIGHT * scale_to_variance(tissues), scale_to_variance(volumes)])

    def forward_features(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        """What the readout's head sees, `(B, instances * hidden_size)`."""
        return self.readout.features(self.embed(x) if embedding is None else embedding)

    def transformer_outputs(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        return self.readout(self.embed(x) if embedding is None else embedding)

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        """Given `embed(x)` as `embedding`, the backbone does not run."""
        return self._with_linear_path(self.transformer_outputs(x, embedding), x)
