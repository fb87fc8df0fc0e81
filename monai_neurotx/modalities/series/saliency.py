"""Saliency of time series: the files of the saliency job, and the report's figure."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn

from monai_neurotx.data.items import Load
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import evenly
from monai_neurotx.engines.weights import device_of
from monai_neurotx.explain.connections import (
    connection_saliency,
    correlations,
    limited,
    look_inside,
    region_importance,
    usual_limit,
    with_signal,
)
from monai_neurotx.explain.groups import Group
from monai_neurotx.explain.patterns import pattern_of
from monai_neurotx.io.tables import write_table
from monai_neurotx.modalities.figures import Explainer, figure_title, patterns_of, signed_scale
from monai_neurotx.modalities.series.regions import Regions, regions_of
from monai_neurotx.networks.nets.mhatc_layers import TimeEncoder
from monai_neurotx.reporting.figures import (
    SHARE,
    STRONGEST,
    Matrix,
    Scale,
    draw_attention,
    draw_connections,
    draw_matrix,
    draw_regions,
    scaled,
    strongest,
)
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.utils.files import atomic, safe_name
from monai_neurotx.utils.settings import Settings

PAPER_THRESHOLD = 0.6
REPORT_SCANS = 16  # few, since every fold writes a report
TOP_REGIONS = 10


def group_saliency(run: Run, network: nn.Module, scans: Sequence[Scan], load: Load) -> Arrays:
    series = (load(scan).to(device_of(network)) for scan in evenly(scans, REPORT_SCANS))
    maps = [connection_saliency(network, one).cpu().numpy() for one in series]
    limit = usual_limit(maps)
    return {"total": np.sum([limited(one, limit) for one in maps], axis=0), "count": np.array(len(maps))}


def _importance(total: np.ndarray) -> np.ndarray:
    return region_importance(torch.from_numpy(total)).numpy()


def _laid_out(regions: Regions, matrix: np.ndarray) -> Matrix:
    names = [regions.title(index) for index in regions.order] if regions.names else []
    return Matrix(regions.by_network(matrix), regions.blocks, names)


def _leading(regions: Regions, total: np.ndarray) -> list[tuple[str, float]]:
    importance = _importance(total)
    return [(regions.title(k), importance[k]) for k in np.argsort(-importance, kind="stable")[:TOP_REGIONS]]


def _draw_matrix(
    path: Path, title: str, regions: Regions, matrix: np.ndarray, whole: np.ndarray, scale: Scale
) -> None:
    """`whole` is `(outputs, regions, regions)`, from which the leading regions are found."""
    centres = np.array(regions.places)[regions.order] if regions.places else None
    title += f". On the brain, the {STRONGEST} strongest connections" if regions.places else ""
    draw_regions(path, title, _laid_out(regions, matrix), _leading(regions, whole), scale, centres)


def _draw(path: Path, run: Run, regions: Regions, total: np.ndarray, count: int, remark: str = "") -> None:
    target = run.target
    if target.outputs > 2:
        matrix, scale = np.linalg.norm(total, axis=0), SHARE
    else:
        matrix = total[target.classes.index(target.positive) if target.positive else 0]
        scale = signed_scale(run, SHARE.label, "stronger")
    title = figure_title(run, f"saliency over {count} scans{remark}")
    _draw_matrix(path, title, regions, scaled(matrix), total, scale)


def _draw_pattern(
    path: Path, run: Run, regions: Regions, title: str, towards: str | None, pattern: np.ndarray
) -> None:
    scale = signed_scale(run, "correlation for one SD of the output", "stronger", towards)
    _draw_matrix(path, figure_title(run, title), regions, pattern, pattern[None], scale)


def pattern_values(image: Tensor) -> np.ndarray:
    """Pearson's correlations, with zeros on the diagonal."""
    return correlations(image).fill_diagonal_(0).cpu().numpy()


