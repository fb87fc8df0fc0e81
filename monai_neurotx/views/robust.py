"""The views that make a model hold on other scanners: simulated copies, and the targets of pretraining."""

import torch
from torch import Tensor

from monai_neurotx.networks.blocks.contrast import StandardContrast
from monai_neurotx.networks.blocks.deformation import LocalVolume
from monai_neurotx.networks.nets.minit_pretrained import SHAPE, by_patch, on_grid
from monai_neurotx.transforms.scanner import RandScanner
from monai_neurotx.transforms.template import load_template
from monai_neurotx.views.base import View, digest

VERSION = 1  # Raise it with any change to what `PatchMaps` computes.
SCANNER_VERSION = 1  # Raise it with any change to what `RandScanner` computes.


class PatchMaps(View):
    """The tissue maps and local volumes that `PretrainedMINiT` estimates, in the order of its features."""

    key = str(VERSION)

    def __init__(self) -> None:
        super().__init__("patch_maps")
        self.contrast = StandardContrast(SHAPE)
        self.volumes = LocalVolume(SHAPE)
        self.template = self.contrast(torch.from_numpy(load_template(SHAPE[0])[0])[None, None])

    def __call__(self, batch: Tensor) -> Tensor:
        brains = self.contrast(on_grid(batch))
        return by_patch(self.contrast.tissue_maps(brains), self.volumes(brains, self.template))


class OnOtherScanners(View):
    """A view of `copies` of each scan from `RandScanner`, `(B, copies, ...)`.

    A scan's values seed its copies, so they are the same in every fold and job, and can be cached.
    """

    def __init__(self, view: View, copies: int) -> None:
        super().__init__(f"{view.name}_copies")
        self.view = view
        self.copies = copies

    @property
    def key(self) -> str | None:
        return self.view.key and f"{self.copies}-{SCANNER_VERSION}-{self.view.key}"

    def __call__(self, batch: Tensor) -> Tensor:
        return torch.stack([self._of_copies(scan) for scan in batch])

    def _of_copies(self, scan: Tensor) -> Tensor:
        scanner = RandScanner(prob=1.0).set_random_state(int(digest(scan)[:7], 16))
        return torch.cat([self.view(scanner(scan)[None]) for _ in range(self.copies)])  # type: ignore[operator]
