"""Simple models fitted on a run's own training and validation participants, kept as plain arrays."""

import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.target import Target
from monai_neurotx.engines.ridge import evenly, feature_rows, fit_ridge
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import atomic, check_version

FORMAT_VERSION = 1
VOXEL_GRID = 32
# The geometric mean takes up to 30 eigendecompositions for each series, so it is given a sample.
REFERENCE_SERIES = 100
CONFOUNDS = {"site": lambda scan: scan.site, "scan_length": lambda scan: scan.qc.get("time_points")}

Load = Callable[[Scan], Tensor]
Arrays = dict[str, np.ndarray]


def _voxels(volume: Tensor) -> np.ndarray:
    grid: Any = [min(VOXEL_GRID, side) for side in volume.shape[1:]]
    return F.adaptive_avg_pool3d(volume, grid).flatten().numpy()


def connectomes(series: Tensor, whitening: np.ndarray) -> np.ndarray:
    """The Pearson connectome, then the tangent one at the reference that `whitening` stands for."""
    from nilearn.connectome import sym_matrix_to_vec
    from sklearn.covariance import ledoit_wolf

    signals = series.double().numpy().T
    with np.errstate(divide="ignore", invalid="ignore"):
        pearson = np.nan_to_num(np.corrcoef(signals.T))
    # nilearn's own transform needs a pickled estimator and at least two series.
    values, vectors = np.linalg.eigh(whitening @ ledoit_wolf(signals)[0] @ whitening)
    tangent = vectors * np.log(values.clip(min=1e-12)) @ vectors.T
    return np.concatenate([sym_matrix_to_vec(matrix, discard_diagonal=True) for matrix in (pearson, tangent)])


def _features(image: Tensor, arrays: Arrays) -> np.ndarray:
    return connectomes(image, arrays["whitening"]) if "whitening" in arrays else _voxels(image)


def _ridges(arrays: Arrays) -> tuple[str, ...]:
    return ("pearson_ridge", "tangent_ridge") if "whitening" in arrays else ("voxel_ridge",)


def fit_baselines(scans: Sequence[Scan], target: Target, load: Load) -> Arrays:
    """The ridge models. This is the slow part, and depends only on the scans and their labels."""
    arrays = {}
    if load(scans[0]).ndim == 2:
        from nilearn.connectome import ConnectivityMeasure

        reference = [load(scan).double().numpy().T for scan in evenly(scans, REFERENCE_SERIES)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Maximum number of iterations")  # any near point serves
            arrays["whitening"] = ConnectivityMeasure(kind="tangent").fit(reference).whitening_
    owners, rows = feature_rows(scans, lambda scan: _features(load(scan), arrays))
    names = _ridges(arrays)
    for name, part in zip(names, np.split(rows, len(names), axis=1), strict=True):
        arrays[f"{name}_weight"], arrays[f"{name}_bias"], _ = fit_ridge(part, owners, target)
    return arrays


def fit_guesses(scans: Sequence[Scan], target: Target) -> Arrays:
    """What can be guessed with no image: from nothing, from the site alone, and from scan length alone."""
    values = target.values(scan.label for scan in scans)
    if target.classes:
        wanted = np.eye(target.outputs)[values]
        arrays = {"constant": np.eye(target.outputs)[wanted.sum(0).argmax()]}
    else:
        wanted = values[:, None]
        arrays = {"constant": np.median(wanted, axis=0)}
    arrays["overall"] = wanted.mean(0)
    for name, read in CONFOUNDS.items():
        cells = np.array([str(read(scan)) for scan in scans])
        if len(levels := np.unique(cells)) > 1:
            # Each level's mean, with one imagined average scan so that a rare level says little.
            means = [np.mean([arrays["overall"], *wanted[cells == level]], axis=0) for level in levels]
            arrays |= {f"{name}_levels": levels, f"{name}_means": np.array(means)}
    return arrays


def score_baselines(arrays: Arrays, scans: Sequence[Scan], target: Target, load: Load) -> Arrays:
    """Each baseline's probabilities or numbers, `(N, outputs)`."""
    names = _ridges(arrays)
    outputs: dict[str, list[np.ndarray]] = {name: [] for name in names}
    with torch.no_grad():
        for scan in tqdm(scans, desc="Scoring the baselines", unit="scan", delay=3, leave=False):
            for name, part in zip(names, np.split(_features(load(scan), arrays), len(names)), strict=True):
                outputs[name].append(arrays[f"{name}_weight"] @ part + arrays[f"{name}_bias"])
    raw = {name: np.array(rows) for name, rows in outputs.items()}
    if len(raw) > 1:
        raw["combined_ridge"] = np.mean(list(raw.values()), axis=0)
    constant = np.tile(arrays["constant"], (len(scans), 1))
    return {name: target.decode(rows) for name, rows in raw.items()} | {
        "majority" if target.classes else "median": constant
    }


def score_confounds(arrays: Arrays, scans: Sequence[Scan]) -> Arrays:
    scores = {}
    for name, read in CONFOUNDS.items():
        if f"{name}_levels" in arrays:
            means = dict(zip(arrays[f"{name}_levels"], arrays[f"{name}_means"], strict=True))
            if any(str(read(scan)) in means for scan in scans):
                scores[name] = np.array([means.get(str(read(scan)), arrays["overall"]) for scan in scans])
    return scores


def save_arrays(arrays: Arrays, path: Path) -> None:
    with atomic(path) as partial:
        np.savez(partial, allow_pickle=False, **{**arrays, "format_version": np.array(FORMAT_VERSION)})


def load_arrays(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the baselines in {path}: {error}.") from error
    check_version(
        path, {"format_version": arrays.pop("format_version", np.array(None)).item()}, FORMAT_VERSION
    )
    return arrays
