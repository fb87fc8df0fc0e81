"""T2w, FLAIR and other volumes, which are prepared by way of a T1w scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_neurotx.data.preparation import prepare_scans
from monai_neurotx.data.prepared import PreparedDataset
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.io.volumes import volume_grid
from monai_neurotx.modalities.scans import Failures
from monai_neurotx.modalities.volumes.aligned_pipeline import VERSION, AlignedPipeline
from monai_neurotx.modalities.volumes.identity import sketch_volume
from monai_neurotx.modalities.volumes.modality import Volumes
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.files import copy_file
from monai_neurotx.views.base import View
from monai_neurotx.views.volumes import Voxels

REFERENCE = "aligned_to"  # the column that gives each scan's T1w scan


@dataclass(frozen=True)
class AlignedVolumes(Volumes):
    """`pipeline` prepares the T1w scans."""

    version: int = VERSION

    recommended = "intensity_ridge"
    fastest = "intensity_ridge"

    def record(self) -> dict[str, Any] | None:
        return AlignedPipeline(self.pipeline, {}, self.version).settings() if self.pipeline else None

    def check_header(self, scan: Scan) -> None:
        volume_grid(scan.source)  # a slab is no fault here

    def raw(self, scans: Sequence[Scan]) -> list[Scan]:
        """Those that are yet to be aligned."""
        datasets = PreparedDataset.holding(scans, self.bundle)
        return [scan for scan in scans if self.pipeline and scan.source not in datasets]

    def prepare(self, cohort: Cohort, cache_dir: Path, workers: int | None) -> Failures:
        raw = self.raw(cohort.scans)
        sources = {scan.source for scan in raw}
        others = [scan for scan in cohort.scans if scan.source not in sources]
        failures = self._prepare(replace(cohort, scans=others), cache_dir, workers)
        if not (raw and self.pipeline):
            return failures
        references = {
            s.source: Scan(s.participant, Path(s.row[REFERENCE])) for s in raw if s.row.get(REFERENCE)
        }
        Volumes(self.pipeline).prepare(
            Cohort(cohort.root, scans=list(references.values())), cache_dir, workers
        )
        references = {path: t1 for path, t1 in references.items() if t1.mask and "to_template" in t1.qc}
        failures |= {scan.source: lacks_t1(scan) for scan in raw if scan.source not in references}
        usable = [scan for scan in raw if scan.source in references]
        pipeline = AlignedPipeline(self.pipeline, references, self.version)
        failures |= prepare_scans(usable, pipeline, cache_dir, workers, sketch_volume)
        for scan in usable:
            if scan.image:
                scan.mask = scan.image.with_name("mask.nii.gz")
                scan.shape = (self.pipeline.size,) * 3
        return failures

    def export(self, scan: Scan, folder: Path, name: str) -> dict[str, str]:
        assert scan.image and scan.mask
        files = {"image": f"images/{name}_aligned.nii.gz", "mask": f"masks/{name}_mask.nii.gz"}
        copy_file(scan.image, folder / files["image"])
        copy_file(scan.mask, folder / files["mask"])
        return files

    def views(self, shape: Sequence[int], backbone: str | None) -> Mapping[str, Callable[[], View]]:
        return {"voxels": lambda: Voxels("voxels")}

    @property
    def elsewhere(self) -> None:  # type: ignore[override]
        """The simulated scanners are those of T1w scans."""
        return None

    @staticmethod
    def methods(run: Run, scans: Sequence[Scan]) -> list[str]:
        steps = run.record.preprocessing or {}
        done = ["denoised"] if steps["denoise"] else []
        done += (
            ["corrected for the bias field with N4 (Tustison et al., 2010)"]
            if steps["bias_correction"]
            else []
        )
        return [
            "Each scan was aligned rigidly to the same session's T1-weighted scan by mutual information, "
            "with "
            "elastix (Klein et al., 2010), and took that scan's brain mask and registration to the template. "
            f"It was {''.join(f'{step}, ' for step in done)}{'and ' if done else ''}scaled to its median."
        ]

    @staticmethod
    def supply(run: Run) -> list[str]:
        return ["Scans: raw heads of the same contrast as in training, each with a T1w scan of that session."]


def lacks_t1(scan: Scan) -> str:
    return (
        f"{scan.source} is not T1-weighted, and {scan.participant} has no usable T1w scan of that session to "
        "align it to. Add one, or leave this scan out."
    )
