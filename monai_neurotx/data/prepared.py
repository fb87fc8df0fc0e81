"""The folder that preprocessing writes, and how its scans are known again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.utils.errors import InputError, naming
from monai_neurotx.utils.files import read_versioned, write_json

FORMAT_VERSION = 1
MANIFEST = "neurotx_dataset.json"
ATLAS = "atlas.nii.gz"
T = TypeVar("T")


@dataclass(frozen=True)
class PreparedDataset:
    """`scans` holds, under each image's relative path, its raw scan's `digest`, its `qc` and its `mask`."""

    path: Path
    bundle: str
    preprocessing: dict[str, Any]
    scans: dict[str, dict[str, Any]]
    synthetic: bool = False

    def write(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "path"}
        write_json(self.path / MANIFEST, {"format_version": FORMAT_VERSION, **fields})

    @staticmethod
    def around(path: Path, bundle: str) -> "PreparedDataset | None":
        """The dataset that `path` is, or lies in."""
        for folder in (path, *path.parents[:2]):
            if (folder / MANIFEST).is_file():
                fields = read_versioned(folder / MANIFEST, FORMAT_VERSION)
                if fields["bundle"] != bundle:
                    raise InputError(
                        f"{folder} was prepared for the {fields['bundle']} bundle, not for {bundle}."
                    )
                return PreparedDataset(
                    folder, bundle, fields["preprocessing"], fields["scans"], fields["synthetic"]
                )
        return None

    @staticmethod
    def holding(scans: Sequence[Scan], bundle: str) -> "dict[Path, PreparedDataset]":
        """The dataset of each scan that one lists."""
        around = cache(PreparedDataset.around)
        resolve = cache(Path.resolve)
        found = {
            path: around(path.resolve().parent if path.is_symlink() else resolve(path.parent), bundle)
            for path in (scan.source for scan in scans)
        }
        return {
            path: dataset
            for path, dataset in found.items()
            if dataset and dataset._name(path) in dataset.scans
        }

    def _name(self, image: Path) -> str:
        return image.resolve().relative_to(self.path.resolve()).as_posix()

    @property
    def atlas(self) -> Path | None:
        return self.path / ATLAS if (self.path / ATLAS).is_file() else None

    def restore(self, build: Callable[[dict[str, Any], Path | None], T]) -> T:
        """The preparation that it has had, from its record and its atlas."""
        with naming(self.path):
            return build(self.preprocessing, self.atlas)

    def entry(self, scan: Scan) -> dict[str, Any]:
        return self.scans[self._name(scan.source)]

    def describe(self, scan: Scan) -> None:
        """Give a scan what was learnt of it in preprocessing."""
        entry = self.entry(scan)
        scan.qc = {**scan.qc, **entry.get("qc", {}), "synthetic": self.synthetic}
        scan.mask = self.path / entry["mask"] if "mask" in entry else None
        scan.digests += (entry["digest"],) if "digest" in entry else ()
