"""`MINiTRobust` and `AnatomyRidge` as members: readouts of what they measure against the template."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from monai_neurotx.members.backbone import backbone_arguments, backbone_weights, load_backbone
from monai_neurotx.members.base import Member
from monai_neurotx.members.description import Fitting
from monai_neurotx.members.linear.fitting import Solution
from monai_neurotx.members.readout import ReadoutNetwork
from monai_neurotx.transforms.template import load_template
from monai_neurotx.views.subjects import Subjects
from monai_neurotx.views.volumes import Embedding


class BesideMaps(ReadoutNetwork):
    """Of a network that reads tissue maps, local volumes and a transformer's features, in that order."""

    part_kinds: Sequence[slice] = (slice(2), slice(2, 3))

    def store_parts(self, parts: list[Solution]) -> None:
        self.network.part_weight.copy_(torch.from_numpy(np.hstack([part.weight for part in parts])))
        self.network.part_bias.copy_(torch.from_numpy(np.stack([part.bias for part in parts])))

    def parts(self) -> dict[str, Member]:
        weight = self.network.part_weight.cpu().numpy()
        biases = self.network.part_bias.cpu().numpy()
        is_map = np.arange(weight.shape[1]) < sum(self.network.view_widths[:2])
        (ridge,) = self.harmonisable()
        return {
            "linear_path": copy.copy(ridge).with_weights(weight * is_map, biases[0]),
            "transformer": copy.copy(ridge).with_weights(weight * ~is_map, biases[1]),
        }


class RobustNetwork(BesideMaps):
    @cached_property
    def view(self) -> Embedding:
        return Embedding("robust", self.network, [self.network.template, *self.network.encoder.parameters()])

    def kinds(self) -> list[tuple[int, float]]:
        return list(zip(self.network.view_widths, (1, 1, self.network.token_weight), strict=True))

    def before_training(self, subjects: Subjects, backbone: str | None) -> None:
        load_backbone(self.network, backbone)
        self.network.set_template(torch.from_numpy(load_template(max(self.network.shape))[0]))

    def stored_arguments(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        return backbone_arguments(self.network, overrides) | {"token_weight": self.network.token_weight}

    def describe(self, fitting: Fitting) -> list[str]:
        network = self.network
        return [
            f"The model was {fitting.model}, a ridge regression on three views of each brain.",
            "Shading was first removed, and grey and white matter were brought to fixed intensities, from "
            "each scan's own histogram.",
            "The views were coarse tissue maps, the Jacobian of a demons registration to the MNI152 "
            f"template, and the tokens of {6 * network.encoder.grid} slices after the first "
            f"{len(network.encoder.layers)} layers of a frozen DINOv2 (Oquab et al., 2023) with "
            f"{backbone_weights(fitting)}, averaged into {3 * network.slabs**3} instances in the manner of "
            "MINiT (Singla et al., 2022).",
            f"They were scaled to total variances of 1, 1 and {network.token_weight:g}.",
            *self.describe_readout(fitting),
        ]


class AnatomyNetwork(ReadoutNetwork):
    within_sites = True

    @cached_property
    def view(self) -> Embedding:
        return Embedding("anatomy", self.network, [self.network.template, self.network.voxels.float()])

    def before_training(self, subjects: Subjects, backbone: str | None) -> None:
        self.network.set_template(torch.from_numpy(load_template()[0]))

    def describe(self, fitting: Fitting) -> list[str]:
        return [
            f"The model was {fitting.model}, a ridge regression on the inside of each brain.",
            "Grey and white matter were brought to fixed intensities, and the affine registration to the "
            "MNI152 template was refitted without the brain's outline.",
            "The features were the intensity and the log Jacobian of a demons registration, each relative to "
            "its local mean, and coarse tissue maps. They were averaged over the hemispheres, the outer "
            "12 mm or so were left out, and the three kinds had equal total variances.",
            *self.describe_readout(fitting),
        ]
