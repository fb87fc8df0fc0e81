"""A labelled cohort, checked and prepared, as training and cross-validation need it."""

from dataclasses import dataclass, field
from pathlib import Path

from monai_neurotx.data.cohort import Cohort, Scan, read_cohort
from monai_neurotx.data.demo import demo_cohort
from monai_neurotx.data.modalities import Modality, copies, prepare_cohort, twins
from monai_neurotx.data.splits import hold_out_folds, make_folds, read_splits, split_participants
from monai_neurotx.data.target import Target, choose_target, shuffle_labels
from monai_neurotx.utils.errors import InputError, refuse, some
from monai_neurotx.workflows.config import Config
from monai_neurotx.workflows.job import Job


@dataclass
class Study:
    """`plans` gives every participant's split in each fold; without folds, under the name ""."""

    cohort: Cohort
    modality: Modality
    target: Target
    plans: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def synthetic(self) -> bool:
        return any(scan.qc.get("synthetic") for scan in self.cohort.scans)

    def scans(self, fold: str, *splits: str) -> list[Scan]:
        return [scan for scan in self.cohort.scans if self.plans[fold][scan.key] in splits]

    def describe(self) -> list[str]:
        scans, target = self.cohort.scans, self.target
        labels = [scan.label for scan in scans]
        counts = [
            f"{name} {labels.count(name)}{' (positive)' * (name == target.positive)}"
            for name in target.classes
        ]
        first = (
            f"{'Synthetic cohort' if self.synthetic else 'Cohort'}: {len(scans)} scans of "
            f"{len({scan.key for scan in scans})} participants. {target.column}: "
            f"{some(counts) or 'a number'}."
        )
        return [first, *self.cohort.exclusions()]


def _plan(config: Config, cohort: Cohort, target: Target) -> dict[str, dict[str, str]]:
    seed = config["seed"] if config["split_seed"] is None else config["split_seed"]
    if config["shuffle_labels"]:
        shuffle_labels(cohort.scans, seed)
    if config["hold_out"] and cohort.table:
        folds = hold_out_folds(cohort.scans, cohort.table.require(config["hold_out"], "hold_out"))
    elif config["folds"]:
        folds = make_folds(cohort.scans, target, seed, config["folds"])
    elif config["splits"]:
        return {"": read_splits(config["splits"], cohort.scans)}
    else:
        return {"": split_participants(cohort.scans, target, seed)}
    return {name: split_participants(cohort.scans, target, seed, test) for name, test in folds.items()}


def check_study(job: Job) -> Study:
    """Read the table, find the scans, look at their headers and plan the splits. This is quick."""
    config = job.config
    root: Path | None = config["dataset_dir"]
    column = config["target"]
    if root is None:
        if config["participants"]:
            raise InputError("participants is set, but dataset_dir is not. Set it to the folder of scans.")
        root = demo_cohort(job.bundle, config.cache_dir)
        column = column or ("group" if config["task"] == "classification" else "severity")
    modality = job.modality_for(root)
    cohort = read_cohort(root, config["participants"], modality.find)
    study = None
    try:
        study = Study(
            cohort, modality, choose_target(cohort, column, config["task"], config["positive_class"])
        )
        if cohort.scans and len(study.target.classes) != 1:
            study.plans = _plan(config, cohort, study.target)
    except InputError as error:
        cohort.problems.append(str(error))
    modality.check(cohort)
    refuse(cohort.problems, f"Cannot use the cohort in {root}")
    assert study is not None
    return study


def prepare_study(job: Job, study: Study) -> Study:
    """Preprocess through the cache. A scan that fails stops the job, so that nobody is dropped unseen."""
    cohort = study.cohort
    failures = prepare_cohort(cohort, study.modality, job.config.cache_dir, job.config["workers"])
    refuse(
        [*failures.values(), *copies(cohort)],
        "Mend these scans or take them out of the table; the others are prepared and kept",
    )
    for first, *others in twins(cohort.scans):
        print(
            f"{some([scan.participant for scan in (first, *others)])} hold the same scan, "
            "so they share a split."
        )
        for plan in study.plans.values():
            plan.update((other.key, plan[first.key]) for other in others)
    if doubtful := [scan.participant for scan in cohort.scans if scan.qc.get("flags")]:
        print(
            f"QC doubts {len(doubtful)} scans, which are kept: {some(doubtful)}. preprocess.json shows why."
        )
    return study
