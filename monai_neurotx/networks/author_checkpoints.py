"""Import the `nit.pt` and `minit.pt` that the MINiT authors published."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monai_neurotx.networks.presets import create_network

# In evaluation, the authors' MINiT skips layers 1 and 5 of its six.
_MINIT_LAYERS = (0, 2, 3, 4)

# Our names and theirs, for a tensor or for a module's weight and bias.
_LAYER = {
    "attentions.0.norm": "0.fn.norm",
    "attentions.0.qkv": "0.fn.fn.to_qkv",
    "attentions.0.out": "0.fn.fn.to_out.0",
    "norm": "1.fn.norm",
    "mlp.linear1": "1.fn.fn.net.0",
    "mlp.linear2": "1.fn.fn.net.3",
}
_NIT = {
    "patches.project": "patch_to_embedding",
    "tokens.class_token": "cls_token",
    "tokens.position": "pos_embedding",
    "norm": "mlp_head.0",
    "head": "mlp_head.1",
} | {
    f"encoder.layers.{layer}.{ours}": f"transformer.layers.{layer}.{theirs}"
    for layer in range(4)
    for ours, theirs in _LAYER.items()
}
_MINIT = {
    "blocks.block_embedding": "block_embeddings",
    "blocks.patches.project": "vit.to_patch_embedding.1",
    "blocks.tokens.class_token": "vit.cls_token",
    "blocks.tokens.position": "vit.pos_embedding",
    "norm": "vit.mlp_head.0",
    "block_head": "vit.mlp_head.1",
    "head": "linear",
} | {
    f"blocks.encoder.layers.{index}.{ours}": f"vit.transformer.layers.{layer}.{theirs}"
    for index, layer in enumerate(_MINIT_LAYERS)
    for ours, theirs in _LAYER.items()
}


def _not_a_checkpoint(path: str | Path, reason: str) -> ValueError:
    return ValueError(f"{path} is not a nit.pt or minit.pt checkpoint of the MINiT authors: {reason}.")


def _read_tensors(path: str | Path) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # unpickling arbitrary bytes can raise nearly anything
            raise _not_a_checkpoint(path, "it cannot be read as a file of tensors") from error
    if not isinstance(content, dict) or not isinstance(content.get("model_state_dict"), dict):
        raise _not_a_checkpoint(path, "it has no 'model_state_dict'")
    return {str(name).removeprefix("module."): value for name, value in content["model_state_dict"].items()}


def read_author_checkpoint(path: str | Path) -> tuple[str, dict[str, Any], dict[str, Tensor]]:
    """The preset's name, the overrides for `create_network`, and a state dict for that network."""
    tensors = _read_tensors(path)
    overrides: dict[str, Any]
    if "block_embeddings" in tensors:
        preset = "minit"
        overrides = {"num_layers": len(_MINIT_LAYERS)}
        names = _MINIT
    else:
        preset = "nit"
        overrides = {}
        names = _NIT
    with torch.device("meta"):
        expected = create_network(preset, **overrides).state_dict()

    state = {}
    for ours, template in expected.items():
        module, _, leaf = ours.rpartition(".")
        theirs = names[ours] if ours in names else f"{names[module]}.{leaf}"
        tensor = tensors.get(theirs)
        if not isinstance(tensor, Tensor):
            raise _not_a_checkpoint(path, f"it has no tensor '{theirs}'")
        if tensor.shape != template.shape:
            shapes = f"{tuple(tensor.shape)} instead of {tuple(template.shape)}"
            raise _not_a_checkpoint(path, f"'{theirs}' has the shape {shapes}")
        state[ours] = tensor
    return preset, overrides, state


def load_author_checkpoint(path: str | Path) -> nn.Module:
    """The `NiT` or `MINiT` in a checkpoint of the MINiT authors, in eval mode.

    Their MINiT evaluates only four of its six layers, so the imported one has those four.

    Raises:
        ValueError: The file is not such a checkpoint.

    Args:
        path: their `nit.pt` or `minit.pt`. The network takes `(B, 1, 64, 64, 64)`.
    """
    preset, overrides, state = read_author_checkpoint(path)
    network = create_network(preset, **overrides)
    network.load_state_dict(state)
    return network.eval()
