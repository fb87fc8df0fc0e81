"""The results of a cross-validation, from its finished folds."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from monai_neurotx.bundle.study import Study
from monai_neurotx.engines.distributed import say
from monai_neurotx.evaluation.metrics import mean_of_folds
from monai_neurotx.evaluation.scores import Scores, pool
from monai_neurotx.explain.groups import agreements
from monai_neurotx.reporting.headline import at_chance
from monai_neurotx.runs import results
from monai_neurotx.runs.ensemble import write_ensemble
from monai_neurotx.runs.output import keeping_edits
from monai_neurotx.runs.run import SALIENCY, Run
from monai_neurotx.utils.files import read_json
from monai_neurotx.workflows.steps.local import study_local
from monai_neurotx.workflows.steps.permutations import Permutations
from monai_neurotx.workflows.steps.publishing import Publication

_OF_A_FOLD = ("chosen_epoch", "chosen_by", "history", "shift", "evaluator_metrics")
_NO_SUMS = ("spacing", "affine")


def write_pooled(
    folder: Path, folders: dict[str, Path], study: Study, permutations: Permutations, repeats: Sequence[Path]
) -> None:
    """`repeats` are the finished folders of the same cross-validation on other splits."""
    scores = pool({fold: Scores.load(path / "scores.json") for fold, path in folders.items()})
    runs = [Run.open(path) for path in folders.values()]
    run, settings = runs[0], permutations.config.settings
    how = f"each {settings.hold_out} left out in turn" if settings.hold_out else f"{len(folders)} folds"
    summary = results.summarise(scores, run, f"scans, pooled over {how}", study.cohort, runs)
    summary |= permutations.summary(scores)
    summary |= _repeats(summary["test"], repeats)
    each = {fold: saved.metrics for fold, saved in zip(folders, runs, strict=True)}
    if all("validation" in saved for saved in each.values()):
        summary["validation"] = mean_of_folds([saved["validation"] for saved in each.values()])
        summary |= at_chance(summary, study.modality.recommended)
    summary["folds"] = {
        fold: {key: saved[key] for key in _OF_A_FOLD if key in saved} for fold, saved in each.items()
    }
    if all("tuning" in saved for saved in each.values()):
        summary["tuning"] = {fold: saved["tuning"] for fold, saved in each.items()}
    maps = {fold: saved.arrays(SALIENCY) for fold, saved in zip(folders, runs, strict=True)}
    shared = set.intersection(*map(set, maps.values()))
    parts = {key: [sums[key] for sums in maps.values()] for key in shared}
    total = {key: values[0] if key in _NO_SUMS else np.sum(values, axis=0) for key, values in parts.items()}
    vectors = {fold: study.modality.signed_vectors(run, sums) for fold, sums in maps.items() if sums}
    summary["map_agreement"] = {name: r for name, r in agreements(vectors).items() if r["mean"] is not None}
    whole = {"output_dir": folder, "fold": None, "resume": None, "permutations": settings.permutations}
    whole |= {"repeats": len(repeats) + 1} if repeats else {}
    splits = {f"test in fold {fold}": study.scans(fold, "test") for fold in folders}
    write_ensemble(runs, folder, scores)
    say("\nAll folds")
    tables = {"Settings of crossval.json": run.record.settings | whole}
    local = partial(study_local, study, dict(zip(folders, runs, strict=True)), folder)
    publication = Publication(run, study.modality, study.cohort, study.covariates, splits, tables, local)
    with keeping_edits(folder, *results.EDITABLE):
        publication.write(folder, scores, summary, total, summary)


def _repeats(first: dict[str, Any], others: Sequence[Path]) -> dict[str, Any]:
    """For `metrics.json`, from the first repeat's metrics and the other repeats' folders."""
    if not others:
        return {}
    each = [first, *(read_json(folder / "metrics.json")["test"] for folder in others)]
    columns = {name: [figures[name] for figures in each] for name in first if name != "n"}
    spread = {
        name: {"mean": fmean(values), "sd": stdev(values), "min": min(values), "max": max(values)}
        for name, values in columns.items()
        if None not in values
    }
    return {"repeats": each, "repeat_spread": spread}
