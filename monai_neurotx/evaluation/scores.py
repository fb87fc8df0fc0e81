"""What a model and its rivals said of each scan, and the files made from that."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.data.layouts.participants import participant_key
from monai_neurotx.data.phenotypes.covariates import MISSING, Values
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.shuffling import Shuffler, scanner_cells, strata_of
from monai_neurotx.evaluation.adjusted import adjusted_score
from monai_neurotx.evaluation.gaps import gap_by_group
from monai_neurotx.evaluation.intervals import Estimate
from monai_neurotx.evaluation.metrics import class_metrics
from monai_neurotx.evaluation.significance import p_value
from monai_neurotx.evaluation.subgroups import by_subgroup, imbalance, too_small
from monai_neurotx.utils.files import read_versioned, write_json

FORMAT_VERSION = 1
GROUPS = ("baselines", "parts", "confounds")
COMPARED = ("auc", "accuracy", "mae")
SHUFFLED_FOLD, SHUFFLED_CELL = 6, 3  # the fewest groups, on average, among which labels can move
_WORDS: dict[bool | None, str] = {True: "true", False: "false"}
Named = dict[str, np.ndarray]


def describe(scan: Scan, covariates: Values | None = None) -> dict[str, Any]:
    """A scan's row. It has only those of the optional entries that apply."""
    optional = {
        "group": scan.group,
        "covariates": covariates or None,
        "fitted": scan.fitted,
        "scanner": scanner_cells(scan) or None,
        "session": scan.session_id,
        "years": scan.years,
        "batch": scan.batch and scan.batch.site,
        "inputs_used": list(scan.inputs_used) or None,
        "seen": scan.seen,
        "withheld": scan.withheld,
        "gap_withheld": scan.gap_withheld or None,
    }
    return {name: value for name, value in optional.items() if value is not None} | {
        "participant_id": scan.participant,
        "image": str(scan.source),
        "label": scan.label,
        "site": scan.site,
        "sex": scan.cell("sex", "gender"),
        "qc_flags": "; ".join(scan.qc.get("flags", [])),
    }


def _correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    varies = len(first) > 1 and min(first.std(), second.std()) > 1e-12
    return float(np.corrcoef(first, second)[0, 1]) if varies else None


