"""How a predicted number errs: the width of its interval, and the trend of its gap in the true value."""

import numpy as np
from scipy import stats

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.members.base import HeldOut
from monai_neurotx.utils.arrays import Arrays

LEVEL = 0.9
QUANTILE_FROM = 40  # errors; with fewer, their top tenth is too rough, and they are taken as normal


def _half_width(gaps: np.ndarray) -> float:
    if len(gaps) >= QUANTILE_FROM:
        # This method puts the quantile where the next error falls below it with just that chance.
        return float(np.quantile(np.abs(gaps), LEVEL, method="weibull"))
    return float(np.sqrt(np.mean(gaps**2)) * stats.t.ppf((1 + LEVEL) / 2, len(gaps)))


def _line(truth: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    centred = truth - truth.mean()
    slope = centred @ gaps / (centred @ centred + 1e-12)
    return np.array([slope, gaps.mean() - slope * truth.mean()])


def errors_of(truth: np.ndarray, predicted: np.ndarray) -> Arrays:
    """From participants that the model was not fitted on, in the target's unit."""
    gaps = predicted - truth
    trend = _line(truth, predicted - truth)
    spread = np.sqrt(np.square(gaps - np.polyval(trend, truth)).sum() / max(len(gaps) - 2, 1))
    return {"half_width": np.array(_half_width(gaps)), "trend": trend, "gap_spread": np.array(spread)}


def fit_errors(held: HeldOut, target: Target) -> Arrays:
    """From the held-out outputs, moved by how the whole model differs from those on the validation scans."""
    if target.classes:
        return {}
    validation = held.validation or held
    truth, known = (target.values(scan.label for scan in each.scans) for each in (validation, held))
    errors = errors_of(known, target.decode(held.outputs)[:, 0])
    whole, proxy = (target.decode(each.of(validation.scans))[:, 0] - truth for each in (validation, held))
    # A few imagined scans on which the two agree keep a tiny validation set from deciding.
    agreed = 3 * np.mean((target.decode(held.outputs)[:, 0] - known) ** 2) + 1e-12
    ratio = np.sqrt((whole @ whole + agreed) / (proxy @ proxy + agreed))
    return {
        "half_width": errors["half_width"] * ratio,
        "gap_spread": errors["gap_spread"] * ratio,
        "trend": errors["trend"] + _line(truth, whole - proxy),
    }


def widened(errors: Arrays, factor: float) -> Arrays:
    """With wider intervals, for scanners that the errors do not come from. `adapt` replaces them."""
    if not errors or factor == 1:
        return errors
    return errors | {"half_width": errors["half_width"] * factor, "widening": np.array(factor)}


def bounds_and_gap(
    errors: Arrays, predicted: float, true: float | None, least: float = -np.inf
) -> dict[str, float]:
    """A scan's `low` and `high`, and its `corrected_gap` and `gap_z` if its true value is known.

    `least` is the lowest value that there can be.
    """
    half_width = float(errors["half_width"])
    found = {"low": max(predicted - half_width, least), "high": predicted + half_width}
    if true is not None:
        found["corrected_gap"] = predicted - true - float(np.polyval(errors["trend"], true))
        if errors.get("gap_spread", 0) > 0:  # which an earlier release did not keep
            found["gap_z"] = found["corrected_gap"] / float(errors["gap_spread"])
    return found
