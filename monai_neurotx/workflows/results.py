"""Scoring a network beside its baselines, and writing the results."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from monai.engines import SupervisedEvaluator

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.tables import write_table
from monai_neurotx.data.target import Target
from monai_neurotx.engines.distributed import on_main
from monai_neurotx.engines.scoring import predict
from monai_neurotx.evaluation import baselines
from monai_neurotx.evaluation.baselines import Arrays, Load
from monai_neurotx.evaluation.headline import headline
from monai_neurotx.evaluation.scores import FORMAT_VERSION, Scores, describe
from monai_neurotx.networks.nets.hybrid import Hybrid
from monai_neurotx.utils.files import write_json

RESULTS = ("predictions.tsv", "scores.json", "report.html", "metrics.json")


def fitted_baselines(
    scans: Sequence[Scan], target: Target, load: Load, wiring: Any, cache_dir: Path
) -> Arrays:
    """Runs on the same scans, labels and input `wiring` share their ridge models through the cache."""
    fitted_on = [
        baselines.FORMAT_VERSION,
        wiring,
        asdict(target),
        [(s.key, s.label, s.digests[1]) for s in scans],
    ]
    path = cache_dir / "baselines" / f"{hashlib.sha256(json.dumps(fitted_on).encode()).hexdigest()[:32]}.npz"
    if not path.exists():
        baselines.save_arrays(baselines.fit_baselines(scans, target, load), path)
    return baselines.load_arrays(path) | baselines.fit_guesses(scans, target)


def score(
    evaluator: SupervisedEvaluator, scans: Sequence[Scan], target: Target, arrays: Arrays, load: Load
) -> Scores:
    outputs = predict(evaluator)
    parts = {}
    if isinstance(network := evaluator.network, Hybrid):
        network.use_linear = False
        alone = predict(evaluator)
        network.use_linear = True
        share = network.share.item()
        parts = {"linear_path": (outputs - share * alone) / (1 - share), "transformer": alone}
    return Scores(
        target,
        [describe(scan) for scan in scans],
        target.decode(outputs),
        on_main(lambda: baselines.score_baselines(arrays, scans, target, load)),
        {name: target.decode(values) for name, values in parts.items()},
        baselines.score_confounds(arrays, scans),
    )


def summarise(
    scores: Scores, record: dict[str, Any], scored: str, excluded: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    """The content of `metrics.json`. `scored` says which scans these are, such as "test scans"."""
    target = scores.target
    return {
        "format_version": FORMAT_VERSION,
        "model": record["model"],
        "target": target.column,
        "task": target.task,
        "classes": target.classes,
        "positive_class": target.positive,
        "synthetic": record["synthetic"],
        "shuffled_labels": record["settings"]["shuffle_labels"],
        "scored": scored,
        **scores.summary(),
        "excluded": [{"participant_id": participant, "reason": reason} for participant, reason in excluded],
    }


def write_results(folder: Path, scores: Scores, summary: dict[str, Any]) -> None:
    """`metrics.json` comes last, and so marks the work as finished."""
    write_table(folder / "predictions.tsv", scores.predictions())
    scores.save(folder / "scores.json")
    write_json(folder / "metrics.json", summary)
    print("\n".join([*headline(summary), f"Results are in {folder}"]), flush=True)
