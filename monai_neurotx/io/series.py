"""Reading region time series from text, NumPy, MATLAB and CIFTI files."""

import csv
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from monai.data import MetaTensor
from nibabel.cifti2 import Cifti2HeaderError, ParcelsAxis, SeriesAxis
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from monai_neurotx.io.series_layout import Grid, is_matrix, measurements
from monai_neurotx.io.series_text import read_text
from monai_neurotx.utils.errors import InputError, some

SERIES_SUFFIXES = (".1d", ".tsv", ".csv", ".txt", ".npy", ".ptseries.nii", ".mat")
MAX_REGIONS = 2048  # The largest atlases in use have about 1,100. Memory grows with the square.
MAX_TIME_POINTS = 30_000
_MARGIN = 3  # rows or columns of a table that may turn out to be no measurements
_CIFTI = re.compile(r"\.([dp](tseries|scalar|label|conn\w*)|dpconn|pdconn)\.nii$", re.I)
_DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    csv.Error,
    ImageFileError,
    HeaderDataError,
    Cifti2HeaderError,
    ExpatError,
)


def is_cifti(path: Path) -> bool:
    return bool(_CIFTI.search(path.name))


def _check_size(path: Path, rows: int, columns: int, *, transpose: bool = False, margin: int = 0) -> None:
    time_points, regions = (columns, rows) if transpose else (rows, columns)
    if regions > MAX_REGIONS + margin:
        found = f"{'at least ' if transpose else ''}{regions:,} regions, over the limit of {MAX_REGIONS:,}"
    elif time_points > MAX_TIME_POINTS + margin:
        found = f"more than the limit of {MAX_TIME_POINTS:,} time points"
    else:
        return
    raise InputError(
        f"{path} has {found}. Average vertices or voxels over the regions of an atlas, "
        "and set transpose only if rows are regions."
    )


def _not_a_series(path: Path) -> InputError:
    return InputError(
        f"{path} is a connectivity matrix, not a time series. Give the series that it was computed from."
    )


def _read_cifti(path: Path) -> tuple[np.ndarray, list[str]]:
    image: Any = nib.load(path, mmap=False)
    if not isinstance(image, nib.Cifti2Image) or image.ndim != 2:
        raise ValueError("it is not a CIFTI file of two dimensions; export it again as .ptseries.nii")
    axes = [image.header.get_axis(index) for index in range(2)]
    kinds = [type(axis) for axis in axes]
    if kinds[0] is kinds[1]:
        raise _not_a_series(path)
    if set(kinds) != {SeriesAxis, ParcelsAxis}:
        raise InputError(
            f"{path} holds no time series of regions. Give a .ptseries.nii file, "
            "as wb_command -cifti-parcellate makes of a .dtseries.nii file."
        )
    time = kinds.index(SeriesAxis)
    _check_size(path, len(axes[time]), len(axes[1 - time]))
    names = [" ".join(name.split()) for name in axes[1 - time].name]
    return np.moveaxis(image.get_fdata(), time, 0), names


def _read_grid(path: Path, transpose: bool, keep_times: bool) -> Grid:
    check = partial(_check_size, path, transpose=transpose, margin=_MARGIN)
    if path.suffix.lower() == ".mat":
        return read_matlab(path, check)
    if path.suffix.lower() != ".npy":
        return read_text(path, check, indented=path.suffix.lower() == ".1d" and not keep_times)
    stored = np.lib.format.open_memmap(path, mode="r")  # which reads nothing but the header yet
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"it holds {stored.dtype} values; save an array of real numbers")
    _check_shape(path, stored.shape)
    check(*stored.shape)
    return Grid(np.array(stored, dtype=float), [], [])


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or min(shape) < 2:
        raise InputError(
            f"{path} has shape {shape}. A time series needs at least two rows (time points) "
            "and two columns (regions)."
        )


