"""`permutations`: the whole training again on shuffled labels. Each leaves one small file."""

import contextlib
import gc
import hashlib
import io
import json
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from monai.utils import set_determinism

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.study import Study
from monai_neurotx.engines.distributed import on_main, say, share_out
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.evaluation.significance import merit, share_as_good
from monai_neurotx.members.linear.refits import Refits
from monai_neurotx.runs.output import OutputFolder
from monai_neurotx.runs.resuming import MAY_CHANGE
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import read_versioned, safe_name, write_json
from monai_neurotx.utils.settings import Settings
from monai_neurotx.workflows.steps.fitting import fit
from monai_neurotx.workflows.steps.ridge_refits import refit, ridge_refits
from monai_neurotx.workflows.steps.scoring import model_outputs
from monai_neurotx.workflows.steps.stacking import fit_stack
from monai_neurotx.workflows.steps.tuning.search import tuned

FORMAT_VERSION = 1
FOLDER = "permutations"
QUICK_ONES_SHOWN = 50  # of permutations that take a moment, one in so many is announced
# The second release's keys were made without these settings.
_LATER = ("classes", "fit_on", "tune", "trials", "harmonise", "harmonize", "inputs")
_PARTS = ("preset", "network_def", "preprocessing", "train", "validate", "test")


@dataclass(frozen=True)
class Permutations:
    """`config` is the training's, and `folds` are those of the study whose test scans make the score."""

    config: Config
    study: Study
    folds: Sequence[str]
    output: Path

    def __post_init__(self) -> None:
        if self.config.settings.permutations and "cohort" not in self.config.parser:
            raise InputError("permutations cannot be used with a train.json of version 0.1. Use today's.")
        on_main(self.missing)  # which refuses those of another job, before any long work

    @cached_property
    def _key(self) -> str:
        """Of all that a permutation's score depends on."""
        settings, raw = self.config.settings.own(), self.config.raw()
        unset = [name for name in _LATER if name in settings and settings[name] == getattr(Settings, name)]
        described = [
            {name: value for name, value in settings.items() if name not in (*MAY_CHANGE, *unset)},
            {name: raw.get(name) for name in _PARTS},
            sorted([s.key, s.label, s.site, s.group, s.digests[1]] for s in self.study.cohort.scans),
            [self.study.plans, self.study.digest()],
        ]
        if len(set(self._strata)) > len({scan.site for scan in self.study.cohort.scans}):
            described.append(self._strata)
        return hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode()).hexdigest()[:16]

    def _file(self, number: int) -> Path:
        return self.output / FOLDER / f"{number}.json"

    def _saved(self) -> dict[int, dict[str, Any]]:
        files = {number: self._file(number) for number in range(self.config.settings.permutations)}
        saved = {n: read_versioned(path, FORMAT_VERSION) for n, path in files.items() if path.is_file()}
        if others := [files[number].name for number, own in saved.items() if own["job"] != self._key]:
            raise InputError(
                f"{some(others)} in {self.output / FOLDER} came from other settings or data. "
                "Put those back, or remove these files."
            )
        return saved

    def missing(self) -> list[int]:
        return sorted(set(range(self.config.settings.permutations)) - set(self._saved()))

    def run(self) -> None:
        """Those that are missing, or only the one that `permutation` names."""
        share_out(
            [n for n in on_main(self.missing) if self.config.settings.permutation in (None, n)], self._run
        )

    def _run(self, number: int) -> None:
        settings = self.config.settings
        study = self.study.permuted(settings, number, self._strata, validated=not self._refits)
        if self._refits:
            score = self._store(number, refit(self._refits, study, self.folds))
        else:
            # Its checkpoints are found again after a kill, but never by a job with other settings.
            work = self.output / FOLDER / f".{number}-{self._key}"
            with OutputFolder(replace(settings, output_dir=work)).claim(lambda folder: None):
                with contextlib.redirect_stdout(io.StringIO()):
                    folds = [
                        self._refit(study, fold, work / safe_name(f"fold_{fold}")) for fold in self.folds
                    ]
                score = self._store(number, folds)
            on_main(lambda: shutil.rmtree(work, ignore_errors=True))
        if not self._refits or settings.permutation is not None or number % QUICK_ONES_SHOWN == 0:
            name = "AUC" if study.target.classes else "mean absolute error"
            say(f"Permutation {number + 1} of {settings.permutations}: {name} {score:.3f}")

    @cached_property
    def _strata(self) -> list[str]:
        return self.study.strata(self.config.settings)

    @cached_property
    def _refits(self) -> Refits | None:
        return ridge_refits(self.config, self.study, self.folds[0])

    def _store(self, number: int, folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
        truth, scores = (np.concatenate(parts) for parts in zip(*folds, strict=True))
        score = abs(float(merit(self.study.target, truth[None], scores)[0]))
        saved = {"job": self._key, "score": score if math.isfinite(score) else None}
        on_main(lambda: write_json(self._file(number), {"format_version": FORMAT_VERSION, **saved}))
        return score

    def _refit(self, study: Study, fold: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        """The true and predicted values of one fold's test scans. No baseline or report is needed."""
        config = self.config.again(fold=fold or None, output_dir=folder, resume=False)
        config, _ = tuned(config, study, folder)  # a search is part of what is repeated
        cohort = config.component("cohort")
        cohort.study = study
        truth = study.target.values(scan.label for scan in cohort.scans("test"))
        if study.modality.wiring.has_inputs:
            stacked = fit_stack(cohort, folder)
            return truth, cohort.target.decode(stacked.model.decision_function(stacked.tested))
        set_determinism(config.settings.seed, use_deterministic_algorithms=None)
        config.component("network")
        model, tested = fit(config, cohort).model, cohort.subjects(config.component("preprocessing"), "test")
        outputs = model_outputs(config.component("test::evaluator"), model, tested)
        gc.collect()
        return truth, cohort.target.decode(outputs)

    def summary(self, scores: Scores) -> dict[str, Any]:
        """For `metrics.json`, once all are finished: their scores, and how the true labels' compares."""
        if not self.config.settings.permutations or self.missing():
            return {}
        found = [own["score"] for own in self._saved().values()]
        shuffled = np.array(found, dtype=float) * (1 if scores.target.classes else -1)
        own = merit(scores.target, scores.truth[None], scores.model)[0]
        return {"refit_p_value": share_as_good(own, shuffled), "permutations": found}
