"""Gathering what `report.html` shows after training, evaluation and cross-validation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.affines import voxel_sizes
from torch import nn

from monai_neurotx.data.cohort import Scan
from monai_neurotx.engines.ridge import evenly
from monai_neurotx.evaluation.baselines import Arrays, Load, load_arrays, save_arrays
from monai_neurotx.evaluation.headline import best_baseline, headline, key_metric
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.utils.files import read_json
from monai_neurotx.visualize.connections import connection_saliency, region_importance
from monai_neurotx.visualize.pictures import matrix_picture, three_views
from monai_neurotx.visualize.report import Report
from monai_neurotx.visualize.saliency import volume_saliency
from monai_neurotx.workflows.run import Run
from monai_neurotx.workflows.saliency import device_of, load_reference, upright_affine

SALIENCY = "models/saliency.npz"
# Every fold writes a report, so its saliency takes few scans and, for volumes, few gradients of each.
SERIES_SCANS = 16
SMALL_BUDGET, LARGE_BUDGET = (8, 2), (4, 1)
LARGE_PARAMETERS = 500_000
TOP_REGIONS = 10


def group_saliency(run: Run, network: nn.Module, scans: Sequence[Scan], load: Load) -> Arrays:
    """The `total` of the maps of a few labelled scans, spread over the labels, and their `count`."""
    target, device = run.target, device_of(network)
    scans = sorted(scans, key=lambda scan: target.encode(scan.label))
    if run.bundle == "mhatc":
        maps = [connection_saliency(network, load(scan).to(device)) for scan in evenly(scans, SERIES_SCANS)]
        geometry = {}
    else:
        large = sum(parameter.numel() for parameter in network.parameters()) > LARGE_PARAMETERS
        (most, steps), reference = LARGE_BUDGET if large else SMALL_BUDGET, load_reference(run)
        maps = []
        for scan in evenly(scans, most):
            index = int(target.encode(scan.label)) if target.classes else None
            maps.append(volume_saliency(network, load(scan)[None].to(device), index, reference, steps)[0])
        geometry = {"spacing": voxel_sizes(upright_affine(scans[0]))}
    return {"total": torch.stack(maps).sum(0).cpu().numpy(), "count": np.array(len(maps)), **geometry}


def _saliency_figure(run: Run, saliency: Arrays) -> dict[str, Any]:
    total, target, count = saliency["total"], run.target, int(saliency["count"])
    if run.bundle == "minit":
        background = load_reference(run)[0].numpy()
        return {"scans": count, "views": three_views(total, background, saliency["spacing"])}
    importance = region_importance(torch.from_numpy(total)).numpy()
    labels = load_atlas(run.atlas)[1] if run.atlas else None
    regions = [
        (f"index {index}" if labels is None else f"atlas label {labels[index]}", importance[index])
        for index in np.argsort(-importance, kind="stable")[:TOP_REGIONS]
    ]
    if target.outputs > 2:
        matrix = np.linalg.norm(total, axis=0)
    else:
        matrix = total[target.classes.index(target.positive) if target.positive else 0]
    return {"scans": count, "matrix": matrix_picture(matrix), "regions": regions}


def _write(
    folder: Path,
    scores: Scores,
    summary: dict[str, Any],
    run: Run,
    saliency: Arrays,
    trainings: Sequence[Mapping[str, Any]],
    settings: Mapping[str, Mapping[str, Any]],
) -> None:
    network = read_json(run.path / "configs" / "train.json")["network_def"]
    rival = best_baseline(summary)
    method = {
        **settings,
        "Network": network,
        "Versions in training": {
            **run.record["versions"],
            "preprocessing": (run.record["preprocessing"] or {}).get("version"),
        },
    }
    report = Report(
        summary=summary,
        headline=headline(summary),
        metric=key_metric(summary),
        truth=scores.truth,
        scores=scores.model,
        rival=(rival, scores.baselines[rival]),
        trainings=trainings,
        saliency=_saliency_figure(run, saliency),
        method=method,
    )
    report.write(folder / "report.html")


def report_training(run: Run, scores: Scores, summary: dict[str, Any], saliency: Arrays) -> None:
    """The run keeps its `group_saliency`, for cross-validation to pool."""
    save_arrays(saliency, run.path / SALIENCY)
    settings = {"Settings of train.json": run.record["settings"]}
    _write(run.path, scores, summary, run, saliency, [summary], settings)


def report_evaluation(
    folder: Path, run: Run, scores: Scores, summary: dict[str, Any], saliency: Arrays, own: Mapping[str, Any]
) -> None:
    """`own` holds the evaluation's settings. The learning curves are the run's."""
    settings = {"Settings of evaluate.json": own, "Settings of train.json": run.record["settings"]}
    _write(folder, scores, summary, run, saliency, [read_json(run.path / "metrics.json")], settings)


def report_crossval(folder: Path, folds: Sequence[Path], scores: Scores, summary: dict[str, Any]) -> None:
    run, each = Run.open(folds[0]), [load_arrays(fold / SALIENCY) for fold in folds]
    pooled = each[0] | {key: np.sum([arrays[key] for arrays in each], axis=0) for key in ("total", "count")}
    shared = run.record["settings"] | {"output_dir": folder, "fold": None, "resume": None}
    trainings = list(summary["folds"].values())
    _write(folder, scores, summary, run, pooled, trainings, {"Settings of crossval.json": shared})