def clean_series(values: np.ndarray) -> MetaTensor:
    """Fill the gaps in `(regions, time)` with each region's mean, and zero the regions without signal."""
    missing = ~(np.abs(values) <= np.finfo(np.float32).max)
    if missing.any():
        present = np.maximum((~missing).sum(axis=1, keepdims=True), 1)
        values = np.where(missing, values.sum(axis=1, where=~missing, keepdims=True) / present, values)
    # Relative to the level, since filtering leaves rounding noise on a constant.
    empty = np.ptp(values, axis=1) <= 1e-7 * np.abs(values[:, 0])
    cleaned = np.array(values, dtype=np.float32, order="C")
    cleaned[empty] = 0
    meta = {"empty_regions": int(empty.sum()), "missing_values": int(missing[~empty].sum())}
    return MetaTensor(cleaned, meta=meta)


def read_series(path: Path, *, transpose: bool = False, keep_times: bool = False) -> MetaTensor:
    """What `LoadTimeSeries` gives. `keep_times` is as for `measurements`."""
    try:
        if is_cifti(path):
            (values, names), blank_rows = _read_cifti(path), 0
        else:
            grid = _read_grid(path, transpose, keep_times)
            values, names = measurements(grid, transpose=transpose, keep_times=keep_times)
            blank_rows = 0 if transpose else grid.blank_rows
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except _DAMAGE as error:
        raise InputError(f"Cannot read the time series {path}: {' '.join(str(error).split())}.") from error
    _check_shape(path, values.shape)
    _check_size(path, *values.shape)
    if is_matrix(values):
        raise _not_a_series(path)
    series = clean_series(values.T)
    if series.meta["empty_regions"] == values.shape[1]:
        raise InputError(f"{path} has no signal: every region is constant or missing. Extract it again.")
    series.meta.update(filename_or_obj=str(path), region_names="\t".join(names), blank_rows=blank_rows)
    return series


_NUMERIC = re.compile(r"double|single|u?int\d+")
# CONN keeps its confounds among the regions.
_CONN_CONFOUND = re.compile(r"(gr[ae]y|white) matter|csf|realignment|scrubbing|effect of .*|qc_.*", re.I)


def read_matlab(path: Path, check_size: Callable[[int, int], None]) -> Grid:
    from scipy.io import matlab

    try:
        variables = {name: (shape, kind) for name, shape, kind in matlab.whosmat(path)}
        if all(name in variables and variables[name][1] == "cell" for name in ("data", "names")):
            wanted = ["data", "names", "conditionweights"]
            return _from_conn(path, matlab.loadmat(path, variable_names=wanted))
        name = _only_matrix(path, variables)
        check_size(*variables[name][0])
        values = matlab.loadmat(path, variable_names=[name])[name]
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(f"{path} is a MATLAB 7.3 file. Save it again with the option -v7.") from error
    except (matlab.MatReadError, zlib.error, ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"{path} is damaged, or no MATLAB file. Save it again with the option -v7."
        ) from error
    if np.iscomplexobj(values):
        raise InputError(f"{path} holds complex numbers. Save the series as real numbers.")
    return Grid(np.array(values, dtype=float), [], [])


def _only_matrix(path: Path, variables: dict[str, tuple[tuple[int, ...], str]]) -> str:
    names = [
        name
        for name, (shape, kind) in variables.items()
        if len(shape) == 2 and min(shape) > 1 and _NUMERIC.fullmatch(kind)
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} is a MATLAB file with {len(names)} matrices, in the variables: {some(list(variables))}. "
            "Save the time series alone, as a matrix of time by regions."
        )
    return names[0]


def _from_conn(path: Path, content: dict[str, Any]) -> Grid:
    weights = content.get("conditionweights", np.empty(0))
    if weights.size and not np.all(weights.flat[0]):
        raise InputError(
            f"{path} holds time points outside its condition. Give CONN's Condition000 files, or save the "
            "condition's time points as a matrix."
        )
    names = [" ".join(" ".join(map(str, name.ravel())).split()) for name in content["names"].ravel()]
    regions = [
        (name, values[:, 0])  # any further columns are principal components
        for name, values in zip(names, content["data"].ravel(), strict=True)
        if not _CONN_CONFOUND.fullmatch(name)
    ]
    return Grid(np.column_stack([values for _, values in regions]).astype(float), [n for n, _ in regions], [])
