"""Which networks explain which scan: a run's own, or those of a cross-validation's folds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.members.base import Member, decisions
from monai_neurotx.members.restoring import member_of
from monai_neurotx.modalities import modality_of
from monai_neurotx.modalities.figures import pattern_sums
from monai_neurotx.runs.ensemble import open_folds
from monai_neurotx.runs.model import restore_model
from monai_neurotx.runs.run import Run
from monai_neurotx.runs.seen_participants import UNSEEN
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import is_crossval
from monai_neurotx.views.subjects import Subjects

WITHOUT_FEATURES = "The maps and predictions are those of the network alone, without the run's features."
_COMPARED = ("target", "set of classes", "model", "input's shape", "preprocessing", "number of features")


class Model(NamedTuple):
    """`fold` is None for a run that stands alone."""

    fold: str | None
    run: Run
    network: nn.Module


def open_runs(root: Path, bundle: str, setting: str = "bundle_root") -> dict[Any, Run]:
    """The folds of a cross-validation by name, or else the one run under None."""
    return open_folds(root, bundle) if is_crossval(root) else {None: Run.open(root, bundle, setting)}


@dataclass
class Explained:
    """The models of one kind of scan, and the subjects from the folder `root` that they explain."""

    models: list[Model]
    subjects: Subjects
    root: Path
    only_tested: bool = False

    @property
    def has_folds(self) -> bool:
        return self.models[0].fold is not None

    @cached_property
    def _roles(self) -> list[tuple[str | None, ...]]:
        """Each scan's split in each fold."""
        return list(
            zip(
                *(model.run.splits_of(list(self.subjects.scans), self.root) for model in self.models),
                strict=True,
            )
        )

    @cached_property
    def scans(self) -> list[tuple[Scan, list[Model]]]:
        """Each scan with the fold that tested it, or else with all models."""
        if not self.has_folds:
            return [(scan, self.models) for scan in self.subjects.scans]
        chosen = [
            (scan, [self.models[roles.index("test")]] if "test" in roles else self.models)
            for scan, roles in zip(self.subjects.scans, self._roles, strict=True)
            if "test" in roles or not self.only_tested
        ]
        if not chosen:
            raise InputError(f"No fold tested any scan of {self.root}. Leave split unset.")
        return chosen

    @property
    def _lacks_features(self) -> bool:
        return bool(self.models[0].run.record.features) and "features" not in self.subjects.readers

    @cached_property
    def _members(self) -> dict[str | None, Member]:
        return {
            fold: member_of(network) if self._lacks_features else restore_model(run, network)
            for fold, run, network in self.models
        }

    def predict(self, scan: Scan, models: list[Model]) -> np.ndarray:
        """The mean of these models' probabilities or numbers."""
        found = decisions(
            {str(model.fold): self._members[model.fold] for model in models},
            self.subjects.subset([scan]),
        )
        return np.mean([model.run.target.decode(found[str(model.fold)])[0] for model in models], axis=0)

    def pattern_sums(self, scan: Scan, image: Tensor, model: Model) -> Arrays:
        """For the pattern of the model's linear part, or of all of it if it has no such part."""
        whole = self._members[model.fold]
        linear = whole.parts().get("linear_path")
        outputs = (linear or whole).decision_function(self.subjects.subset([scan]))
        scores = model.run.target.decode(outputs)[0]
        return pattern_sums(modality_of(model.run), model.run, image, scores, linear is not None)

    def describe(self) -> list[str]:
        lines = [WITHOUT_FEATURES] if self._lacks_features else []
        if not self.has_folds:
            return lines
        tested = sum(len(models) == 1 for _, models in self.scans)
        lines += (
            [f"{tested} scans are explained out of fold, by the fold that tested them."] if tested > 0 else []
        )
        others = len(self.scans) - tested
        if others:
            lines.append(f"{others} scans get the mean of the maps of all {len(self.models)} folds.")
        learnt = [
            scan.participant
            for scan, roles in zip(self.subjects.scans, self._roles, strict=True)
            if "test" not in roles and not set(roles) <= set(UNSEEN)
        ]
        return lines + (
            [f"The folds learnt from some of those: {some(learnt)}."] if others and learnt else []
        )


def check_shuffled(run: Run, other: Run, root: Path) -> None:
    """`other`, from `root`, must differ from `run` only in its shuffled labels."""
    if not other.record.settings["shuffle_labels"]:
        raise InputError(f"{root} learnt from true labels. Train shuffled_run with --shuffle_labels true.")
    for name, ours, theirs in zip(_COMPARED, _design(run), _design(other), strict=True):
        if ours != theirs:
            raise InputError(
                f"The {name} of {root} is {theirs}, but that of the run to explain is {ours}. "
                "Train shuffled_run with the same settings."
            )


def _design(run: Run) -> tuple[Any, ...]:
    record, target = run.record, run.target
    return target.column, target.classes, record.model, record.shape, record.preprocessing, record.features
