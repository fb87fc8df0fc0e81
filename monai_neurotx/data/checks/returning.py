"""Telling participants who have come back for another scan from strangers who are numbered alike."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import binom

from monai_neurotx.data.phenotypes.columns import USUAL_NAMES, is_blank, level, number
from monai_neurotx.data.study.cohort import Scan

CHANCE = 0.001  # at most, that strangers agree as well
LEAST_AGREEMENT = {"sex": 0.8, "age": 0.5, "label": 0.0}  # a label may change between visits
NEAR = 0.25  # standard deviations within which two numbers agree, once the usual change is taken off
PERIODS = (1, 2, 3, 4)
Traits = Mapping[str, str | None]


def traits_of(scan: Scan) -> dict[str, str | None]:
    """What a run keeps of a participant beside their label, to know them again."""
    return {name: scan.cell(*USUAL_NAMES[name]) for name in ("sex", "age")}


def _agreement(before: Sequence[str], now: Sequence[str], least_step: float) -> tuple[int, float]:
    """How many pairs agree, and the share that would among strangers."""
    numbers = np.array([[number(cell) for cell in cells] for cells in (before, now)], float)
    if np.isfinite(numbers).all() and len(set(before)) > len(PERIODS):
        old, new = numbers
        new = new - np.median(new - old)
        step = max(NEAR * old.std(), least_step)
        alike = np.searchsorted(np.sort(old), new + step, "right") - np.searchsorted(np.sort(old), new - step)
        return int(np.sum(abs(new - old) <= step)) - 1, alike.mean() / len(old)
    old, new = (np.array([str(level(cell)) for cell in cells]) for cells in (before, now))
    # Many studies number their classes in blocks, or in turn. Then neighbours agree as well.
    neighbours = [np.mean(old[shift:] == new[:-shift]) for shift in PERIODS if shift < len(old)]
    at_random = sum(np.mean(old == value) * np.mean(new == value) for value in set(old))
    return int(np.sum(old == new)), max([at_random, *neighbours])


def are_the_same_people(pairs: Sequence[tuple[Traits, Traits]]) -> bool:
    """Whether labels, sexes and ages agree beyond chance. `pairs` are two cohorts' rows of each id, by id."""
    chance = 1.0
    for trait, least in LEAST_AGREEMENT.items():
        cells = [(before.get(trait), now.get(trait)) for before, now in pairs]
        known = [(str(old), str(new)) for old, new in cells if not (is_blank(old) or is_blank(new))]
        if not known:
            continue
        before, now = zip(*known, strict=True)
        if trait == "sex" and not set(map(level, before)) & set(map(level, now)):  # another coding
            continue
        hits, share = _agreement(before, now, 1.0 if trait == "age" else 0.0)
        if hits < least * len(known):
            return False
        chance *= binom.sf(hits - 1, len(known), share)
    return chance < CHANCE
