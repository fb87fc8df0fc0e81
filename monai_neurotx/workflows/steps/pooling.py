"""The results of a cross-validation, from its finished folds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_neurotx.bundle.study import Study
from monai_neurotx.engines.distributed import say
from monai_neurotx.evaluation.metrics import mean_of_folds
from monai_neurotx.evaluation.scores import Scores, pool
from monai_neurotx.explain.groups import agreements
from monai_neurotx.reporting.headline import at_chance
from monai_neurotx.runs import results
from monai_neurotx.runs.effects import leading_features
from monai_neurotx.runs.run import SALIENCY, Run
from monai_neurotx.utils.arrays import load_arrays
from monai_neurotx.utils.files import read_json
from monai_neurotx.workflows.steps.permutations import Permutations
from monai_neurotx.workflows.steps.publishing import Publication
from monai_neurotx.workflows.steps.repeats import repeat_summary

_OF_A_FOLD = ("chosen_epoch", "chosen_by", "history", "shift", "evaluator_metrics")
_NO_SUMS = ("spacing", "affine")


def write_pooled(
    folder: Path,
    folders: dict[str, Path],
    study: Study,
    permutations: Permutations,
    repeats: Sequence[Path] = (),
) -> None:
    """`repeats` are the finished folders of the same cross-validation on other splits."""
    scores = pool({fold: Scores.load(path / "scores.json") for fold, path in folders.items()})
    runs = [Run.open(path) for path in folders.values()]
    run, settings = runs[0], permutations.config.settings
    how = f"each {settings.hold_out} left out in turn" if settings.hold_out else f"{len(folders)} folds"
    summary = results.summarise(scores, run, f"scans, pooled over {how}", study.cohort.excluded, runs)
    summary |= permutations.summary(scores) | {"warnings": study.warnings()} | leading_features(runs)
    summary |= repeat_summary(summary["test"], repeats)
    each = {fold: read_json(path / "metrics.json") for fold, path in folders.items()}
    if all("validation" in saved for saved in each.values()):
        summary["validation"] = mean_of_folds([saved["validation"] for saved in each.values()])
        summary |= at_chance(summary, study.modality.recommended)
    summary["folds"] = {
        fold: {key: saved[key] for key in _OF_A_FOLD if key in saved} for fold, saved in each.items()
    }
    if settings.tune:
        summary["tuning"] = {fold: saved["tuning"] for fold, saved in each.items()}
    maps = [load_arrays(path / SALIENCY) for path in folders.values()]
    shared = [key for key in maps[0] if all(key in own for own in maps)]  # an earlier release's have fewer
    sums = {
        key: maps[0][key] if key in _NO_SUMS else np.sum([own[key] for own in maps], axis=0) for key in shared
    }
    vectors = {
        fold: study.modality.signed_vectors(run, own) for fold, own in zip(folders, maps, strict=True) if own
    }
    summary["map_agreement"] = {name: r for name, r in agreements(vectors).items() if r["mean"] is not None}
    own = {"output_dir": folder, "fold": None, "resume": None, "permutations": settings.permutations}
    own |= {"repeats": len(repeats) + 1} if repeats else {}
    splits = {f"test in fold {fold}": study.scans(fold, "test") for fold in folders}
    say("\nAll folds")
    tables = {"Settings of crossval.json": run.record.settings | own}
    publication = Publication(run, study.modality, study.cohort, study.covariates, splits, tables)
    publication.write(folder, scores, summary, sums, summary)
