"""Several inputs as one modality, whose scans are visits. It hands each input's files to that input's own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from monai_neurotx.data.demo import cached_demo, write_synthetic_inputs
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.data.study.visits import Visit, files_of, visits_of, who_has_what
from monai_neurotx.members.base import Member
from monai_neurotx.modalities.base import Modality
from monai_neurotx.modalities.multimodal.finding import ALIGNED, T1W
from monai_neurotx.modalities.multimodal.gathering import gather
from monai_neurotx.modalities.multimodal.inputs import Input, choose_models
from monai_neurotx.modalities.multimodal.wiring import WIRING
from monai_neurotx.modalities.multimodal.wording import methods, supply
from monai_neurotx.modalities.scans import Failures
from monai_neurotx.modalities.volumes.aligned import REFERENCE, AlignedVolumes, lacks_t1
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import json_digest
from monai_neurotx.utils.settings import Settings

VERSION = 1
DEMO_INPUTS = "t1=t1; rest=rest"
DEMO_MODELS = "t1=intensity_ridge"
FEWEST_TELLING = 5  # numbers in a table's row, for it to be known again in another cohort


@dataclass
class Multimodal(Modality):
    """`inputs` are known once the cohort has been read."""

    settings: Settings = field(default_factory=lambda: Settings(bundle="multimodal", job=""))
    inputs: dict[str, Input] = field(default_factory=dict)

    bundle = "multimodal"
    wiring = WIRING
    default_model = "multimodal"
    methods = staticmethod(methods)
    supply = staticmethod(supply)

    @classmethod
    def complete(cls, settings: Settings) -> Settings:
        """Tables alone need no folder. With nothing at all, training runs the demo."""
        if settings.dataset_dir:
            return settings
        tables: tuple[Path, ...]
        if settings.job in ("evaluate", "saliency"):  # which otherwise take the run's own cohort
            tables = (settings.participants,) if settings.participants and settings.features else ()
        else:
            tables = (settings.participants,) if settings.participants else settings.features
        return replace(settings, dataset_dir=tables[0].parent) if tables else settings

    @classmethod
    def for_folder(cls, settings: Settings, root: Path) -> Self:
        if settings.dataset_dir is None:
            if settings.inputs not in (None, DEMO_INPUTS):
                raise InputError("inputs is set, but dataset_dir is not. Set it to the folder of scans.")
            settings = replace(settings, inputs=DEMO_INPUTS, model=settings.model or DEMO_MODELS)
        return cls(settings)

    def for_new_scans(self, settings: Settings) -> Self:
        return type(self)(settings)

    @classmethod
    def demo(cls, cache_dir: Path) -> Path:
        return cached_demo(cls.bundle, cache_dir, write_synthetic_inputs)

    def record(self) -> dict[str, Any]:
        return {"version": VERSION}

    def models(self, pretrained: Mapping[str, str]) -> dict[str, str]:
        return choose_models(self.inputs, self.settings.model, pretrained)

    def find(self, folder: Path) -> list[Path]:
        return []

    def read(
        self,
        root: Path,
        table: Path | None,
        unlisted: bool,
        files: str | None,
        like: Collection[str],
        run: Run | None,
    ) -> Cohort:
        cohort, self.inputs = gather(self.settings, root, table, unlisted, run)
        t1 = next((name for name, named in self.inputs.items() if named.kind == T1W), "")
        for visit in visits_of(cohort.scans):
            for name, scan in visit.inputs.items():
                if self.inputs[name].kind == ALIGNED and t1 in visit.inputs:
                    scan.row = scan.row | {REFERENCE: str(visit.inputs[t1].source)}
        return cohort

    def overview(self, cohort: Cohort) -> list[str]:
        kinds = "; ".join(f"{name} is {named.words}" for name, named in self.inputs.items())
        return [f"Kinds of input: {kinds}.", *who_has_what(cohort.scans, list(self.inputs))]

    def each(self, cohort: Cohort) -> Iterator[tuple[str, Modality, Cohort]]:
        for name, named in self.inputs.items():
            if named.modality and (scans := files_of(cohort.scans, name)):
                yield (
                    name,
                    named.modality,
                    replace(cohort, scans=scans, found=named.found, excluded=[], notes=[]),
                )

    def check_setup(self, cohort: Cohort) -> None:
        for _, modality, files in self.each(cohort):
            modality.check_setup(files)

    def check(self, cohort: Cohort) -> None:
        for _, modality, files in self.each(cohort):
            modality.check(files)
            if isinstance(modality, AlignedVolumes) and modality.pipeline:
                cohort.problems += [lacks_t1(s) for s in modality.raw(files.scans) if REFERENCE not in s.row]

    def read_through(self, cohort: Cohort, cache_dir: Path) -> Failures:
        found = [modality.read_through(files, cache_dir) for _, modality, files in self.each(cohort)]
        return {path: reason for failures in found for path, reason in failures.items()}

    def prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        """A visit loses an input whose file fails, and fails itself only if it has no other."""
        failed = {
            name: modality.prepare_alike(files, cache_dir, workers, self.inputs[name].run)
            for name, modality, files in self.each(cohort)
        }
        for visit in visits_of(cohort.scans):
            lost = [name for name, scan in visit.inputs.items() if scan.source in failed[name]]
            if len(lost) < len(visit.inputs_used):
                visit.inputs = {name: scan for name, scan in visit.inputs.items() if name not in lost}
                visit.inputs_used = tuple(name for name in visit.inputs_used if name not in lost)
                self._sum_up(visit, cohort, lost)
        return {path: reason for failures in failed.values() for path, reason in failures.items()}

    def prepare_alike(
        self, cohort: Cohort, cache_dir: Path, workers: int | None, run: Run | None = None
    ) -> Failures:
        return self.prepare(cohort, cache_dir, workers)

    def _sum_up(self, visit: Visit, cohort: Cohort, lost: Sequence[str]) -> None:
        """Give a visit the QC and the digests of all its inputs."""
        tables = {
            name: named.tables
            for name, named in self.inputs.items()
            if named.tables and name in visit.inputs_used
        }
        scans, rows = visit.inputs.values(), []
        visit.source = next((scan.source for scan in scans), None) or next(iter(tables.values())).paths[0]
        flags = [
            f"{name}: {flag}" for name, scan in visit.inputs.items() for flag in scan.qc.get("flags", [])
        ]
        visit.qc = {
            "flags": flags + [f"{name}: could not be prepared" for name in lost],
            "synthetic": any(scan.qc.get("synthetic") for scan in scans),
            "time_points": next((s.qc["time_points"] for s in scans if "time_points" in s.qc), None),
        }
        for numbers in (named.of(visit) for named in tables.values()):
            rows.append(
                json_digest(
                    [visit.key, numbers, len(numbers) < FEWEST_TELLING and str(cohort.root.resolve())]
                )
            )
        whole = [json_digest([*rows, *(scan.digests[index] for scan in scans)]) for index in (0, 1)]
        visit.digests = (*whole, *rows, *(digest for scan in scans for digest in scan.digests))

    def network_arguments(self, shape: Sequence[int]) -> dict[str, Any]:
        return {}

    def baselines(self) -> list[Member]:
        """Each input's own run has its baselines."""
        return []

    def describe(self, shape: Sequence[int]) -> str:
        return "; ".join(f"{name}, {named.words}" for name, named in self.inputs.items())