@dataclass
class Scores:
    """Every array is `(scans, outputs)`: probabilities, or numbers in the target's unit.

    `parts` are a hybrid network's linear path and transformer alone. `confounds` know only the site, the
    scan's length or the covariates.
    """

    target: Target
    rows: list[dict[str, Any]]
    model: np.ndarray
    baselines: Named = field(default_factory=dict)
    parts: Named = field(default_factory=dict)
    confounds: Named = field(default_factory=dict)

    @property
    def truth(self) -> np.ndarray:
        return self.target.values(row["label"] for row in self.rows)

    @property
    def people(self) -> list[str]:
        return [participant_key(row["participant_id"]) for row in self.rows]

    @property
    def groups(self) -> list[str]:
        """What counts as independent, and is shuffled whole: each scan's group, or else its participant."""
        return [row.get("group") or key for row, key in zip(self.rows, self.people, strict=True)]

    @property
    def folds(self) -> list[str] | None:
        """Each scan's test fold, if these are the pooled predictions of a cross-validation."""
        return [row["fold"] for row in self.rows] if "fold" in self.rows[0] else None

    def subset(self, chosen: Sequence[bool] | np.ndarray) -> "Scores":
        """The model's scores of some scans, without its rivals'."""
        return Scores(self.target, list(compress(self.rows, chosen)), self.model[np.asarray(chosen)])

    def estimate(self, scores: np.ndarray, sites: Sequence[Hashable] | None = None) -> Estimate:
        """The intervals of any `(scans, outputs)` for these scans, allowing for their groups and folds."""
        return Estimate(self.target, self.truth, scores, self.groups, self.folds, sites)

    def predictions(self) -> list[dict[str, Any]]:
        """The rows of `predictions.tsv`."""
        labelled = any(row["label"] for row in self.rows)
        has_sessions = any("session" in row for row in self.rows)
        table = []
        for row, scores in zip(self.rows, self.model, strict=True):
            results = self._results(row, scores, labelled)
            cells = {name: row[name] for name in ("participant_id", "image")}
            cells |= {"label": row["label"]} if labelled else {}
            cells |= {"session_id": row.get("session")} if has_sessions else {}
            cells |= {"inputs_used": ",".join(row["inputs_used"])} if "inputs_used" in row else {}
            cells |= dict.fromkeys(results) if "withheld" in row else results
            cells |= {"fold": row["fold"]} if "fold" in row else {}
            cells |= {name: _WORDS.get(row.get(name)) for name in ("unusual", "seen")}
            table.append(cells | {name: row.get(name) for name in ("qc_flags", "withheld")})
        return table

    def _results(self, row: dict[str, Any], scores: np.ndarray, labelled: bool) -> dict[str, str | None]:
        classes = self.target.classes
        if classes:
            chances = {f"prob_{name}": f"{score:.8g}" for name, score in zip(classes, scores, strict=True)}
            return {"prediction": classes[scores.argmax()], **chances}
        figures = {"prediction": scores[0]} | {name: row[name] for name in ("low", "high") if name in row}
        if labelled:
            gaps = {
                "gap": None if row["label"] is None else scores[0] - float(row["label"]),
                "corrected_gap": row.get("corrected_gap"),
            } | ({"gap_z": row["gap_z"]} if "gap_z" in row else {})
            figures |= dict.fromkeys(gaps) if "gap_withheld" in row else gaps
        return {name: None if value is None else f"{value:.8g}" for name, value in figures.items()}

    def outside_range(self, limits: tuple[float, float]) -> dict[str, list[bool]]:
        """For each scan, whether its `known` value and its `predicted` one lie outside `limits`."""
        low, high = limits
        return {
            "known": [
                row["label"] is not None and not low <= float(row["label"]) <= high for row in self.rows
            ],
            "predicted": [not low <= value <= high for value in self.model[:, 0].tolist()],
        }

    def noticed(self) -> dict[str, Any]:
        """Whose scans are `unusual`, or None where that is not known, and whose have `qc_flags`."""
        known = all("unusual" in row for row in self.rows)
        return {
            "unusual": [row["participant_id"] for row in self.rows if row["unusual"]] if known else None,
            "qc_flags": {row["participant_id"]: row["qc_flags"] for row in self.rows if row.get("qc_flags")},
        }

    def summary(self) -> dict[str, Any]:
        """The figures of `metrics.json`. Differences are the model's figure less the other's, paired."""
        target = self.target
        truth = self.truth
        people = np.array(self.people)
        estimate = self.estimate(self.model)
        summary: dict[str, Any] = {
            "test": {"n": len(truth)} | estimate.values,
            "intervals": estimate.intervals,
        }
        summary |= {key: {} for key in (*GROUPS, "other_intervals", "differences")}
        for group in GROUPS:
            for name, scores in getattr(self, group).items():
                rival = self.estimate(scores)
                summary[group][name] = {"n": len(truth)} | rival.values
                summary["other_intervals"][name] = rival.intervals
                summary["differences"][name] = {
                    key: found for key, found in estimate.difference(rival).items() if key in COMPARED
                }
        if target.outputs > 2:
            summary["per_class"] = class_metrics(target, truth, self.model)
        summary |= {"p_value": self.p_value(), "shuffled_within": strata_of(self.rows, target.column)[0]}
        summary["participants"] = len(set(people))
        summary |= {"too_small": True} if too_small(target, truth, people) else {}
        if "covariates" in self.rows[0]:
            covariates = [row["covariates"] for row in self.rows]
            summary["covariates"] = list(covariates[0])
            summary["adjusted"] = adjusted_score(
                target, truth, self.model, covariates, self.groups, self.folds
            )
        summary |= imbalance(target, truth, self.model, people) | self._error_figures() | self._gaps()
        summary |= by_subgroup(target, self.rows, truth, self.model, people) | self.noticed()
        if "by_site" in summary:
            self._add_site_figures(summary)
        return summary

    def _add_site_figures(self, summary: dict[str, Any]) -> None:
        sites = np.array([row.get("site") or MISSING for row in self.rows])
        within = self.estimate(self.model, sites.tolist())
        by_site = summary["by_site"]
        summary["within_site"] = within.values | {"intervals": within.intervals, "sites": len(by_site)}
        aucs = []
        for name, figures in by_site.items():
            site = self.subset(sites == name)
            estimate = site.estimate(site.model)
            figures["intervals"] = {
                key: None if figures[key] is None else ends for key, ends in estimate.intervals.items()
            }
            aucs.append(estimate.values.get("auc"))
        defined = [auc for auc in aucs if auc is not None]
        summary["pooled_below_sites"] = len(defined) > 1 and summary["test"]["auc"] < min(defined)

    def p_value(self) -> float | None:
        """Labels move within a stratum, and within a fold unless that leaves too few."""
        folds = set(self.folds or ())
        strata = strata_of(self.rows, self.target.column)[1]
        cells = [str(cell) for cell in zip(strata, self.folds or strata, strict=True)]
        if len(set(self.groups)) >= max(SHUFFLED_FOLD * len(folds), SHUFFLED_CELL * len(set(cells))):
            strata = cells
        shuffler = Shuffler(self.truth.tolist(), self.people, self.groups, strata)
        return p_value(self.target, self.truth, self.model, shuffler, pooled=len(folds) > 1)

    def _column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.rows])

    def _gaps(self) -> dict[str, Any]:
        known = self.subset(
            ["fitted" in row and "corrected_gap" in row and "gap_withheld" not in row for row in self.rows]
        )
        if not known.rows:
            return {}
        gaps = known._column("corrected_gap")
        covariates = [row.get("covariates", {}) for row in known.rows]
        return {
            "gap_by_group": gap_by_group(gaps, known._column("fitted"), known.truth, covariates, known.groups)
        }

    def _error_figures(self) -> dict[str, Any]:
        if not all("corrected_gap" in row for row in self.rows):
            return {}
        # Under fit_on, the others' gaps are a finding, and no fault of the intervals or the correction.
        fitted = np.array([row.get("fitted", False) for row in self.rows])
        usual = self.subset(fitted if fitted.any() else ~fitted)
        truth = usual.truth
        low = usual._column("low")
        high = usual._column("high")
        given = np.array(["gap_withheld" not in row for row in usual.rows])
        gaps = {"gap": usual.model[:, 0] - truth, "corrected_gap": usual._column("corrected_gap")}
        return {
            "prediction_interval": {
                "coverage": float(np.mean((low <= truth) & (truth <= high))),
                "width": float(np.mean(high - low)),
            },
            "gap_correlations": {name: _correlation(gap[given], truth[given]) for name, gap in gaps.items()},
        }

    def save(self, path: Path) -> None:
        groups = {group: {name: a.tolist() for name, a in getattr(self, group).items()} for group in GROUPS}
        content = {"target": self.target.stored(), "rows": self.rows, "model": self.model.tolist(), **groups}
        write_json(path, {"format_version": FORMAT_VERSION, **content})

    @staticmethod
    def load(path: Path) -> "Scores":
        saved = read_versioned(path, FORMAT_VERSION)
        groups = {group: {name: np.array(a) for name, a in saved[group].items()} for group in GROUPS}
        return Scores(Target.restore(saved["target"]), saved["rows"], np.array(saved["model"]), **groups)


def pool(folds: dict[str, Scores]) -> Scores:
    """The test scans of all folds together."""
    each: Sequence[Scores] = list(folds.values())
    groups = {
        group: {
            name: np.concatenate([getattr(scores, group)[name] for scores in each])
            for name in getattr(each[0], group)
            if all(name in getattr(scores, group) for scores in each)
        }
        for group in GROUPS
    }
    rows = [{**row, "fold": fold} for fold, scores in folds.items() for row in scores.rows]
    return Scores(each[0].target, rows, np.concatenate([scores.model for scores in each]), **groups)
