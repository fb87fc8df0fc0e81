"""The job behind `neurotx check`: what training does before any long work, and a read of every scan."""

from collections import Counter
from dataclasses import replace

from monai_neurotx.bundle.preset import ChosenPreset
from monai_neurotx.bundle.study import check_study
from monai_neurotx.bundle.training_cohort import TrainingCohort
from monai_neurotx.data.study.splits import SPLITS
from monai_neurotx.modalities import kind_of
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.settings import Settings
from monai_neurotx.workflows.steps.advice import advice


def run_check(settings: Settings) -> None:
    if settings.dataset_dir is None:
        raise InputError("Set dataset_dir to the folder of scans.")
    # Choosing the preset checks the model and any pretrained run.
    unsplit = TrainingCohort(replace(settings, folds=None, hold_out=None, fold=None))
    preset = None if kind_of(settings.bundle).wiring.has_inputs else ChosenPreset(settings, unsplit).name
    study = check_study(settings, read_scans=True)
    print("\n".join(study.describe()))
    for fold, plan in study.plans.items():
        counts = Counter(plan.values())
        sizes = ", ".join(f"{counts[split]} {split}" for split in SPLITS)
        print(f"{f'Fold {fold}' if fold else 'Participants'}: {sizes}.")
    for line in advice(study, settings, preset):
        print(line)
    print(
        "Nothing stops a training, but read the warnings above." if study.warnings() else "No problems found."
    )
