"""Numbers that stand for "unknown", such as -999, and how they are told from measurements."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_neurotx.io.tables import column_key

_SPELLINGS = [
    *("9" * n + last + end for n in range(1, 10) for last in "56789" for end in ("", ".9", ".99", ".999")),
    *(digit * n for n in range(2, 10) for digit in "78"),
    *(text for n in range(3, 10) for text in ("6" * n, "1" + "0" * n)),
    *("32767", "32768", "65535"),
]
CODES = frozenset({*(sign * float(text) for text in _SPELLINGS for sign in (1, -1)), *range(-9, 0)})
_IN_ORDER = np.array(sorted(CODES))
MOST_CODES = 4  # different ones in a column
NEAREST = 5  # a code is at least this far from every measurement


def is_age(column: str) -> bool:
    return bool(re.search(r"(?<![a-z])age(?![a-z])", column_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", column))))


def code_limits(values: np.ndarray) -> tuple[float, float]:
    """The codes nearest below and above these values that are too far off to be measurements like them.

    0 is one where it is rare and the others keep well above it, as for a region that a brain lacks.
    """
    others = values[np.isfinite(values) & ~np.isin(values, _IN_ORDER)]
    negative = np.unique(others[others < 0])
    rest = others[others >= 0]
    # A few negative whole numbers far below all else are codes, however they are spelt.
    is_few = 0 < len(negative) <= MOST_CODES and not np.any(negative % 1) and len(set(rest)) > 1
    if is_few and negative[-1] < rest.min() - 2 * np.ptp(rest):
        others = rest
    if not len(others):
        return -np.inf, np.inf
    low = others.min()
    high = others.max()
    gap = np.maximum(low - _IN_ORDER, _IN_ORDER - high)
    # Where nothing else is negative, the sign gives a code away.
    by_sign = (_IN_ORDER < 0) & (low >= 0) & (gap > min(others.std() / 2, 90))
    far = _IN_ORDER[gap > 900 if low == high else (gap >= NEAREST) & ((gap > 2 * (high - low)) | by_sign)]
    positive = others[others > 0]
    is_count = high <= 100 and not np.any(others % 1)
    is_mostly_positive = low >= 0 and len(set(positive)) > MOST_CODES and 3 * len(positive) >= 2 * len(others)
    if is_mostly_positive and positive.mean() > 3 * positive.std() and not is_count:
        return 0.0, far[far > high].min(initial=np.inf)
    return far[far < low].max(initial=-np.inf), far[far > high].min(initial=np.inf)


def are_codes(values: np.ndarray, below: np.ndarray | float, above: np.ndarray | float) -> np.ndarray:
    """Which values are codes at or beyond their `code_limits`. Each is judged alone."""
    is_whole = values == np.round(values)
    is_spelt_so = np.isin(values, _IN_ORDER) | (is_whole & (values <= 0))
    return is_spelt_so & ((values <= below) | (values >= above))


def missing_codes(values: Sequence[float]) -> set[float]:
    numbers = np.array(values, dtype=float)
    return set(numbers[are_codes(numbers, *code_limits(numbers))].tolist())


def zero_stands_apart(values: Sequence[float], least: float) -> bool:
    others = np.unique([number for number in values if number])
    return (
        0 in values and len(others) > 2 and others[0] >= least and others[0] > 2 * np.median(np.diff(others))
    )


class Suspects(NamedTuple):
    """Values that may be codes or measurements. `likely` if few true columns look so."""

    values: list[float]
    likely: bool = False


def suspects(values: Sequence[float]) -> Suspects:
    """A few negative numbers in what looks like a count, or a 0 far below all other values."""
    counts = Counter(values)
    negative = sorted(number for number in counts if number < 0)
    rest = sorted(counts.keys() - negative)
    if len(rest) < 2 or 3 * sum(counts[number] for number in negative or [0.0]) > len(values):
        return Suspects([])
    if not negative:
        spread = float(np.std([number for number in values if number]))
        return Suspects([0.0], rest[1] > 3 * spread) if zero_stands_apart(values, spread) else Suspects([])
    is_centred = negative[0] == -rest[-1] or all(-number in negative for number in rest if number)
    has_gap = len(negative) < -negative[0] or 0 not in counts
    is_scale = is_centred or len(negative) > 3 or (not has_gap and rest[-1] <= -2 * negative[0])
    if is_scale or any(number % 1 for number in counts):
        return Suspects([])
    # The true values of a scale grow rarer towards its end, and leave no gap.
    piled = has_gap or counts[negative[0]] >= counts[0]
    return Suspects(negative, piled and max(counts[number] for number in negative) > 1)
