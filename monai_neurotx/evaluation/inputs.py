"""What each input of a multimodal model achieves alone, and what it adds to the others."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from monai_neurotx.evaluation.intervals import numbered
from monai_neurotx.evaluation.scores import COMPARED, Scores


def input_figures(scores: Scores, weights: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    """On the scans that have the input. `adds` is the model less the model without it, paired."""
    found: dict[str, dict[str, Any]] = {}
    for name, weight in weights.items():
        has = np.array([name in row["inputs_used"] for row in scores.rows])
        found[name] = {"n": int(has.sum()), "weight": weight}
        if not has.any():
            continue
        whole = scores.subset(has)
        alone = whole.estimate(scores.parts.get(f"only_{name}", scores.model)[has])
        found[name] |= alone.values | {"intervals": alone.intervals}
        without = scores.parts.get(f"without_{name}")
        if without is not None:
            gains = whole.estimate(whole.model).difference(
                whole.estimate(without[has] if has.all() else _levelled(without[has], whole))
            )
            found[name]["adds"] = {metric: gain for metric, gain in gains.items() if metric in COMPARED}
    return found


def _levelled(predicted: np.ndarray, whole: Scores) -> np.ndarray:
    """With the whole model's mean in each pattern of inputs.

    An input's model learns the mean of those who have it. Where its absence goes with the target, even noise
    would add that much.
    """
    if whole.target.classes:
        return predicted
    patterns = numbered([tuple(row["inputs_used"]) for row in whole.rows])
    offsets = np.bincount(patterns, (whole.model - predicted)[:, 0]) / np.bincount(patterns)
    return predicted + offsets[patterns, None]
