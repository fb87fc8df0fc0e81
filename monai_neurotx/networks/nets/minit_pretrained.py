"""A MINiT that was pretrained, without labels, to map the anatomy of a brain from any scanner."""

from pathlib import Path
from pickle import UnpicklingError

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from monai_neurotx.networks.blocks.contrast import StandardContrast
from monai_neurotx.networks.blocks.deformation import LocalVolume
from monai_neurotx.networks.blocks.geometry import Size, VolumeInput, with_mirror
from monai_neurotx.networks.blocks.readout import Readout, add_template_and_parts, check_copies
from monai_neurotx.networks.blocks.scaling import Standardisation
from monai_neurotx.networks.nets.minit import MINiT

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights" / "minit_pretrained.pt"
SHAPE = (64, 64, 64)
PATCH_FEATURES = 12  # four tissue maps, and the local volume of each eighth of the patch
RANDOM, GIVEN, SHIPPED = range(3)  # where the weights came from


def on_grid(images: Tensor) -> Tensor:
    """Resampled to the 64 voxels a side that the transformer reads."""
    return F.interpolate(images, [64, 64, 64], mode="trilinear")


def by_patch(tissues: Tensor, volumes: Tensor) -> Tensor:
    """Tissue maps `(B, 4, 16, 16, 16)` and local volumes `(B, 1, 32, 32, 32)` in the features' order."""
    eighths = rearrange(volumes, "b 1 (x i) (y j) (z k) -> b (i j k) x y z", i=2, j=2, k=2)
    maps = torch.cat([tissues, eighths], 1)
    return rearrange(maps, "b c (x i) (y j) (z k) -> b (x y z i j k c)", i=4, j=4, k=4)


def _mirror_order() -> Tensor:
    """For each feature, the index of the same feature in the other hemisphere."""
    tissues, volumes = torch.arange(PATCH_FEATURES * 16**3).split([4 * 16**3, 32**3])
    tissues = tissues.view(1, 4, 16, 16, 16)
    volumes = volumes.view(1, 1, 32, 32, 32)
    return by_patch(tissues, volumes)[0].argsort()[by_patch(tissues.flip(2), volumes.flip(2))[0]]


class PretrainedMINiT(MINiT):
    """A `MINiT` with pretrained weights, and a new linear head on its features.

    It takes prepared T1w brains, as `PrepareT1w` gives them, in any unit of brightness. It gives each a
    standard contrast, and estimates the tissues and the local volume at each patch of each block. Those
    estimates are its features. The bundles fit the head by ridge regression.

    Args:
        in_channels: must be 1.
        img_size: of the input. The transformer reads it resampled to 64 voxels a side.
        num_classes: Number of outputs; 1 for regression.
        weights: "shipped", the `models/model.pt` of a `pretrain` job, or None for random weights.
        with_maps: the head also reads the tissue maps and local volumes as they are measured, against the
            brain that is given to `set_template`. The bundles turn this on.
        copies: of each training scan from simulated scanners, in the fit of the head.
        finetune: whether the bundles go on to train the whole network. The setting `epochs` turns it on.
        hidden_size, mlp_dim, num_layers, num_heads: as in `MINiT`. They must be those of the weights.

    Example:
        >>> import torch
        >>> PretrainedMINiT().forward_features(torch.rand(1, 1, 64, 64, 64)).shape
        torch.Size([1, 49152])
    """

    head_names = ("head",)
    mirror: Tensor
    template: Tensor

    def __init__(
        self,
        in_channels: int = 1,
        img_size: Size = 64,
        num_classes: int = 2,
        weights: str | Path | None = "shipped",
        with_maps: bool = False,
        copies: int = 4,
        finetune: bool = False,
        hidden_size: int = 128,
        mlp_dim: int = 192,
        num_layers: int = 3,
        num_heads: int = 4,
    ) -> None:
        if in_channels != 1:
            raise ValueError(f"in_channels must be 1, for a T1w brain, got {in_channels}.")
        super().__init__(1, SHAPE, 4, hidden_size, mlp_dim, num_layers, num_heads, act="GEGLU", pool="none")
        self.copies = check_copies(copies)
        self.finetune = finetune
        self.input = VolumeInput(1, img_size)
        self.contrast = StandardContrast(SHAPE)
        self.scaling = Standardisation((1, *SHAPE))
        self.block_head = nn.Linear(hidden_size, PATCH_FEATURES)
        self.register_buffer("mirror", _mirror_order(), persistent=False)
        del self.head  # the weights have none
        if weights:
            self._load(SHIPPED_WEIGHTS if weights == "shipped" else weights)
        self.view_widths = [4 * 16**3, 32**3, len(self.mirror)] if with_maps else [len(self.mirror)]
        self.head = Readout(sum(self.view_widths), num_classes)
        self.volumes = LocalVolume(SHAPE) if with_maps else None
        if with_maps:
            add_template_and_parts(self, SHAPE)
        origin = SHIPPED if weights == "shipped" else GIVEN if weights else RANDOM
        self.register_buffer("origin", torch.tensor(origin))
        self.register_buffer("tuned", torch.tensor(False))  # whether a fine-tuning was kept

    def _load(self, path: str | Path) -> None:
        try:
            self.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        except (RuntimeError, EOFError, TypeError, UnpicklingError) as error:
            raise ValueError(
                f"{path} holds no pretrained weights for a network of these sizes. Give the sizes that they "
                "were pretrained with, or train the preset minit from scratch."
            ) from error

    def set_template(self, template: Tensor) -> None:
        """Measure local volumes against this stripped T1w brain, `(X, Y, Z)`, which fills the same box."""
        self.template.copy_(self.contrast(on_grid(template[None, None].to(self.template))))

    def brains(self, images: Tensor) -> Tensor:
        """On the network's grid, in the standard contrast."""
        return self.contrast(on_grid(self.input(images)))

    def _maps(self, encoded: Tensor) -> Tensor:
        """From the blocks' tokens to `(B, blocks, patches * PATCH_FEATURES)`."""
        tokens = encoded.reshape(encoded.shape[0], encoded.shape[1], -1, self.block_head.in_features)
        return self.block_head(self.norm(tokens)).flatten(2)

    def _features(self, brains: Tensor) -> Tensor:
        maps = self._maps(self.blocks(self.scaling(brains))).flatten(1)
        return maps + maps[:, self.mirror] / 3  # as `with_mirror` does

    def forward_features(self, images: Tensor) -> Tensor:
        """`(B, 1, X, Y, Z)` to the 64 blocks' features side by side, `(B, 64 * 768)`."""
        return self._features(self.brains(images))

    def embed(self, images: Tensor) -> Tensor:
        """What the head reads: any measured maps, and then the features."""
        brains = self.brains(images)
        views = [self._features(brains)]
        if self.volumes is not None:
            maps = [self.contrast.tissue_maps(brains), self.volumes(brains, self.template)]
            views = [with_mirror(each).flatten(1) for each in maps] + views
        return torch.cat(views, 1)

    def forward(self, images: Tensor, embedding: Tensor | None = None) -> Tensor:
        """`(B, 1, X, Y, Z)` to logits `(B, num_classes)`. Given `embed(images)`, only the head runs."""
        return self.head(self.embed(images) if embedding is None else embedding)
