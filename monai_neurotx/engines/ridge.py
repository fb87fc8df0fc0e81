"""The ridge model behind the baselines and the networks' linear paths."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import RidgeCV
from sklearn.utils.class_weight import compute_sample_weight
from tqdm.auto import tqdm

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.target import Target

MOST_PARTICIPANTS = 2000  # keeps the features and their copies within about 2 GiB
PENALTIES = np.logspace(-2, 2, 9)  # as multiples of the features' total variance


def evenly(items: Sequence, most: int) -> list:
    """At most `most` items, spread over the whole sequence."""
    return [
        items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def feature_rows(
    scans: Sequence[Scan], features: Callable[[Scan], np.ndarray]
) -> tuple[list[Scan], np.ndarray]:
    """A row of features for each participant and label, so that leaving one out leaves out their sessions."""
    sessions = defaultdict(list)
    for scan in scans:
        sessions[scan.label, scan.key].append(scan)
    groups = evenly([sessions[key] for key in sorted(sessions)], MOST_PARTICIPANTS)
    progress = tqdm(groups, desc="Fitting a linear model", unit="participant", delay=3, leave=False)
    rows = np.stack(
        [np.mean([features(scan) for scan in group], axis=0, dtype=np.float32) for group in progress]
    )
    return [group[0] for group in groups], rows


def fit_ridge(rows: np.ndarray, scans: Sequence[Scan], target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Weights `(outputs, features)` and biases that give outputs on a network's scale.

    The penalty, and for classes the scale that makes the scores into logits, are chosen by leaving
    out one row at a time. Classes weigh equally, as they do in a network's training.
    """
    wanted = np.array([target.encode(scan.label) for scan in scans])
    weights = compute_sample_weight("balanced", wanted) if target.classes else np.ones(len(wanted))
    columns = np.eye(target.outputs)[wanted] if target.classes else wanted[:, None]
    penalties = PENALTIES * (float(rows.var(axis=0).sum()) or 1.0)
    ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(rows, columns, sample_weight=weights)
    scale = 1.0
    if target.classes:
        left_out = ridge.cv_results_[..., np.abs(penalties - ridge.alpha_).argmin()]

        def loss(scale: float) -> float:
            return -float(weights @ log_softmax(scale * left_out, axis=1)[np.arange(len(wanted)), wanted])

        scale = minimize_scalar(loss, bounds=(0.1, 8.0), method="bounded").x
    coefficients = (scale * ridge.coef_).reshape(target.outputs, -1)
    return coefficients.astype(np.float32), np.float32(scale) * np.float32(ridge.intercept_).reshape(-1)
