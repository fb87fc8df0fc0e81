"""T1w volumes as a modality."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from monai_neurotx.data.demo import cached_demo, write_synthetic_volumes
from monai_neurotx.data.preparation import prepare_scans
from monai_neurotx.data.prepared import PreparedDataset
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.t1_pipeline import T1Pipeline
from monai_neurotx.io.volumes import SUFFIXES, lacks_sides, volume_grid, write_volume
from monai_neurotx.members.base import Member
from monai_neurotx.members.ridge import Ridge
from monai_neurotx.modalities.base import Modality
from monai_neurotx.modalities.figures import Overlay
from monai_neurotx.modalities.scans import Failures
from monai_neurotx.modalities.volumes import saliency
from monai_neurotx.modalities.volumes.discovery import check_contrast_agent, find_volumes
from monai_neurotx.modalities.volumes.identity import identify, sketch_volume
from monai_neurotx.modalities.volumes.methods import methods
from monai_neurotx.modalities.volumes.places import check_atlas, places_of
from monai_neurotx.modalities.volumes.review import add_measures, review
from monai_neurotx.modalities.volumes.supply import middle_slices, supply
from monai_neurotx.modalities.volumes.wiring import WIRING
from monai_neurotx.networks.nets.minit_dino import MINiTDino
from monai_neurotx.networks.nets.minit_pretrained import PretrainedMINiT
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.transforms.batch import AugmentVolumes
from monai_neurotx.transforms.prepare import check_head
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import copy_file
from monai_neurotx.utils.settings import Settings
from monai_neurotx.utils.workers import spread
from monai_neurotx.views.base import NetworkFeatures, View
from monai_neurotx.views.volumes import DinoTokens, TissueMaps, Voxels

SMALL_COHORT = 1000
FINGERPRINT_GRID = 16
_OTHER_SCANNER = AugmentVolumes(1.0, (), rotate=0, scale=0, translate=0, patch_size=0, contrast=0.4)


@dataclass(frozen=True)
class Volumes(Modality):
    """Without a pipeline the volumes were prepared elsewhere, and are used as they are."""

    pipeline: T1Pipeline | None

    bundle = "minit"
    wiring = WIRING
    default_model = "minit_pretrained"
    scratch_model = "minit"
    recommended = "minit_pretrained"
    fastest = "minit_pretrained"
    suffixes = SUFFIXES
    array_dimensions = (3, 4)
    array_settings = {"preprocess": "none"}  # noqa: RUF012 (without an affine, it cannot be registered)
    methods = staticmethod(methods)
    supply = staticmethod(supply)
    draw_input = staticmethod(middle_slices)
    explainer = saliency.VolumeExplainer
    places = staticmethod(places_of)
    survey = staticmethod(find_volumes)
    remember = staticmethod(saliency.save_reference)
    group_saliency = staticmethod(saliency.group_saliency)
    pattern_values = staticmethod(saliency.pattern_values)
    maps = saliency.VolumeMaps

    @classmethod
    def from_settings(cls, settings: Settings, dataset: PreparedDataset | None) -> Self:
        check_atlas(settings)
        if settings.preprocess == "none":
            return cls(None)
        if dataset:
            return dataset.restore(cls.restore)
        return cls(T1Pipeline(settings.img_size, settings.denoise, settings.bias_correction))

    @classmethod
    def restore(cls, preprocessing: dict[str, Any] | None, atlas: Path | None) -> Self:
        if preprocessing and "aligned" in preprocessing:
            from monai_neurotx.modalities.volumes.aligned import AlignedVolumes  # a subclass

            steps = {name: value for name, value in preprocessing.items() if name != "aligned"}
            return cast(Self, AlignedVolumes(T1Pipeline(**steps), preprocessing["aligned"]))
        return cls(T1Pipeline(**preprocessing) if preprocessing else None)

    def for_new_scans(self, settings: Settings) -> Self:
        return cast(Self, Volumes(None)) if settings.preprocess == "none" else self

    def record(self) -> dict[str, Any] | None:
        return self.pipeline.settings() if self.pipeline else None

    def as_settings(self) -> dict[str, Any]:
        if (t1 := self.pipeline) is None:
            return {"preprocess": "none"}
        return {"img_size": t1.size, "denoise": t1.denoise, "bias_correction": t1.bias_correction}

    def find(self, folder: Path) -> list[Path]:
        return find_volumes(folder).by_rule()

    def check(self, cohort: Cohort) -> None:
        super().check(cohort)
        check_contrast_agent(cohort)

    def check_header(self, scan: Scan) -> None:
        if self.pipeline:
            check_head(scan.source)
        else:
            volume_grid(scan.source)

    def prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        failures = self._prepare(cohort, cache_dir, workers)
        for scan in (scan for scan in cohort.scans if scan.image and lacks_sides(scan.source)):
            scan.qc = {**scan.qc, "flags": [*scan.qc.get("flags", []), "Analyze holds no left and right"]}
        review(cohort)
        return failures

    def _prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        datasets = PreparedDataset.holding(cohort.scans, self.bundle)
        if self.pipeline is None:
            return _take_as_they_are(cohort.scans, datasets)
        for dataset in {id(dataset): dataset for dataset in datasets.values()}.values():
            if dataset.preprocessing != self.record():
                raise InputError(
                    f"{dataset.path} was prepared with {dataset.preprocessing}, but {self.record()} is "
                    "needed. Give the raw scans instead."
                )
        raw = [scan for scan in cohort.scans if scan.source not in datasets]
        failures = _take_as_they_are([scan for scan in cohort.scans if scan.source in datasets], datasets)
        failures |= prepare_scans(raw, self.pipeline, cache_dir, workers, sketch_volume)
        add_measures(raw)
        for scan in raw:
            if scan.image:
                scan.mask, scan.shape = scan.image.with_name("mask.nii.gz"), (self.pipeline.size,) * 3
        return failures

    def read_through(self, cohort: Cohort, cache_dir: Path) -> Failures:
        if self.pipeline:  # raw scans may differ in shape
            return Volumes(None).prepare(cohort, cache_dir, 1)
        return super().read_through(cohort, cache_dir)

    def export(self, scan: Scan, folder: Path, name: str) -> dict[str, str]:
        assert scan.image and scan.mask
        files = {"image": f"images/{name}_T1w.nii.gz", "mask": f"masks/{name}_mask.nii.gz"}
        copy_file(scan.image, folder / files["image"])
        copy_file(scan.mask, folder / files["mask"])
        return files

    @classmethod
    def demo(cls, cache_dir: Path) -> Path:
        return cached_demo(cls.bundle, cache_dir, write_synthetic_volumes)

    @staticmethod
    def write_array(array: np.ndarray, stem: Path) -> Path:
        write_volume(array, np.eye(4), path := stem.with_suffix(".nii"))
        return path

    def views(self, shape: Sequence[int], backbone: str | None) -> Mapping[str, Callable[[], View]]:
        chosen: dict[str, Any] = {"backbone": None if backbone == "none" else backbone} if backbone else {}
        return {
            "voxels": lambda: Voxels("voxels"),
            "tissue_maps": lambda: TissueMaps("tissue_maps"),
            "minit": lambda: NetworkFeatures(PretrainedMINiT(img_size=list(shape)).eval()),
            "dino": lambda: DinoTokens(MINiTDino(img_size=list(shape), **chosen).eval()),
        }

    def baselines(self) -> list[Member]:
        return [Ridge(Voxels("voxel"))]

    def network_arguments(self, shape: Sequence[int]) -> dict[str, Any]:
        return {"img_size": list(shape)}

    def describe(self, shape: Sequence[int]) -> str:
        return f"{' × '.join(map(str, shape))} voxels"

    @property
    def elsewhere(self) -> Callable[[Tensor], Tensor]:
        """With another contrast, bias field and noise."""
        return lambda image: _OTHER_SCANNER(image[None], image)[0][0]

    def fingerprint(self, image: Tensor) -> np.ndarray:
        """The brightness and the sharpness of each cell of a coarse grid."""
        edges = torch.stack(torch.gradient(image, dim=(1, 2, 3))).square().sum(0).sqrt()
        return F.adaptive_avg_pool3d(torch.cat([image, 2 * edges]), FINGERPRINT_GRID).flatten().numpy()

    @property
    def write_overlay(self) -> Overlay:
        return saliency.write_overlay

    def advice(self, model: str, training_scans: int) -> str | None:
        if PRESETS[model].paper is None or training_scans >= SMALL_COHORT:
            return None
        return (
            f"{model} was made for ten thousand scans, and there are {training_scans} to train on. "
            f"For a cohort of this size, use --model {self.recommended}."
        )


def _take_as_they_are(scans: Sequence[Scan], datasets: dict[Path, PreparedDataset]) -> Failures:
    failures, found = {}, dict(spread(identify, [scan.source for scan in scans]))
    for scan in scans:
        if isinstance(identity := found[scan.source], str):
            failures[scan.source] = identity
            continue
        scan.image, (scan.shape, scan.digests) = scan.source, identity
        if scan.source in datasets:
            datasets[scan.source].describe(scan)
    return failures
