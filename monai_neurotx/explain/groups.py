"""Attributions of many scans together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np


@dataclass(frozen=True)
class Group:
    """Sums over a group's scans, so that no process holds every map.

    `each` keeps small arrays by scan, and `highest` the largest value that any one scan has in each place.
    """

    count: int
    sums: dict[str, np.ndarray]
    each: dict[str, np.ndarray] = field(default_factory=dict)
    highest: dict[str, np.ndarray] = field(default_factory=dict)

    def __add__(self, other: "Group") -> "Group":
        sums = {name: total + other.sums[name] for name, total in self.sums.items()}
        highest = {name: np.maximum(most, other.highest[name]) for name, most in self.highest.items()}
        return Group(self.count + other.count, sums, self.each | other.each, highest)

    def mean(self, name: str) -> np.ndarray:
        return self.sums[name] / self.count


def shared_total(total: np.ndarray, highest: np.ndarray, count: int) -> np.ndarray:
    """A sum of maps that are nowhere negative, in which no scan counts for more than the others together.

    Of one or two scans, nothing can be outvoted.
    """
    return total if count < 3 else np.minimum(total, 2 * (total - highest)).clip(min=0)


def agreement(maps: Mapping[str, np.ndarray]) -> dict[str, float | None]:
    """The `mean`, `lowest` and `highest` Pearson correlation of two of these vectors. A flat one has none."""
    varied = [values for values in maps.values() if values.size and np.ptp(values) > 0]
    pairs = [float(np.corrcoef(first, second)[0, 1]) for first, second in combinations(varied, 2)]
    mean = float(np.mean(pairs)) if pairs else None
    return {"mean": mean, "lowest": min(pairs, default=None), "highest": max(pairs, default=None)}


def agreements(maps: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, dict[str, float | None]]:
    """The `agreement` of each kind of vector that all of these folds or models have."""
    kinds = [
        kind for kind in next(iter(maps.values()), ()) if all(kind in vectors for vectors in maps.values())
    ]
    return {kind: agreement({name: vectors[kind] for name, vectors in maps.items()}) for kind in kinds}
