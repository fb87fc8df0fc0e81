"""Simulated cohorts whose truth is known, fitted by closed-form ridge regression. See error_rates.py."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import make_folds
from monai_neurotx.evaluation.metrics import metrics, within_sites
from monai_neurotx.evaluation.scores import Scores

SITES, FOLDS = 4, 5
OWN_SHARE = 0.9  # with sites: the standard deviation of the target beyond the site and age
EVEN = qmc.Sobol(5, seed=0).random(2048)  # a population with hardly any sampling error


@dataclass(frozen=True)
class Cell:
    """One kind of cohort.

    Args:
        people: how many participants.
        features: how many for each scan.
        signal: the distance, in units of noise, between two classes or two standard deviations of a number.
        design: `plain`; `sites`, which go with the target and show in the scans; `sites and age`, which
            both do; `families` of
            one to three, who share their label and half of their noise; or one to three `sessions`, which
            share 80% of theirs.
        classes: 2 or 3, or 0 for regression.
        tested: the share of a single split that is scored. Without it, all are, in five folds.
    """

    people: int
    features: int
    signal: float
    design: str = "plain"
    classes: int = 2
    tested: float | None = None
    penalty: float = 1.0  # as a multiple of the features' total variance

    @cached_property
    def target(self) -> Target:
        names = tuple(map(str, range(self.classes)))
        return Target("y", names, "1" if self.classes == 2 else None)

    def causes(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The site, age and target that three columns of uniform numbers stand for."""
        site, age = (chances[:, 0] * SITES).astype(int), ndtri(chances[:, 1])
        latent = ndtri(chances[:, 2])
        if "sites" in self.design:
            latent = OWN_SHARE * latent + 0.3 * (site - 1.5) + 0.28 * age * ("age" in self.design)
        edges = ndtri(np.arange(1, self.classes) / max(self.classes, 1))
        return site, age, np.searchsorted(edges, latent) if self.classes else latent

    def shown(self, site: np.ndarray, age: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The first three features, without their noise. The others are only noise."""
        confounded = "sites" in self.design
        own = self.signal * (truth if self.classes else truth / 2)
        return np.column_stack([own, confounded * 2.0 * site, confounded * 2.0 * age])


class Cohort:
    def __init__(self, cell: Cell, random: np.random.Generator) -> None:
        self.cell, self.random = cell, random
        sizes = random.integers(1, 4, cell.people) if cell.design in ("families", "sessions") else 1
        self.unit = np.arange(cell.people).repeat(sizes)
        if cell.design == "families":
            self.unit = self.unit[: cell.people]
        person = self.unit if cell.design == "sessions" else np.arange(cell.people)
        self.site, self.age, self.truth = (v[self.unit] for v in cell.causes(random.random((cell.people, 3))))
        self.rows = [
            {"participant_id": f"p{p}", "label": str(label), "group": f"g{unit}"}
            | (
                {"site": f"s{s}", "covariates": {"site": f"s{s}", "age": age}}
                if "sites" in cell.design
                else {}
            )
            for p, label, unit, s, age in zip(
                *(v.tolist() for v in (person, self.truth, self.unit, self.site, self.age)), strict=True
            )
        ]

    def scans(self) -> np.ndarray:
        """New features of these people, as from another kind of scan that says just as much."""
        cell, share = self.cell, {"families": 0.5, "sessions": 0.8}.get(self.cell.design, 0.0)
        features = self.random.standard_normal((len(self.unit), cell.features))
        if share:
            shared = self.random.standard_normal((cell.people, cell.features))[self.unit]
            features = np.sqrt(1 - share) * features + np.sqrt(share) * shared
        features[:, :3] += cell.shown(self.site, self.age, self.truth)
        return features

    def folds(self, seed: int) -> np.ndarray:
        """The product's own, stratified by class and site."""
        first = np.unique(self.unit, return_index=True)[1]
        scans = [Scan(f"g{k}", Path(), label=self.rows[row]["label"]) for k, row in enumerate(first)]
        for scan, row in zip(scans, first, strict=True):
            scan.site = self.rows[row].get("site")
        count = round(1 / self.cell.tested) if self.cell.tested else FOLDS
        made = make_folds(scans, self.cell.target, seed, count)
        known = {key: int(fold) for fold, keys in made.items() for key in keys}
        return np.array([known[scan.key] for scan in scans])[self.unit]

    def fitted(self, features: np.ndarray, folds: np.ndarray) -> "Fitted":
        used = range(1 if self.cell.tested else FOLDS)
        return Fitted(
            self,
            features,
            folds,
            [ridge(self.cell, features[folds != k], self.truth[folds != k]) for k in used],
        )


def ridge(cell: Cell, features: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias. Classes weigh equally, as they do in the product."""
    wanted = np.eye(cell.classes)[truth] if cell.classes else truth[:, None]
    shares = 1 / np.bincount(truth)[truth] if cell.classes else np.ones(len(truth))
    shares /= shares.sum()
    root, centre, mean = np.sqrt(shares)[:, None], shares @ features, shares @ wanted
    rows, goal = root * (features - centre), root * (wanted - mean)
    penalty = cell.penalty * np.square(rows).sum() / len(rows)
    if len(rows) < rows.shape[1]:
        weight = rows.T @ np.linalg.solve(rows @ rows.T + penalty * np.eye(len(rows)), goal)
    else:
        weight = np.linalg.solve(rows.T @ rows + penalty * np.eye(rows.shape[1]), rows.T @ goal)
    return weight, mean - centre @ weight


def _decoded(cell: Cell, outputs: np.ndarray) -> np.ndarray:
    if not cell.classes:
        return outputs
    odds = np.exp(2 * outputs)
    return odds / odds.sum(1, keepdims=True)


@dataclass
class Fitted:
    cohort: Cohort
    features: np.ndarray
    folds: np.ndarray
    models: list[tuple[np.ndarray, np.ndarray]]

    @cached_property
    def scores(self) -> Scores:
        cell, scored = self.cohort.cell, np.flatnonzero(self.folds < len(self.models))
        outputs = np.array([self.features @ weight + bias for weight, bias in self.models])
        rows = [self.cohort.rows[i] | ({} if cell.tested else {"fold": str(self.folds[i])}) for i in scored]
        return Scores(cell.target, rows, _decoded(cell, outputs[self.folds[scored], scored]))

    def on_new_people(self, *, within: bool = False) -> dict[str, float | None]:
        """The metrics of these very models in the population, or `within` its sites. Each scores a share."""
        cell = self.cohort.cell
        site, age, truth = cell.causes(EVEN)
        shown, outputs = cell.shown(site, age, truth), np.empty((len(EVEN), cell.target.outputs))
        for (weight, bias), own in zip(
            self.models, np.array_split(np.arange(len(EVEN)), len(self.models)), strict=True
        ):
            noise = np.linalg.qr(weight, mode="r")[:2]  # the outputs' noise has at most two dimensions
            outputs[own] = shown[own] @ weight[:3] + bias + ndtri(EVEN[own, 3 : 3 + len(noise)]) @ noise
        scores = _decoded(cell, outputs)
        if within:
            figures = within_sites(cell.target, truth, scores, np.zeros_like(site), site)
            return {name: rows[0] for name, rows in figures.items()}
        return metrics(cell.target, truth, scores)

    def adjusted_on_new_people(self) -> float:
        """Among people of one site and age, the AUC of two classes, or the signed partial R² of a number."""
        cell, weights = self.cohort.cell, np.array([weight[:, -1] for weight, _ in self.models])
        effects = cell.signal * weights[:, 0] / np.linalg.norm(weights, axis=1)
        if cell.classes:
            return ndtr(effects / np.sqrt(2)).mean()
        effect = effects.mean() * OWN_SHARE / 2
        return effect * abs(effect) / (1 + effect**2)
