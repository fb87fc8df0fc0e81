"""The job behind `neurotx check`: what training does before any long work, and a read of every scan."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from monai_neurotx.data.cohort import Cohort
from monai_neurotx.data.modalities import Modality, Series, Volumes, copies, prepare_cohort
from monai_neurotx.data.series_pipeline import is_image
from monai_neurotx.data.splits import SPLITS
from monai_neurotx.utils.errors import InputError
from monai_neurotx.workflows.job import Job
from monai_neurotx.workflows.study import check_study


@dataclass(frozen=True)
class _Reading:
    """Stands in for a modality, so that faults in the data are listed with those in the table."""

    modality: Modality
    cache_dir: Path

    def find(self, folder: Path) -> list[Path]:
        return self.modality.find(folder)

    def check(self, cohort: Cohort) -> None:
        self.modality.check(cohort)
        if isinstance(self.modality, Series):
            tables = replace(cohort, scans=[scan for scan in cohort.scans if not is_image(scan.source)])
            failures = prepare_cohort(tables, self.modality, self.cache_dir, 1)
        elif self.modality.pipeline:  # raw scans may differ in shape
            failures = Volumes(None).prepare(cohort, self.cache_dir, 1)
        else:
            failures = prepare_cohort(cohort, self.modality, self.cache_dir, 1)
        cohort.problems = list(dict.fromkeys([*cohort.problems, *failures.values(), *copies(cohort)]))


class Check(Job):
    name = "train"

    def modality_for(self, dataset_dir: Path) -> Modality:
        return cast(Modality, _Reading(super().modality_for(dataset_dir), self.config.cache_dir))

    def report(self) -> None:
        if self.config["dataset_dir"] is None:
            raise InputError("Set dataset_dir to the folder of scans.")
        study = check_study(self)
        print("\n".join(study.describe()))
        for fold, plan in study.plans.items():
            counts = Counter(plan.values())
            sizes = ", ".join(f"{counts[split]} {split}" for split in SPLITS)
            print(f"{f'Fold {fold}' if fold else 'Participants'}: {sizes}.")
        print("No problems found.")
