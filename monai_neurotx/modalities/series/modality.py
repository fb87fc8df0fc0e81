"""Region time series as a modality."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import mode
from typing import Any, Self

import numpy as np

from monai_neurotx.data.demo import cached_demo, write_synthetic_series
from monai_neurotx.data.layouts.discovery import Found
from monai_neurotx.data.preparation import known_version, prepare_scans
from monai_neurotx.data.prepared import ATLAS, PreparedDataset
from monai_neurotx.data.series_pipeline import VERSION, SeriesPipeline, is_image, sketch_series, why_broken
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.io.bold import check_space, space_in_doubt
from monai_neurotx.io.series import SERIES_SUFFIXES
from monai_neurotx.members.base import Member
from monai_neurotx.members.ridge import Ridge
from monai_neurotx.members.tangent import TangentRidge
from monai_neurotx.modalities.base import Modality
from monai_neurotx.modalities.scans import Failures
from monai_neurotx.modalities.series import saliency, sites
from monai_neurotx.modalities.series.agreement import difference, other_regions, same_atlas
from monai_neurotx.modalities.series.atlas_names import (
    check_atlases,
    commonest_atlas,
    name_atlases,
    trained_atlas,
)
from monai_neurotx.modalities.series.discovery import find_series
from monai_neurotx.modalities.series.export import write_series
from monai_neurotx.modalities.series.methods import methods
from monai_neurotx.modalities.series.regions import Connections, check_labels, keep_labels
from monai_neurotx.modalities.series.supply import carpet, supply
from monai_neurotx.modalities.series.wiring import WIRING
from monai_neurotx.runs.run import Run
from monai_neurotx.transforms.series_extraction import load_atlas, open_bold
from monai_neurotx.utils.errors import InputError, naming, some
from monai_neurotx.utils.files import atomic
from monai_neurotx.utils.settings import Settings
from monai_neurotx.views.base import View
from monai_neurotx.views.connectivity import Correlations, Covariances

SMALL_COHORT = 1000


@dataclass(frozen=True)
class Series(Modality):
    """Files of region time series, or BOLD images with an atlas."""

    pipeline: SeriesPipeline
    labels: Path | None = None  # the table of the regions' names, if one was chosen

    bundle = "mhatc"
    wiring = WIRING
    default_model = "mhatc_plus"
    demo_model = "mhatc"
    recommended = "mhatc_plus"
    fastest = "mhatc_plus"
    suffixes = (*SERIES_SUFFIXES, ".nii", ".nii.gz")
    free_axes = (2,)
    array_dimensions = (2,)  # (time, regions), as in the files
    methods = staticmethod(methods)
    supply = staticmethod(supply)
    draw_input = staticmethod(carpet)
    explainer = saliency.SeriesExplainer
    group_saliency = staticmethod(saliency.group_saliency)
    pattern_values = staticmethod(saliency.pattern_values)
    maps = saliency.SeriesMaps
    places = staticmethod(Connections)
    fingerprint = staticmethod(sites.fingerprint)
    alignment = staticmethod(sites.alignment)

    @classmethod
    def from_settings(cls, settings: Settings, dataset: PreparedDataset | None) -> Self:
        if dataset is None:
            pipeline = SeriesPipeline(settings.atlas, settings.confounds, bool(settings.transpose))
            return cls(pipeline, settings.atlas_labels)
        own = dataset.restore(cls.restore).pipeline
        return cls(replace(own, atlas=settings.atlas or own.atlas, transpose=False), settings.atlas_labels)

    @classmethod
    def restore(cls, preprocessing: dict[str, Any] | None, atlas: Path | None) -> Self:
        assert preprocessing is not None
        confounds, transpose, version = (preprocessing[key] for key in ("confounds", "transpose", "version"))
        return cls(SeriesPipeline(atlas, tuple(confounds), transpose, version))

    def for_new_scans(self, settings: Settings) -> Self:
        given: dict[str, Any] = {"atlas": settings.atlas, "transpose": settings.transpose}
        return type(self)(replace(self.pipeline, **{k: v for k, v in given.items() if v is not None}))

    def record(self) -> dict[str, Any]:
        return self.pipeline.settings()

    def keep(self, folder: Path) -> None:
        keep_labels(self.labels, self.pipeline.atlas, folder)
        if self.pipeline.atlas:
            with atomic(folder / ATLAS) as partial:
                load_atlas(self.pipeline.atlas)[0].to_filename(partial)

    def as_settings(self) -> dict[str, Any]:
        return {name: getattr(self.pipeline, name) for name in ("atlas", "confounds", "transpose")}

    def find(self, folder: Path) -> list[Path]:
        return self.survey(folder).by_rule()

    def survey(self, folder: Path) -> Found:
        return find_series(folder, self.pipeline.atlas)

    def check_setup(self, cohort: Cohort) -> None:
        check_labels(self.labels, self.pipeline.atlas)
        if self.pipeline.atlas:
            load_atlas(self.pipeline.atlas)
        elif images := [scan.source for scan in cohort.scans if is_image(scan.source)]:
            cohort.problems.append(
                f"{some(images, 1)}: BOLD images need an atlas. Set atlas to a label image."
            )

    def check(self, cohort: Cohort) -> None:
        self.check_setup(cohort)
        cohort.problems += self._check_images(cohort.scans)[0].values()

    def _check_images(self, scans: Sequence[Scan]) -> tuple[Failures, set[Path]]:
        """The images whose name or header rules them out, and those whose space is in doubt.

        This comes before the cache, which does not know files by their names.
        """
        failures: Failures = {}
        doubtful: set[Path] = set()
        if self.pipeline.atlas and (images := [scan.source for scan in scans if is_image(scan.source)]):
            atlas = load_atlas(self.pipeline.atlas)[0]
            for path in images:
                try:
                    check_space(path, bold := open_bold(path), atlas)
                    doubtful |= {path} if space_in_doubt(path, bold, atlas) else set()
                except InputError as error:
                    failures[path] = str(error)
        return failures, doubtful

    def prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        datasets = PreparedDataset.holding(cohort.scans, self.bundle)
        self._check_prepared_alike(cohort.scans, datasets)
        pipeline = replace(self.pipeline, transpose=False) if datasets else self.pipeline
        # Starting a process takes longer than reading a thousand text files in this one.
        workers = workers if any(is_image(scan.source) for scan in cohort.scans) else 1
        failures, doubtful = self._check_images(cohort.scans)
        usable = [scan for scan in cohort.scans if scan.source not in failures]
        failures |= prepare_scans(usable, pipeline, cache_dir, workers, sketch_series)
        regions = len(load_atlas(pipeline.atlas)[1]) if pipeline.atlas else None
        name_atlases(scan for scan in usable if scan.image and not is_image(scan.source))
        for scan in (scan for scan in cohort.scans if scan.image):
            scan.shape = (scan.qc["regions"],)
            if scan.source in doubtful:
                scan.qc["flags"].append("its header says scanner space")
            if regions not in (None, *scan.shape):
                failures[scan.source] = (
                    f"{scan.source} has {scan.shape[0]} regions, but the atlas has {regions}."
                )
            if scan.source in datasets:
                datasets[scan.source].describe(scan)
            scan.withheld = why_broken(scan.qc)
        return failures

    def _check_prepared_alike(self, scans: Sequence[Scan], datasets: dict[Path, PreparedDataset]) -> None:
        own, same = self.pipeline, cache(same_atlas)
        for scan in (scan for scan in scans if scan.source in datasets):
            dataset = datasets[scan.source]
            theirs, qc = dataset.preprocessing, dataset.entry(scan).get("qc")
            was_a_table = qc and "confounds" not in qc  # from which nothing is regressed out
            with naming(dataset.path):  # Any known version serves: they differ only in what they pass over.
                known_version(theirs["version"], VERSION)
            if set(theirs["confounds"]) != set(own.confounds) and not was_a_table:
                found, wanted = (",".join(names) or "none" for names in (theirs["confounds"], own.confounds))
                other = f"the confounds {found}, but {wanted} are needed"
            elif own.atlas and dataset.atlas and not same(own.atlas, dataset.atlas):
                other = f"another atlas than {own.atlas}"
            else:
                continue
            raise InputError(f"{dataset.path} was prepared with {other}. Give the raw scans instead.")

    def prepare_alike(
        self, cohort: Cohort, cache_dir: Path, workers: int | None, run: Run | None = None
    ) -> Failures:
        """The regions must be the same too, and in the same order, as far as names and atlases tell."""
        atlas, images = self.pipeline.atlas, any(is_image(scan.source) for scan in cohort.scans)
        if images and atlas and run and run.atlas and run.atlas != atlas and other_regions(atlas, run.atlas):
            raise InputError(f"{atlas} has other regions than the run's atlas. Leave atlas unset.")
        failures = super().prepare_alike(cohort, cache_dir, workers, run)
        good = [scan for scan in cohort.scans if scan.source not in failures]
        wanted = run and run.record.facts["region_names"]
        names, whose = wanted or self.facts(good)["region_names"], "the run" if wanted else "most others"
        if good:
            check_labels(self.labels, atlas, good[0].shape[0], names)
        for scan in good:
            if fault := difference(scan.qc.get("region_names", ""), names, whose):
                failures[scan.source] = f"{scan.source} {fault}"
        trained = run and trained_atlas(run.record.facts, run.record.found.get("entities", ()))
        check_atlases(
            cohort, good, trained or commonest_atlas(good), names, "the run" if trained else "most others"
        )
        return failures

    def read_through(self, cohort: Cohort, cache_dir: Path) -> Failures:
        tables = replace(cohort, scans=[scan for scan in cohort.scans if not is_image(scan.source)])
        return super().read_through(tables, cache_dir)

    def export(self, scan: Scan, folder: Path, name: str) -> dict[str, str]:
        assert scan.image is not None
        image = f"series/{name}_timeseries.tsv"
        write_series(np.load(scan.image), scan.qc["region_names"], folder / image)
        return {"image": image}

    @classmethod
    def demo(cls, cache_dir: Path) -> Path:
        return cached_demo(cls.bundle, cache_dir, write_synthetic_series)

    def views(self, shape: Sequence[int], backbone: str | None) -> Mapping[str, Callable[[], View]]:
        return {"correlation": lambda: Correlations("correlation")}

    def baselines(self) -> list[Member]:
        return [Ridge(Correlations("pearson")), TangentRidge(Covariances("tangent"))]

    def network_arguments(self, shape: Sequence[int]) -> dict[str, Any]:
        return {"num_regions": shape[0]}

    def describe(self, shape: Sequence[int]) -> str:
        return f"{shape[0]} regions (columns, unless transpose is set)"

    def input_format(self, shape: Sequence[int]) -> dict[str, Any]:
        return {"num_channels": shape[0]}

    def advice(self, model: str, training_scans: int) -> str | None:
        if model != "mhatc" or training_scans >= SMALL_COHORT:
            return None
        return (
            f"With {training_scans} scans to train on, mhatc usually scores below a linear model. "
            f"For a cohort of this size, use --model {self.recommended}."
        )

    def facts(self, scans: Sequence[Scan]) -> dict[str, Any]:
        """The commonest header, or an empty text, and any atlas that the files are named after."""
        header = mode([names for s in scans if (names := s.qc.get("region_names"))] or [""])
        return {"region_names": header} | ({"atlas_name": atlas} if (atlas := commonest_atlas(scans)) else {})
