"""What is said before a training whose design will disappoint."""

import shlex
from pathlib import Path

from monai_neurotx.bundle.gradient_settings import GRADIENT_SETTINGS
from monai_neurotx.bundle.study import Study
from monai_neurotx.reporting.headline import FEW_PARTICIPANTS
from monai_neurotx.reporting.wording import setting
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
    if fold or tested >= FEW_PARTICIPANTS:
        return lines
    defaults = study.modality.wiring.settings.get("train", {})
    given = {name: getattr(settings, name) for name in settings.changed(settings.names)}
    left_out = [*_NOT_FOR_FOLDS, "harmonize"]  # which repeats harmonise
    left_out += [name for name in defaults if given.get(name) == defaults[name]]
    if edited:
        given["train_config"] = edited
    elif unsuited:  # The command follows the advice above it, without what was set for the other network.
        given["model"] = study.modality.recommended
        left_out += [*GRADIENT_SETTINGS, "tune", "trials"]
    words = [word for name in given if name not in left_out for word in (f"--{name}", setting(given[name]))]
    return [
        *lines,
        f"A single split tests on only {tested} of the {len(plan)} participants, which is too few for a "
        "reliable score. Cross-validation tests on all of them:\n  "
        + shlex.join(["neurotx", "crossval", settings.bundle, *words]),
    ]
