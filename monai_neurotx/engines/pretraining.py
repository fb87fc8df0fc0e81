"""The objective of pretraining: to predict a scan's maps from its copy on a simulated scanner."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from monai_neurotx.networks.blocks.geometry import Size
from monai_neurotx.networks.nets.minit_pretrained import PATCH_FEATURES, PretrainedMINiT


class MapPredictor(PretrainedMINiT):
    """A `PretrainedMINiT` without a head, whose outputs are the maps that pretraining asks for.

    Args:
        img_size: of the scans.
        weights: to start from, as in `PretrainedMINiT`. None starts from scratch.
        sampled_blocks: of the 64 in a training step. Those with more brain are likelier. The others give NaN.
        sizes: further arguments of `PretrainedMINiT`, such as `num_layers`.
    """

    def __init__(
        self, img_size: Size = 64, weights: str | None = None, sampled_blocks: int = 32, **sizes: Any
    ) -> None:
        super().__init__(img_size=img_size, weights=weights, **sizes)
        del self.head, self.origin, self.tuned
        if not 1 <= sampled_blocks <= self.blocks.num_blocks:
            raise ValueError(f"sampled_blocks must be from 1 to 64, got {sampled_blocks}.")
        self.sampled_blocks = sampled_blocks
        self.sizes = sizes
        self.from_scratch = not weights

    @torch.no_grad()
    def initialise(self, images: Iterable[Tensor]) -> None:
        """Measure the mean brain of these scans, each `(1, X, Y, Z)`, and start the weights from it."""
        brains = (self.brains(image[None])[0] for image in images)
        self.scaling.fit_statistics(side for brain in brains for side in (brain, brain.flip(1)))
        # A patch's difference from the mean brain can only be read beside the anatomy at that place.
        anatomy = self.blocks.patches.cut(self.blocks.cut(self.scaling.mean[None] / self.scaling.spread)[0])
        anatomy -= 0.8 * anatomy.mean(2, keepdim=True)
        projection = 0.075 * torch.randn(anatomy.shape[2], self.block_head.in_features)
        self.blocks.block_embedding[:, 1:] = anatomy @ projection
        assert self.blocks.tokens.position is not None
        nn.init.normal_(self.blocks.tokens.position, std=0.3)
        self.block_head.weight *= 0.1

    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        brains = self.scaling(self.brains(images))
        if not self.training:
            return self._maps(self.blocks(brains)).flatten(1)
        brain_in_block = self.blocks.cut(self.scaling.mean[None])[0].flatten(1).mean(1)
        chosen = torch.multinomial(brain_in_block.sqrt() + 0.02, self.sampled_blocks)
        encoded = self.blocks.encode(self.blocks.cut(brains)[:, chosen], self.blocks.block_embedding[chosen])
        maps = self._maps(encoded)
        unknown = maps.new_full((len(maps), self.blocks.num_blocks, maps.shape[2]), torch.nan)
        return unknown.index_copy(1, chosen, maps).flatten(1)

    def flip(self, images: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        """An augmentation, which exchanges left and right in half of the batches."""
        return (images.flip(2), maps[:, self.mirror]) if torch.rand(()) < 0.5 else (images, maps)


class MapLoss(nn.Module):
    """The share of the maps' variance between scans that the outputs leave unexplained. NaN is passed over.

    Args:
        maps: those of some training scans, `(scans, features)`, which give the mean and the spread.
        mirror: the order of the features in a mirrored brain.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, maps: Tensor, mirror: Tensor) -> None:
        super().__init__()
        maps = torch.cat([maps, maps[:, mirror.cpu()]])
        # One spread for each kind of map, so that places which hardly vary count for little.
        variance = maps.var(0).view(-1, PATCH_FEATURES).mean(0)
        self.register_buffer("mean", maps.mean(0))
        self.register_buffer("spread", (variance + 1e-8).sqrt().repeat(len(mirror) // PATCH_FEATURES))

    def forward(self, outputs: Tensor, maps: Tensor) -> Tensor:
        errors = outputs - (maps - self.mean) / self.spread
        return errors.nan_to_num().square().sum() / errors.isfinite().sum()
