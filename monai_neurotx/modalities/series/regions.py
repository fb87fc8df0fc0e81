"""What a series' regions are called, which networks they form, and where they lie."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.stats import rankdata

from monai_neurotx.data.atlases import LABELS, Label, labels_beside, read_labels
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.engines.distributed import say
from monai_neurotx.runs.run import Run
from monai_neurotx.transforms.series import LoadTimeSeries
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import copy_file

_NUMBERED = re.compile(r"(\D*)(\d+)(?:\.0*)?")
_SCHAEFER = re.compile(r"^\d+Networks_[LR]H_([^_]+)_")
MIDLINE_MM = 5  # a region whose centre is nearer to it lies in both hemispheres
_BACKGROUND = ("background", "unknown", "none", "???", "")


def side(x: float) -> str:
    return "midline" if abs(x) < MIDLINE_MM else "left" if x < 0 else "right"


@dataclass(frozen=True)
class Regions:
    """Each tuple is in the order of the series' columns, or empty if it is not known.

    `numbers` are those of a header such as `#1` or `region_1`, and `labels` are the atlas's values.
    """

    count: int
    names: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    labels: tuple[int, ...] = ()
    places: tuple[tuple[float, ...], ...] = ()  # the centres, in the atlas's millimetres

    @staticmethod
    def from_series(count: int, header: str, atlas: Path | None) -> "Regions":
        """`header` holds the columns' names, joined by tabs."""
        cells = header.split("\t") if header.count("\t") + 1 == count else []
        matches = list(filter(None, map(_NUMBERED.fullmatch, cells)))
        if len(matches) == count and len({match[1] for match in matches}) == 1:
            regions = Regions(count, numbers=tuple(int(match[2]) for match in matches))
        else:
            regions = Regions(count)._called([Label(cell, "") for cell in cells])
        if atlas is None:
            return regions
        image, found = load_atlas(atlas)
        if len(found) != count:
            raise InputError(f"The series have {count} regions, but the atlas has {len(found)}: {atlas}.")
        labels = regions._as_columns(found.tolist())
        centres = region_centres(np.asarray(image.dataobj), image.affine, labels)
        return replace(regions, labels=labels, places=tuple(map(tuple, centres.tolist())))

    @staticmethod
    def of_atlas(atlas: Path, table: Path | None = None) -> "Regions":
        return Regions.from_series(len(load_atlas(atlas)[1]), "", atlas).named(table, atlas)

    def _as_columns(self, indices: list[int]) -> tuple[int, ...]:
        """Columns rise in order, unless their header gives these same numbers in another."""
        return self.numbers if sorted(self.numbers) == sorted(indices) else tuple(sorted(indices))

    def _called(self, rows: list[Label]) -> "Regions":
        networks = [row.network or "".join(_SCHAEFER.findall(row.name)) for row in rows]
        grouped = tuple(network or "other" for network in networks) if any(networks) else ()
        return replace(self, names=tuple(row.name for row in rows), networks=grouped)

    def named_by(self, path: Path, *, exactly: bool) -> "Regions":
        """With the names in this table. Unless it must fit `exactly`, it may list more than the atlas has."""
        table = read_labels(path)
        if 0 in table and (len(table) == self.count + 1 or table[0].name.casefold() in _BACKGROUND):
            del table[0]
        remedy = "Set atlas_labels to the table of the series' atlas, with a row for each region."
        missing = [label for label in self.labels if label not in table]
        if missing:
            raise InputError(f"{path} has no row for the atlas's labels {some(missing)}. {remedy}")
        if len(table) != self.count and (exactly or not self.labels):
            raise InputError(f"{path} names {len(table)} regions, but there are {self.count}. {remedy}")
        rows = [table[index] for index in self.labels or self._as_columns(list(table))]
        listed = {row.name for row in rows}
        moved = [name for name, row in zip(self.names, rows, strict=False) if row.name != name in listed]
        if moved:
            raise InputError(
                f"{path} and the series' header put these regions in different places: {some(moved)}. "
                "Number the table's rows in the order of the columns."
            )
        return self._called(rows)

    def named(self, chosen: Path | None, atlas: Path | None, kept: Path | None = None) -> "Regions":
        """By the `chosen` table, which must fit, or else by a run's or one beside the atlas, if that does."""
        beside = labels_beside(atlas) if atlas else None
        if chosen:
            return self.named_by(chosen, exactly=not (beside and beside.resolve() == chosen.resolve()))
        for path in dict.fromkeys(path for path in (kept, beside) if path and path.is_file()):
            try:
                return self.named_by(path, exactly=False)
            except InputError as error:
                say(f"A table of region names is not used: {error}")
        return self

    def title(self, index: int) -> str:
        if self.names and self.names[index]:
            return self.names[index]
        if self.places:
            x, y, z = self.places[index]
            return f"{side(x)} ({round(x)}, {round(y)}, {round(z)}), label {self.labels[index]}"
        return f"region {self.numbers[index]}" if self.numbers else f"index {index}"

    @property
    def blocks(self) -> list[tuple[str, int]]:
        """Each network, in the order of their first regions, or else each hemisphere, with its size."""
        if self.networks or not self.places:
            return list(Counter(self.networks).items())
        return list(Counter(side(self.places[index][0]) for index in self.order).items())

    @property
    def order(self) -> list[int]:
        """The regions as in `blocks`. Within a hemisphere, they run from back to front."""
        indices = range(self.count)
        if self.networks:
            return sorted(indices, key=lambda index: self.networks.index(self.networks[index]))
        if self.places:
            return sorted(indices, key=lambda index: (side(self.places[index][0]), self.places[index][1]))
        return list(indices)

    def ranking(self, columns: Mapping[str, Any], values: np.ndarray, folds: Any) -> list[dict[str, Any]]:
        """The rows of `regions.tsv` with these `columns`, by falling `values`. `folds` has each fold's."""
        table = {"atlas_label": self.labels, "name": self.names, "network": self.networks}
        table |= dict(zip("xyz", np.round(self.places, 1).T.tolist(), strict=False)) | dict(columns)
        if len(folds) > 1:
            ranks = rankdata(np.negative(folds), "ordinal", axis=1).astype(int)
            table |= {"best_rank": ranks.min(0).tolist(), "worst_rank": ranks.max(0).tolist()}
        return [
            {"rank": rank} | {name: cells[index] for name, cells in table.items() if cells}
            for rank, index in enumerate(np.argsort(-values, kind="stable").tolist(), 1)
        ]


