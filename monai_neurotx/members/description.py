"""What members share when they describe themselves for a paper's methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.members.linear.fitting import PENALTIES
from monai_neurotx.networks.nets.cnn import CNN3D, MICNN
from monai_neurotx.networks.nets.linear import ConnectomeRidge, IntensityRidge
from monai_neurotx.networks.nets.mhatc import MHATC
from monai_neurotx.networks.nets.mhatc_plus import MHATCPlus
from monai_neurotx.networks.nets.mignit import MiGNiT
from monai_neurotx.networks.nets.minit import MINiT
from monai_neurotx.networks.nets.minit_small import MINiTSmall
from monai_neurotx.networks.nets.mvnit import MVNiT
from monai_neurotx.networks.nets.nit import NiT

ARCHITECTURES: dict[type[nn.Module], str] = {
    MINiT: "a multiple instance neuroimage transformer, or MINiT (Singla et al., 2022)",
    MiGNiT: "a MINiT with global attention between its blocks (Singla et al., 2022)",
    NiT: "a vision transformer over 3D patches (Singla et al., 2022)",
    MVNiT: "a multi-view neuroimage transformer (Singla et al., 2022)",
    CNN3D: "a 3D convolutional network (after Singla et al., 2022)",
    MICNN: "a multiple-instance convolutional network (after Singla et al., 2022)",
    MINiTSmall: "a narrow MINiT (Singla et al., 2022) on each scan's difference from the training mean",
    MHATC: "a multi-head attention encoder with temporal consolidation, or MHATC (Jha et al., 2022)",
    MHATCPlus: "a shallow attention encoder after MHATC (Jha et al., 2022) with second-order pooling",
}
TISSUE_MAPS = "coarse maps of fluid, grey matter, white matter and brightness"
LINEAR_PATHS: dict[type[nn.Module], str] = {
    MINiTSmall: TISSUE_MAPS,
    ConnectomeRidge: "the matrix logarithm of each scan's shrunk correlation matrix and each region's "
    "rate of change",
    IntensityRidge: "the mean and spread of the intensity in small cells",
    MHATCPlus: "connectivity in tangent space (Varoquaux et al., 2010) and each region's rate of change",
}
PENALTY = (
    f"Each ridge penalty was chosen from {len(PENALTIES)} values by cross-validation within the training and "
    "validation participants."
)


@dataclass(frozen=True)
class Fitting:
    """What a member cannot know of how it was fitted.

    Args:
        model: the preset's name.
        settings: those of the training.
        training: how gradient descent went, to follow "was", as in "trained with AdamW". Empty if none did.
        one_of_several: it stands for all folds, so it must give no number that was fitted in one.
        cohorts_left_out: how many, in turn, if its prediction intervals come from their errors.
    """

    model: str
    target: Target
    settings: Mapping[str, Any]
    training: str
    one_of_several: bool = False
    cohorts_left_out: int = 0


def architecture(network: nn.Module) -> str:
    """A subclass may differ in any way, so it is not given its parent's description."""
    return ARCHITECTURES.get(type(network), f"a network of the class {type(network).__name__}")