def signed_vectors(run: Run, sums: Arrays) -> Arrays:
    found = {"connections": sums.get("total", sums.get("saliency")), "pattern": pattern_of(sums)}
    rows, columns = np.triu_indices(run.record.shape[0], 1)
    return {name: values[:, rows, columns].ravel() for name, values in found.items() if values is not None}


def report_figure(run: Run, saliency: Arrays) -> dict[str, Any]:
    regions = regions_of(run)
    shown = {"networks": regions.blocks, "regions": _leading(regions, saliency["total"])}
    return {"template": "connections.html", "scans": int(saliency["count"]), **shown}


def draw_saliency(run: Run, saliency: Arrays, folder: Path) -> None:
    regions = regions_of(run)
    _draw(folder / "saliency.svg", run, regions, saliency["total"], int(saliency["count"]))
    for stem, title, towards, pattern in patterns_of(run, saliency):
        _draw_pattern(folder / f"{stem}.svg", run, regions, title, towards, pattern)


def _encoders_of(network: nn.Module) -> list[TimeEncoder]:
    """One, one for each member of an ensemble, or none in a linear model."""
    return [module for module in network.modules() if isinstance(module, TimeEncoder)]


class SeriesExplainer(Explainer):
    patterns = (
        *("*_attention.tsv", "attention_*.png", "connections_*", "difference_*", "matrix_*.png"),
        *("regions.tsv", "regions.png", "pattern*.tsv", "pattern*.png", "shuffled_*"),
    )

    def __init__(self, run: Run, settings: Settings, network: nn.Module) -> None:
        super().__init__(run, settings, network)
        self.attends = bool(_encoders_of(network))
        self.regions, self.limit = regions_of(run, settings.atlas, settings.atlas_labels), np.inf
        self.centres = self.regions.centres(atlas) if (atlas := settings.atlas or run.atlas) else None

    def calibrate(self, examples: Iterable[tuple[nn.Module, Tensor]]) -> None:
        self.limit = usual_limit(connection_saliency(*example).cpu().numpy() for example in examples)

    def attribute(self, run: Run, network: nn.Module, image: Tensor, group: int) -> Arrays:
        connections, attention = (t.cpu().numpy() for t in look_inside(network, _encoders_of(network), image))
        pairs = with_signal(image).cpu().numpy()
        return {
            "saliency": limited(connection_saliency(network, image).cpu().numpy(), self.limit),
            # The features of empty regions are little but their positions in time, so they all correlate.
            "connections": connections * pairs,
            "pairs": pairs.astype(np.float32),
            "attention": attention,
        }

    def write(self, scan: Scan, found: Arrays, stem: Path) -> tuple[dict[str, str], Group]:
        sums = {key: found[key] for key in ("saliency", "connections", "pairs")}
        if not self.attends:
            return {}, Group(1, sums)
        name, attention = f"{stem.name}_attention.tsv", found["attention"]
        rows = [{"time_point": time, "attention": f"{value:.6g}"} for time, value in enumerate(attention)]
        write_table(stem.with_name(name), rows)
        return {"attention": name}, Group(1, sums, {stem.name: attention})

    def comparable(self, total: np.ndarray) -> Arrays:
        rows, columns = np.triu_indices(self.regions.count, 1)
        return {"regions": _importance(total), "connections": total[:, rows, columns].ravel()}

    def summarise(self, groups: dict[str, Group], folds: Arrays, example: Scan, folder: Path) -> None:
        means = {name: g.sums["connections"] / g.sums["pairs"].clip(min=1) for name, g in groups.items()}
        correlated = "encoder's features" if self.attends else "regions"
        for name, group in groups.items():
            title = f"{self.shown(name)}, mean of {group.count} scans. Correlations of the {correlated}"
            stem, drawn = f"connections_{safe_name(name)}", f"above {PAPER_THRESHOLD}"
            self._write_matrix(folder / stem, title, means[name], PAPER_THRESHOLD, drawn)
            if not (stems := sorted(group.each)):
                continue
            draw_attention(
                folder / f"attention_{safe_name(name)}.png",
                self.title(f"{self.shown(name)}. Attention over time"),
                stems,
                [group.each[stem] for stem in stems],
            )
        self._write_differences(folder, means, {name: g.sums["pairs"] > 0 for name, g in groups.items()})
        total = np.sum([group.sums["saliency"] for group in groups.values()], axis=0)
        self._write_regions(folder, total, folds)

    def show_overall(
        self, everyone: Group, folds: Arrays, example: Scan, folder: Path, shuffled: bool
    ) -> None:
        run, (prefix, remark) = self.run, ("shuffled_", ", with shuffled labels") if shuffled else ("", "")
        _draw(
            folder / f"{prefix}regions.png",
            run,
            self.regions,
            everyone.sums["saliency"],
            everyone.count,
            remark,
        )
        for stem, title, towards, pattern in patterns_of(run, everyone.sums):
            with atomic(folder / f"{prefix}{stem}.tsv") as partial:
                np.savetxt(partial, pattern, fmt="%.6g", delimiter="\t")
            _draw_pattern(folder / f"{prefix}{stem}.png", run, self.regions, title + remark, towards, pattern)

    def _write_differences(self, folder: Path, means: Arrays, measured: Arrays) -> None:
        """Each group less the mean of the others. Of two groups, the positive one's says it all."""
        names = list(means) if len(means) > 1 else []
        if len(names) == 2:
            names = [self.run.target.positive or names[1]]
        for name in names:
            others = [other for other in means if other != name]
            difference = means[name] - np.mean([means[other] for other in others], axis=0)
            difference = np.where(np.all(list(measured.values()), axis=0), difference, 0)
            pairs, threshold = len(difference) * (len(difference) - 1) // 2, strongest(difference)
            drawn = f"the {min(STRONGEST, pairs)} largest"
            rest = self.shown(others[0]) if len(others) == 1 else "the others"
            title = f"{self.shown(name)} less {rest}. Differences"
            self._write_matrix(folder / f"difference_{safe_name(name)}", title, difference, threshold, drawn)

    def _write_matrix(self, stem: Path, title: str, matrix: np.ndarray, threshold: float, drawn: str) -> None:
        """`drawn` says which edges `threshold` leaves on a brain."""
        with atomic(stem.with_name(f"{stem.name}.tsv")) as partial:
            np.savetxt(partial, matrix, fmt="%.6g", delimiter="\t")
        path = stem.with_name(f"{stem.name}.png")
        if self.centres is not None:
            draw_connections(path, self.title(f"{title}, {drawn}"), matrix, self.centres, threshold)
            path = path.with_name(f"matrix_{path.name}")
        draw_matrix(path, self.title(title), _laid_out(self.regions, matrix))

    def _write_regions(self, folder: Path, total: np.ndarray, folds: Arrays) -> None:
        regions, importance = self.regions, _importance(total)
        columns: dict[str, Sequence[Any]] = {
            "index": range(regions.count),
            "importance": [f"{value:.4f}" for value in importance],
        }
        if self.centres is not None:
            columns["atlas_label"] = regions.labels
            columns |= {axis: [f"{mm:.1f}" for mm in self.centres[:, k]] for k, axis in enumerate("xyz")}
        columns |= {"name": regions.names, "network": regions.networks}
        if len(folds) > 1:
            each = np.array([_importance(one) for one in folds.values()])
            ranks = rankdata(-each, "ordinal", axis=1).astype(int)
            columns["importance_sd"] = [f"{value:.4f}" for value in each.std(0, ddof=1)]
            columns |= {"best_rank": ranks.min(0).tolist(), "worst_rank": ranks.max(0).tolist()}
        rows = [
            {"rank": rank} | {name: values[index] for name, values in columns.items() if values}
            for rank, index in enumerate(np.argsort(-importance, kind="stable").tolist(), 1)
        ]
        write_table(folder / "regions.tsv", rows)
