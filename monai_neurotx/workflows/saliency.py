"""The saliency map of one prepared volume under a run, and the reference image that the run keeps for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform
from torch import Tensor, nn

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.t1_pipeline import to_raw_grid
from monai_neurotx.engines.ridge import evenly
from monai_neurotx.evaluation.baselines import Load, load_arrays, save_arrays
from monai_neurotx.transforms.volume_io import read_volume
from monai_neurotx.utils.errors import InputError
from monai_neurotx.visualize.rollout import Transformer, attention_rollout
from monai_neurotx.visualize.saliency import volume_saliency
from monai_neurotx.workflows.job import loader_of
from monai_neurotx.workflows.run import Run

REFERENCE = "models/reference.npz"
REFERENCE_SCANS = 100


def save_reference(run: Run, scans: Sequence[Scan], load: Load) -> None:
    """Keep the mean of the training volumes, so that even a single scan can be explained."""
    if run.bundle == "minit":
        chosen = evenly(scans, REFERENCE_SCANS)
        mean = sum(load(scan).numpy() for scan in chosen) / len(chosen)
        save_arrays({"mean": np.asarray(mean)}, run.path / REFERENCE)


def load_reference(run: Run) -> Tensor:
    if not (run.path / REFERENCE).is_file():
        raise InputError(f"{run.path} lacks {REFERENCE}, which saliency needs. Copy the whole run again.")
    return torch.from_numpy(load_arrays(run.path / REFERENCE)["mean"])


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def upright_affine(scan: Scan) -> np.ndarray:
    """The affine of a prepared scan as networks see it: with its axes in RAS order."""
    volume = read_volume(scan.image or scan.source)
    affine = volume.affine.numpy()
    return affine @ inv_ornt_aff(io_orientation(affine), volume.shape[1:])


def check_rollout(network: nn.Module) -> None:
    if not any(isinstance(module, Transformer) for module in network.modules()):
        raise InputError(
            "method rollout needs one of this package's transformers, but the run holds a "
            f"{type(network).__name__}. Set method to gradients."
        )


@dataclass(frozen=True)
class SaliencyMap:
    """`volume` is `(X, Y, Z)` from 0 to 1, on the prepared scan's grid in RAS order."""

    scan: Scan
    volume: np.ndarray
    affine: np.ndarray

    def on_raw_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The map and its affine on the grid of the scan as the user gave it."""
        if self.scan.mask and "to_template" in self.scan.qc:
            return to_raw_grid(self.volume, self.scan.qc["to_template"], self.scan.mask)
        # A scan prepared elsewhere has only had its axes put in order.
        affine = read_volume(self.scan.source).affine.numpy()
        back = ornt_transform(axcodes2ornt("RAS"), io_orientation(affine))
        return np.ascontiguousarray(apply_orientation(self.volume, back)), affine


def scan_saliency(
    run: Run,
    network: nn.Module,
    scan: Scan,
    class_index: int | None = None,
    *,
    method: str = "gradients",
    load: Load | None = None,
) -> SaliencyMap:
    """Explain one prepared scan.

    Args:
        network: the run's network, with its weights.
        class_index: by default, the predicted class.
        method: "gradients" for `volume_saliency`, or "rollout" for `attention_rollout`.
        load: reads a scan for the network. By default, the run's own `preprocessing`.
    """
    load = load or loader_of(run.component("preprocessing"))
    images = load(scan)[None].to(device_of(network))
    if method == "rollout":
        check_rollout(network)
        maps = attention_rollout(network, images, class_index)
    else:
        maps = volume_saliency(network, images, class_index, load_reference(run))
    return SaliencyMap(scan, maps[0].cpu().numpy(), upright_affine(scan))