def region_centres(voxels: np.ndarray, affine: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """`(labels, 3)` in millimetres. One pass over the voxels serves all labels."""
    inside = voxels > 0
    means = [ndimage.mean(axis, voxels[inside], labels) for axis in np.nonzero(inside)]
    return apply_affine(affine, np.transpose(means))


def regions_of(run: Run, atlas: Path | None = None, table: Path | None = None) -> Regions:
    """A run's regions. `atlas` and `table` take the place of its own."""
    atlas = atlas or run.atlas
    regions = Regions.from_series(run.record.shape[0], run.record.facts.get("region_names", ""), atlas)
    return regions.named(table, atlas, run.path / "configs" / LABELS)


class Connections:
    """The places of a series: each pair of regions."""

    arrays = None  # a run keeps nothing of them

    def __init__(self, run: Run, scan: Scan) -> None:
        regions = regions_of(run)
        titles = [regions.title(index) for index in range(regions.count)]
        self.pairs = np.tri(regions.count, k=-1, dtype=bool)
        self.names = np.array([f"{titles[b]} with {titles[a]}" for a, b in np.argwhere(self.pairs)], object)

    def measure(self, scan: Scan) -> np.ndarray:
        """Pearson's correlations, and NaN for those of an empty region."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.corrcoef(LoadTimeSeries()(scan.image or scan.source).numpy())[self.pairs]

    def spread_out(self, values: np.ndarray) -> np.ndarray:
        matrix = np.zeros(self.pairs.shape, values.dtype)
        matrix[self.pairs] = values
        return matrix + matrix.T


def keep_labels(table: Path | None, atlas: Path | None, folder: Path) -> None:
    """Copy the chosen table, or else the one beside the atlas, provided that it names its regions."""
    if not table and atlas and Regions.of_atlas(atlas).names:
        table = labels_beside(atlas)
    if table:
        copy_file(table, folder / LABELS)


def check_labels(table: Path | None, atlas: Path | None, count: int | None = None, header: str = "") -> None:
    """Refuse a table that does not fit the atlas or, once they are known, the series' count and header."""
    if table is None:
        return
    read_labels(table)
    count = len(load_atlas(atlas)[1]) if atlas else count
    if count:
        Regions.from_series(count, header, atlas).named(table, atlas)
