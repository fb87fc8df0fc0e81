"""All that differs between a cohort of volumes and a cohort of time series."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Any, ClassVar

from nibabel.orientations import apply_orientation, io_orientation
from tqdm.auto import tqdm

from monai_neurotx.data import discovery
from monai_neurotx.data.cohort import Cohort, Scan
from monai_neurotx.data.preparation import CACHE_FOLDER, Pipeline, prepare
from monai_neurotx.data.prepared import PreparedDataset
from monai_neurotx.data.series_pipeline import SeriesPipeline, is_image
from monai_neurotx.data.t1_pipeline import T1Pipeline
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.transforms.volume_io import check_volume, read_volume
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import file_digest

Failures = dict[Path, str]


def _through_cache(
    scans: Sequence[Scan], pipeline: Pipeline, cache_dir: Path, workers: int | None
) -> Failures:
    outcomes = prepare([scan.source for scan in scans], pipeline, cache_dir / CACHE_FOLDER, workers)
    for scan, outcome in zip(scans, outcomes, strict=True):
        if outcome.folder:
            scan.image, scan.qc = outcome.folder / pipeline.output, outcome.qc
            scan.digests = (outcome.digest, file_digest(scan.image))
    return {outcome.source: outcome.error for outcome in outcomes if outcome.error}


@dataclass(frozen=True)
class Volumes:
    """T1w volumes. Without a pipeline they were prepared elsewhere, and are used as they are."""

    bundle: ClassVar[str] = "minit"
    pipeline: T1Pipeline | None

    def settings(self) -> dict[str, Any] | None:
        return self.pipeline.settings() if self.pipeline else None

    def adopt(self, dataset: PreparedDataset) -> "Volumes":
        return Volumes.restore(dataset.preprocessing)

    @staticmethod
    def restore(settings: dict[str, Any] | None) -> "Volumes":
        return Volumes(
            T1Pipeline(**{k: v for k, v in settings.items() if k != "version"}) if settings else None
        )

    def find(self, folder: Path) -> list[Path]:
        return discovery.find_volumes(folder)

    def check(self, cohort: Cohort) -> None:
        for scan in cohort.scans:
            try:
                check_volume(scan.source)
            except InputError as error:
                cohort.problems.append(str(error))

    def prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        datasets = PreparedDataset.holding(cohort.scans, self.bundle)
        raw = [scan for scan in cohort.scans if scan.source not in datasets]
        if self.pipeline is None:
            return self._take_as_they_are(cohort.scans, datasets)
        for dataset in {id(dataset): dataset for dataset in datasets.values()}.values():
            if self.adopt(dataset) != self:
                raise InputError(
                    f"{dataset.path} was prepared with {dataset.preprocessing}, but {self.settings()} is "
                    "needed. Give the raw scans instead."
                )
        failures = self._take_as_they_are(
            [scan for scan in cohort.scans if scan.source in datasets], datasets
        )
        failures |= _through_cache(raw, self.pipeline, cache_dir, workers)
        for scan in raw:
            if scan.image:
                scan.mask, scan.shape = scan.image.with_name("mask.nii.gz"), (self.pipeline.size,) * 3
        return failures

    def _take_as_they_are(self, scans: Sequence[Scan], datasets: dict[Path, PreparedDataset]) -> Failures:
        failures = {}
        for scan in tqdm(scans, desc="Checking", unit="scan", delay=3):
            try:
                volume = read_volume(scan.source)
            except InputError as error:
                failures[scan.source] = str(error)
                continue
            upright = apply_orientation(volume.numpy()[0], io_orientation(volume.affine.numpy()))
            scan.image, scan.shape = scan.source, upright.shape
            scan.digests = (file_digest(scan.source), hashlib.sha256(upright.tobytes()).hexdigest())
            if scan.source in datasets:
                datasets[scan.source].describe(scan)
        return failures

    def network_arguments(self, shape: Sequence[int]) -> dict[str, Any]:
        return {"img_size": list(shape)}

    def describe(self, shape: Sequence[int]) -> str:
        return f"{' × '.join(map(str, shape))} voxels"


@dataclass(frozen=True)
class Series:
    """Region time series, or BOLD images with an atlas."""

    bundle: ClassVar[str] = "mhatc"
    pipeline: SeriesPipeline

    def settings(self) -> dict[str, Any]:
        return self.pipeline.settings()

    def adopt(self, dataset: PreparedDataset) -> "Series":
        return Series.restore(
            {**dataset.preprocessing, "transpose": False}, self.pipeline.atlas or dataset.atlas
        )

    @staticmethod
    def restore(settings: dict[str, Any], atlas: Path | None) -> "Series":
        return Series(SeriesPipeline(atlas, tuple(settings["confounds"]), settings["transpose"]))

    def find(self, folder: Path) -> list[Path]:
        atlas = self.pipeline.atlas
        series = discovery.find_series(folder)
        images = [path for path in discovery.find_bold(folder) if not (atlas and path.samefile(atlas))]
        return images if not series or (atlas and any("_bold." in path.name for path in images)) else series

    def check(self, cohort: Cohort) -> None:
        if self.pipeline.atlas:
            load_atlas(self.pipeline.atlas)
        elif images := [scan.source for scan in cohort.scans if is_image(scan.source)]:
            cohort.problems.append(
                f"{some(images, 1)}: BOLD images need an atlas. Set atlas to a label image."
            )

    def prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        datasets = PreparedDataset.holding(cohort.scans, self.bundle)
        pipeline = replace(self.pipeline, transpose=False) if datasets else self.pipeline
        # Starting a process takes longer than reading a thousand text files in this one.
        workers = workers if any(is_image(scan.source) for scan in cohort.scans) else 1
        failures = _through_cache(cohort.scans, pipeline, cache_dir, workers)
        regions = len(load_atlas(pipeline.atlas)[1]) if pipeline.atlas else None
        for scan in (scan for scan in cohort.scans if scan.image):
            scan.shape = (scan.qc["regions"],)
            if regions not in (None, *scan.shape):
                failures[scan.source] = (
                    f"{scan.source} has {scan.shape[0]} regions, but the atlas has {regions}."
                )
            if scan.source in datasets:
                datasets[scan.source].describe(scan)
        return failures

    def network_arguments(self, shape: Sequence[int]) -> dict[str, Any]:
        return {"num_regions": shape[0]}

    def describe(self, shape: Sequence[int]) -> str:
        return f"{shape[0]} regions (columns, unless transpose is set)"


Modality = Volumes | Series


def region_names(scans: Sequence[Scan]) -> str:
    """The commonest header of the time series, or an empty text."""
    return mode([names for scan in scans if (names := scan.qc.get("region_names"))] or [""])


def prepare_cohort(
    cohort: Cohort,
    modality: Modality,
    cache_dir: Path,
    workers: int | None,
    shape: Sequence[int] | None = None,
    names: str = "",
) -> Failures:
    """Prepare every scan, and say why any cannot be used.

    All must have a run's `shape`, and its order of region `names`; without a run, the commonest.
    """
    failures = modality.prepare(cohort, cache_dir, workers)
    shapes = [scan.shape for scan in cohort.scans if scan.source not in failures]
    whose = "the run takes" if shape else "most others have"
    wanted = tuple(shape or max(sorted(set(shapes)), key=shapes.count, default=()))
    for scan in cohort.scans:
        if scan.source not in failures and scan.shape != wanted:
            failures[scan.source] = (
                f"{scan.source} has {modality.describe(scan.shape)}, but {whose} "
                f"{modality.describe(wanted)}. "
                "Prepare all scans in the same way."
            )
    names = names or region_names(cohort.scans)
    for scan in cohort.scans:
        own = scan.qc.get("region_names", "")
        if own != names and sorted(own.split("\t")) == sorted(names.split("\t")):
            failures[scan.source] = (
                f"{scan.source} names its regions in another order than {whose}. "
                f"Put its columns in this order: {some(names.split(chr(9)))}."
            )
    return failures


def twins(scans: Sequence[Scan]) -> list[list[Scan]]:
    """Groups of scans that hold the same data."""
    same = defaultdict(list)
    for scan in scans:
        if scan.digests:
            same[scan.digests[1]].append(scan)
    return [group for group in same.values() if len(group) > 1]


def copies(cohort: Cohort) -> list[str]:
    """A problem for each scan that is there twice. ABIDE comes with such a pair, and is let through."""
    groups = [] if cohort.is_abide else twins(cohort.scans)
    return [f"{some([scan.source for scan in group])} hold the same scan. Keep one." for group in groups]
