"""What is said before a training whose design will disappoint."""

import shlex
from dataclasses import replace
from pathlib import Path

from monai_neurotx.bundle.study import Study
from monai_neurotx.reporting.headline import FEW_PARTICIPANTS
from monai_neurotx.utils.settings import Settings

# Settings of a single training, which a cross-validation would refuse or should not inherit
_NOT_FOR_FOLDS = ("output_dir", "resume", "splits", "fold", "folds", "hold_out", "permutation")


def advice(study: Study, settings: Settings, preset: str | None, edited: Path | None = None) -> list[str]:
    """`preset` is None if its network was replaced. `edited` is a config that holds any other edits."""
    if not (settings.dataset_dir and settings.tested):  # a demo, or an estimator, whose caller has the design
        return []
    fold, plan = next(iter(study.plans.items()))
    unsuited = (
        preset and not settings.pretrained and study.modality.advice(preset, len(study.scans(fold, "train")))
    )
    lines = [unsuited] if unsuited else []
    tested = list(plan.values()).count("test")
    if unsuited and not edited:  # the command follows the advice above it
        settings = replace(settings, model=study.modality.recommended)
    if not fold and tested < FEW_PARTICIPANTS:
        lines.append(
            f"A single split tests on only {tested} of the {len(plan)} participants, which is too few for a "
            f"reliable score. Cross-validation tests on all of them:\n  {crossval_command(settings, edited)}"
        )
    return lines


def crossval_command(settings: Settings, edited: Path | None = None) -> str:
    """With every setting that differs from its default."""
    words = ["neurotx", "crossval", settings.bundle]
    for name, value in settings.own().items():
        if name not in _NOT_FOR_FOLDS and value != getattr(Settings, name):
            words += [f"--{name}", _typed(value)]
    return shlex.join([*words, "--train_config", str(edited)] if edited else words)


def _typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)
