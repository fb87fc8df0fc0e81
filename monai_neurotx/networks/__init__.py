"""The networks of both papers, as plain `nn.Module`s."""

from monai_neurotx.networks.author_checkpoints import load_author_checkpoint
from monai_neurotx.networks.nets.cnn import CNN3D, MICNN
from monai_neurotx.networks.nets.mhatc import MHATC
from monai_neurotx.networks.nets.mhatc_plus import MHATCPlus
from monai_neurotx.networks.nets.mignit import MiGNiT
from monai_neurotx.networks.nets.minit import MINiT
from monai_neurotx.networks.nets.minit_dino import MINiTDino
from monai_neurotx.networks.nets.minit_pretrained import PretrainedMINiT
from monai_neurotx.networks.nets.minit_robust import MINiTRobust
from monai_neurotx.networks.nets.mvnit import MVNiT
from monai_neurotx.networks.nets.nit import NiT
from monai_neurotx.networks.presets import create_network, list_networks

__all__ = [
    "CNN3D",
    "MHATC",
    "MICNN",
    "MHATCPlus",
    "MINiT",
    "MINiTDino",
    "MINiTRobust",
    "MVNiT",
    "MiGNiT",
    "NiT",
    "PretrainedMINiT",
    "create_network",
    "list_networks",
    "load_author_checkpoint",
]
