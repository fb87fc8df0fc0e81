"""What the members that hold a pretrained DINOv2 share."""

from collections.abc import Mapping
from typing import Any

from monai_neurotx.members.description import Fitting
from monai_neurotx.networks.blocks.dino import load_dino
from monai_neurotx.utils.errors import InputError


def load_backbone(network: Any, backbone: str | None) -> None:
    """A run's own config builds the network without the backbone's weights."""
    try:
        if backbone:
            encoder = load_dino(backbone, network.encoder.grid, len(network.encoder.layers))
            network.encoder.load_state_dict(encoder.state_dict())
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot load the backbone into network_def: {str(error)[:600]}") from error


def backbone_arguments(network: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Those that build the same architecture with no download."""
    sizes = network.encoder.sizes
    for name, size in sizes.items():
        if overrides.get(name, size) != size:
            raise InputError(f"The backbone decides {name}, which is {size}. Leave it unset.")
    return {"backbone": None, **sizes}


def backbone_weights(fitting: Fitting) -> str:
    """For the methods, to follow "with"."""
    backbone = fitting.settings.get("backbone")
    return "random weights" if backbone == "none" else f"the weights of {backbone or 'an earlier run'}"
