"""Reading region time series from text and NumPy files."""

import csv
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_neurotx.utils.errors import InputError

SERIES_SUFFIXES = (".1d", ".tsv", ".csv", ".txt", ".npy")
_MISSING = {"", "n/a", "na", "nan", "#n/a"}
_COMMENT = re.compile(r'[ "]*#(?!N/A|NAME\?|[A-Z/0]+!)')  # a spreadsheet's #DIV/0! is a cell, not a comment
_ROW_LABELS = {"", "time", "t", "tr", "index", "volume", "frame", "timepoint"}


def _number(cell: str) -> float | None:
    try:
        return float("nan") if cell.strip().lower() in _MISSING else float(cell)
    except ValueError:
        return None


def _is_header(rows: list[list[str]]) -> bool:
    """Whether the first row holds names, or atlas labels such as 1, 2, 3 above measurements."""
    first = [_number(cell) for cell in rows[0]]
    if sum(value is None for value in first) * 2 >= len(first):
        return True
    labels = [cell.strip() for cell in rows[0] if cell.strip().lower() not in _ROW_LABELS]
    whole = len(labels) > 1 and all(label.isdecimal() for label in labels)
    rising = whole and bool(np.all(np.diff([int(label) for label in labels]) > 0))
    return rising and any("." in cell for row in rows[1:3] for cell in row)


def _read_text(path: Path) -> tuple[np.ndarray, list[str]]:
    """The values, and the names in the header if there is one."""
    lines = [
        (number, line)
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1)
        if line.strip(' \t,;"') and not _COMMENT.match(line)
    ]
    if not lines:
        raise ValueError("it holds no numbers")
    delimiter = next((mark for mark in "\t;," if mark in lines[-1][1]), None)
    if delimiter is None:
        rows = [line.split() for _, line in lines]
    else:
        rows = list(csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True))
    if delimiter == ";" and not any("." in line for _, line in lines[1:]):
        rows = [[cell.replace(",", ".") for cell in row] for row in rows]  # a European spreadsheet
    # A delimiter at the end of every line is no region.
    while all(len(row) > 1 and not row[-1].strip() for row in rows):
        rows = [row[:-1] for row in rows]
    width = len(rows[-1])
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) != width:
            raise ValueError(
                f"line {number} has {len(row)} columns and the last line has {width}; "
                "start a title or note with #, and give every row a value or n/a for each region"
            )
    skip, names = 0, []
    if _is_header(rows):
        skip = int(rows[0][0].strip().lower() in _ROW_LABELS)
        names, rows, lines = [name.strip() for name in rows[0][skip:]], rows[1:], lines[1:]
    values = [[_number(cell) for cell in row[skip:]] for row in rows]
    for (number, _), row, parsed in zip(lines, rows, values, strict=True):
        if None in parsed:
            raise ValueError(
                f"line {number} holds {row[skip + parsed.index(None)]!r}, which is not a number; "
                "write decimals with a point and missing values as n/a"
            )
    return np.array(values, dtype=float), names


def clean_series(values: np.ndarray) -> MetaTensor:
    """Fill the gaps in `(regions, time)` with each region's mean, and zero the regions without signal."""
    missing = ~np.isfinite(values)
    present = np.maximum((~missing).sum(axis=1, keepdims=True), 1)
    filled = np.where(missing, values.sum(axis=1, where=~missing, keepdims=True) / present, values)
    # Relative to the level, since filtering leaves rounding noise on a constant.
    empty = np.ptp(filled, axis=1) <= 1e-7 * np.abs(filled[:, 0])
    filled[empty] = 0
    meta = {"empty_regions": int(empty.sum()), "missing_values": int(missing[~empty].sum())}
    return MetaTensor(np.ascontiguousarray(filled, dtype=np.float32), meta=meta)


class LoadTimeSeries(Transform):
    """Read a `.1D`, `.tsv`, `.csv`, `.txt` or `.npy` file, with rows as time, into `(regions, time)`.

    Lines that start with `#`, a header of region names and a column of row labels are passed over. A
    missing value becomes its region's mean. A constant or wholly missing region keeps its place as
    zeros. `meta["missing_values"]` and `meta["empty_regions"]` count them, and
    `meta["region_names"]` holds the header, joined by tabs.

    Args:
        transpose: the file's rows are regions.
        num_regions: refuse a file with another number of regions.
    """

    def __init__(self, *, transpose: bool = False, num_regions: int | None = None) -> None:
        self.transpose = transpose
        self.num_regions = num_regions

    def __call__(self, data: PathLike) -> MetaTensor:
        path = Path(data)
        try:
            values, names = (
                (np.load(path).astype(float), []) if path.suffix.lower() == ".npy" else _read_text(path)
            )
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except (OSError, ValueError, EOFError, csv.Error) as error:
            raise InputError(f"Cannot read the time series {path}: {error}.") from error
        if values.ndim != 2 or min(values.shape) < 2:
            raise InputError(
                f"{path} has shape {values.shape}. A time series needs at least two rows (time points) "
                "and two columns (regions)."
            )
        values = values if self.transpose else values.T
        if self.num_regions not in (None, len(values)):
            hint = " If its rows are regions, set transpose." if values.shape[1] == self.num_regions else ""
            raise InputError(f"{path} has {len(values)} regions, but {self.num_regions} are expected.{hint}")
        series = clean_series(values)
        if series.meta["empty_regions"] == len(series):
            raise InputError(f"{path} has no signal: every region is constant or missing. Extract it again.")
        series.meta.update(filename_or_obj=str(path), region_names="" if self.transpose else "\t".join(names))
        return series


class LoadTimeSeriesd(MapTransform):
    """Dictionary version of `LoadTimeSeries`, with the same options."""

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False, **options: Any) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = LoadTimeSeries(**options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}
