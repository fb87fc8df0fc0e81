"""A normative model: how much tissue each place has in reference people of a given age and sex."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy import stats

FEWEST = 10  # reference people
FEWEST_AT_SCANNER = 5  # to estimate its offset
CURVED_FROM = 50  # reference people; with fewer, age acts through a straight line
MARKED_SHARE = 0.05  # of the reference people, who would have some place marked
UNKNOWN_SCANNER = 1.25  # how far the offsets of an unknown scanner widen the z-scores


@dataclass(frozen=True)
class Norms:
    """A regression of each place on age, its square and sex. It holds nothing of any one person.

    Args:
        ages: the lowest and highest age that it scores.
        sexes: the names of the two sexes, or none if sex is not used.
        weights: `(4, places)`, at the mean of the reference's scanners.
        covariance: `(4, 4)`, of a place's weights in units of its variance.
        spread: each place's standard deviation in the middle of `ages`.
        growth: how the log of that rises with age.
        threshold: the z-score that marks a place, allowing for the number of places.
        people: how many it was fitted on.
        controls: how many it was adapted on, or 0.
        offset: of each place at their scanner.
        widening: of the spread there, since the offset is uncertain and the scanner may be noisier.
    """

    ages: np.ndarray
    sexes: np.ndarray
    weights: Any = None
    covariance: Any = None
    spread: Any = None
    growth: float = 0.0
    threshold: float = 0.0
    people: int = 0
    controls: int = 0
    offset: Any = 0.0
    widening: float = 1.0

    @classmethod
    def fit(cls, tissue: np.ndarray, age: np.ndarray, sex: np.ndarray, site: np.ndarray) -> Self:
        """From `(people, places)`. An unknown sex or site is an empty text."""
        ages = np.percentile(age, [1, 99])
        names, counts = np.unique(sex[sex != ""], return_counts=True)
        names = names[counts >= 3]
        norms = cls(ages + np.abs(ages) * [-0.2, 0.2], names if len(names) == 2 else names[:0])
        terms = norms._terms(age, sex) * [1, 1, len(age) >= CURVED_FROM, 1]
        sites = site[:, None] == np.unique(site)
        design = np.hstack([terms, sites - sites.mean(0)])
        inverse = np.linalg.pinv(design, 1e-8)
        leverage = (design * inverse.T).sum(1)
        free = leverage < 0.99  # the only person of a site tells nothing
        residuals = (tissue - design @ (inverse @ tissue))[free] / np.sqrt(1 - leverage[free, None])
        if len(age) >= CURVED_FROM and np.ptp(age):
            sizes = np.square(residuals / _size(residuals)).mean(1) + 1e-6
            norms = replace(norms, growth=np.polyfit(terms[free, 1], np.log(sizes) / 2, 1)[0])
        residuals /= np.exp(norms.growth * terms[free, 1:2])
        spread = _size(residuals)
        # Tissue has heavier tails than Bonferroni's bound assumes, so each person's largest z-score, as it is
        # when they are left out, may raise the threshold.
        dof = max(len(age) - leverage.sum(), 2)
        largest = np.abs(residuals / spread).max(1)
        largest *= np.sqrt((dof - 1) / (dof - largest**2).clip(min=0.1))
        threshold = max(stats.t.isf(0.025 / len(spread), dof), np.quantile(largest, 1 - MARKED_SHARE))
        return replace(
            norms,
            weights=inverse[:4] @ tissue,
            covariance=inverse[:4] @ inverse[:4].T,
            spread=spread,
            threshold=threshold,
            people=len(age),
        )

    @classmethod
    def restore(cls, arrays: dict[str, Any]) -> Self:
        return cls(*(arrays[field.name][()] for field in fields(cls)))

    def _terms(self, age: np.ndarray, sex: np.ndarray) -> np.ndarray:
        """An unknown sex lies half way between the two."""
        scaled = np.interp(age, self.ages, [-1, 1])
        sexes = (sex[:, None] == self.sexes) @ [-0.5, 0.5][: len(self.sexes)]
        return np.column_stack([np.ones(len(age)), scaled, scaled**2, sexes])

    def covers(self, age: np.ndarray) -> np.ndarray:
        return (self.ages[0] <= age) & (age <= self.ages[1])

    def z_scores(self, tissue: np.ndarray, age: np.ndarray, sex: np.ndarray) -> np.ndarray:
        """`(scans, places)`, and NaN for an age that the reference does not cover."""
        terms = self._terms(age, sex)
        variance = np.exp(2 * self.growth * terms[:, 1]) + (terms @ self.covariance * terms).sum(1)
        variance[~self.covers(age)] = np.nan
        spread = self.widening * self.spread * np.sqrt(variance[:, None])
        return (tissue - self.offset - terms @ self.weights) / spread

    def brain_age(self, tissue: np.ndarray, sex: np.ndarray) -> np.ndarray:
        """The age whose usual tissue is most like each scan's."""
        ages = np.linspace(self.ages[0], self.ages[1], 50)
        usual = (self._terms(np.full(len(sex), age), sex) @ self.weights + self.offset for age in ages)
        return ages[np.argmin([np.abs((tissue - means) / self.spread).sum(1) for means in usual], 0)]

    def adapted(self, tissue: np.ndarray, age: np.ndarray, sex: np.ndarray) -> Self:
        """For the scanner of these controls or, if they are too few, for an unknown one."""
        norms = replace(self, offset=0.0, widening=1.0, controls=0)
        covered = self.covers(age)
        count = covered.sum()
        if count < FEWEST_AT_SCANNER:
            return norms
        offset = (tissue - self._terms(age, sex) @ self.weights)[covered].mean(0)
        noise = np.sqrt(norms.z_scores(tissue - offset, age, sex)[covered].var(0, ddof=1).mean())
        return replace(norms, offset=offset, widening=max(1, noise) * np.sqrt(1 + 1 / count), controls=count)

    def marks(self, z_scores: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """-1 for too little tissue, 1 for too much and otherwise 0, for scans of one scanner.

        Unless the norms were adapted to it, its offset is taken to be the median z-score of its `controls`.
        If they are too few for that, only each scan's own level is removed, and the threshold is raised.
        """
        if not self.controls:
            z_scores = z_scores - np.median(z_scores, 1, keepdims=True)
            least = UNKNOWN_SCANNER
            if len(controls) >= FEWEST:
                z_scores -= np.median(controls - np.median(controls, 1, keepdims=True), 0)
                least = 1
            z_scores /= np.maximum(least, np.median(np.abs(z_scores), 1, keepdims=True) / 0.6745)
        return (z_scores > self.threshold).astype(int) - (z_scores < -self.threshold)


def _size(residuals: np.ndarray) -> np.ndarray:
    """With a floor, since a place outside the brain never varies."""
    return np.sqrt(np.square(residuals).mean(0)).clip(min=1e-3)
