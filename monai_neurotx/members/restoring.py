"""The member that stands for a module. This is the one place that asks a network for its class."""

from functools import singledispatch
from typing import Any

from torch import nn

from monai_neurotx.members.base import Member
from monai_neurotx.members.combinations import Average, SiteCorrected
from monai_neurotx.members.dino import DinoNetwork
from monai_neurotx.members.hybrid import HybridNetwork
from monai_neurotx.members.linear_model import RidgeNetwork
from monai_neurotx.members.network import Network
from monai_neurotx.members.pretrained import PretrainedNetwork
from monai_neurotx.members.robust import AnatomyNetwork, RobustNetwork
from monai_neurotx.networks.adapted import Adapted
from monai_neurotx.networks.ensemble import FoldEnsemble
from monai_neurotx.networks.nets.anatomy_ridge import AnatomyRidge
from monai_neurotx.networks.nets.hybrid import Hybrid
from monai_neurotx.networks.nets.linear import LinearModel
from monai_neurotx.networks.nets.minit_dino import MINiTDino
from monai_neurotx.networks.nets.minit_pretrained import PretrainedMINiT
from monai_neurotx.networks.nets.minit_robust import MINiTRobust
from monai_neurotx.utils.errors import InputError


@singledispatch
def member_of(network: nn.Module) -> Member:
    """A network that needs a member of its own is added with `member_of.register(NETWORK, MEMBER)`."""
    return Network(network)


member_of.register(LinearModel, RidgeNetwork)
member_of.register(Hybrid, HybridNetwork)
member_of.register(MINiTDino, DinoNetwork)
member_of.register(AnatomyRidge, AnatomyNetwork)
member_of.register(MINiTRobust, RobustNetwork)
member_of.register(PretrainedMINiT, PretrainedNetwork)
member_of.register(FoldEnsemble, lambda folds: Average([*map(member_of, folds.members)], folds.scales))


@member_of.register
def _adapted(adapted: Adapted) -> Member:
    member = SiteCorrected(member_of(adapted.network), mixing=adapted.mixing if adapted.num_mixed else None)
    return member.corrected_by(adapted.scale.item(), adapted.offset.cpu().numpy())


def trainable(network: nn.Module, **options: Any) -> Network:
    """The member of one network, with the `options` of `Network`."""
    kind = type(member_of(network))
    if not issubclass(kind, Network):
        raise InputError(
            "An adapted run's config cannot train, nor can an ensemble's. Use that of its source, or for an "
            "adapted run set pretrained to it."
        )
    return kind(network, **options)
