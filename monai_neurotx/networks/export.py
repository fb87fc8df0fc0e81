"""Export a network to ONNX, quantise it, and run it through ONNX Runtime."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from monai.networks import eval_mode
from monai.utils import convert_to_numpy, convert_to_tensor
from torch import Tensor, nn


def _require(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} is missing. Install it with: pip install 'monai_neurotx[onnx]'"
        ) from error


def export_onnx(network: nn.Module, example: Tensor, path: str | Path) -> None:
    """Write `network` in eval mode as one file, with input "image", output "pred" and a free batch size.

    `example` is a batch. Every axis but its first is fixed in the file.
    """
    _require("onnxscript")
    first = convert_to_tensor(example[:1], track_meta=False)
    with eval_mode(network):
        torch.onnx.export(
            network,
            (torch.cat([first, first]),),  # the exporter takes an axis of size 1 for a constant
            path,
            input_names=["image"],
            output_names=["pred"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            external_data=False,
            verbose=False,
        )


def quantize(path: str | Path, int8_path: str | Path) -> None:
    """Write a copy of an exported network whose linear layers multiply in int8. It needs no calibration."""
    quantization = _require("onnxruntime.quantization")
    quantization.quantize_dynamic(
        path, int8_path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )


class OnnxNetwork(nn.Module):
    """An exported network as a module, for inference on the CPU with as many threads as PyTorch has."""

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        runtime = _require("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def forward(self, images: Tensor) -> Tensor:
        # One at a time: int8 takes its scales from the whole input, so a batch would mix participants.
        singles = [convert_to_numpy(image.float()) for image in images.split(1)]
        logits = [torch.from_numpy(self.session.run(None, {"image": image})[0]) for image in singles]
        return torch.cat(logits).to(images.device)
