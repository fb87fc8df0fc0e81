"""Saliency of time series: the files of the saliency job, and the report's figure."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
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
from monai_neurotx.io.tables import write_table
from monai_neurotx.modalities.figures import Explainer, Maps
from monai_neurotx.modalities.series.regions import Regions, regions_of
from monai_neurotx.networks.nets.mhatc_layers import TimeEncoder
from monai_neurotx.reporting.figures import (
    STRONGEST,
    Layout,
    Scale,
    draw_attention,
    draw_connections,
    draw_matrix,
    strongest,
)
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.utils.files import atomic, safe_name
from monai_neurotx.utils.settings import Settings

PAPER_THRESHOLD = 0.6
REPORT_SCANS = 16
FOLD_SCANS = 6  # fewer, since the report pools those of all folds
TOP_REGIONS = 10


def group_saliency(run: Run, network: nn.Module, scans: Sequence[Scan], load: Load) -> Arrays:
    count = REPORT_SCANS if run.record.settings.get("fold") is None else FOLD_SCANS
    series = (load(scan).to(device_of(network)) for scan in evenly(scans, count))
    maps = [connection_saliency(network, one).cpu().numpy() for one in series]
    limit = usual_limit(maps)
    return {"total": np.sum([limited(one, limit) for one in maps], axis=0), "count": np.array(len(maps))}


def pattern_values(image: Tensor) -> np.ndarray:
    """Pearson's correlations, with zeros on the diagonal."""
    return correlations(image).fill_diagonal_(0).cpu().numpy()


def _importance(total: np.ndarray) -> np.ndarray:
    return region_importance(torch.from_numpy(total)).numpy()


class SeriesMaps(Maps):
    change = "stronger"
    measure = "correlation"
    overall = "regions"

    def __init__(self, run: Run, atlas: Path | None = None, labels: Path | None = None) -> None:
        """`atlas` and `labels` take the place of the run's."""
        super().__init__(run)
        self.sources = atlas, labels

    @cached_property
    def regions(self) -> Regions:
        return regions_of(self.run, *self.sources)

    @cached_property
    def layout(self) -> Layout:
        regions = self.regions
        names = [regions.title(index) for index in range(len(regions.names))]
        return Layout(regions.order, regions.blocks, names, regions.places)

    def saliency(self, sums: Arrays) -> tuple[np.ndarray, bool]:
        target, total = self.run.target, sums["total"]
        if target.outputs > 2:
            return np.linalg.norm(total, axis=0), False
        return total[target.classes.index(target.positive) if target.positive else 0], True

    def flat(self, values: np.ndarray) -> np.ndarray:
        return values[..., *np.triu_indices(values.shape[-1], 1)].ravel()

    def comparable(self, sums: Arrays) -> Arrays:
        return {"regions": _importance(sums["total"]), "connections": self.flat(sums["total"])}

    def _leading(self, matrix: np.ndarray) -> list[tuple[str, float]]:
        importance = _importance(matrix[None])
        return [
            (self.regions.title(k), importance[k])
            for k in np.argsort(-importance, kind="stable")[:TOP_REGIONS]
        ]

    def draw(self, path: Path, title: str, values: np.ndarray, scale: Scale, marked: Any = None) -> None:
        title += f". On the brain, the {STRONGEST} strongest connections" if self.regions.places else ""
        draw_matrix(path, title, values, self.layout, scale, self._leading(values), marked)

    def save(self, stem: Path, values: np.ndarray) -> None:
        with atomic(Path(f"{stem}.tsv")) as partial:
            np.savetxt(partial, values, fmt="%.6g", delimiter="\t")

    def caption(self, sums: Arrays) -> dict[str, Any]:
        leading = self._leading(self.saliency(sums)[0])
        return {"template": "connections.html", "networks": self.regions.blocks, "regions": leading}


def _encoders_of(network: nn.Module) -> list[TimeEncoder]:
    """One, one for each member of an ensemble, or none in a linear model."""
    return [module for module in network.modules() if isinstance(module, TimeEncoder)]


class SeriesExplainer(Explainer):
    maps: SeriesMaps
    patterns = (
        *("*_attention.tsv", "attention_*.png", "connections_*", "difference_*", "matrix_*.png"),
        *("regions.tsv", "regions.png", "pattern*.tsv", "pattern*.png", "shuffled_*"),
    )

    def __init__(self, run: Run, settings: Settings, network: nn.Module) -> None:
        super().__init__(run, settings, network)
        self.attends = bool(_encoders_of(network))
        self.maps = SeriesMaps(run, settings.atlas, settings.atlas_labels)
        self.regions = self.maps.regions  # which refuses an atlas that does not fit
        self.limit = np.inf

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
        sums = {key: found[key] for key in ("connections", "pairs")}
        if not self.attends:
            return {}, Group(1, sums)
        name, attention = f"{stem.name}_attention.tsv", found["attention"]
        rows = [{"time_point": time, "attention": f"{value:.6g}"} for time, value in enumerate(attention)]
        write_table(stem.with_name(name), rows)
        return {"attention": name}, Group(1, sums, {stem.name: attention})

    def summarise(
        self, groups: dict[str, Group], everyone: Group, folds: Arrays, example: Scan, folder: Path
    ) -> None:
        means = {name: g.sums["connections"] / g.sums["pairs"].clip(min=1) for name, g in groups.items()}
        correlated = "encoder's features" if self.attends else "regions"
        for name, group in groups.items():
            title = f"{self.shown(name)}, mean of {group.count} scans. Correlations of the {correlated}"
            stem, drawn = f"connections_{safe_name(name)}", f"above {PAPER_THRESHOLD}"
            self._write_matrix(folder / stem, title, means[name], PAPER_THRESHOLD, drawn)
            if group.each:
                title = self.maps.title(f"{self.shown(name)}. Attention over time")
                draw_attention(folder / f"attention_{safe_name(name)}.png", title, group.each)
        self._write_differences(
            folder, means, np.all([group.sums["pairs"] for group in groups.values()], axis=0)
        )
        importance = _importance(everyone.sums["saliency"])
        each = [_importance(total) for total in folds.values()]
        columns = {"index": range(len(importance)), "importance": [f"{value:.4f}" for value in importance]}
        if len(each) > 1:
            columns["importance_sd"] = [f"{value:.4f}" for value in np.std(each, axis=0, ddof=1)]
        write_table(folder / "regions.tsv", self.regions.ranking(columns, importance, each))

    def _write_differences(self, folder: Path, means: Arrays, measured: np.ndarray) -> None:
        """Each group less the mean of the others. Of two groups, the positive one's says it all."""
        names = list(means) if len(means) > 1 else []
        if len(names) == 2:
            names = [self.run.target.positive or names[1]]
        for name in names:
            others = [other for other in means if other != name]
            difference = np.where(
                measured, means[name] - np.mean([means[other] for other in others], axis=0), 0
            )
            title = f"{self.shown(name)} less {self.shown(others[0]) if len(others) == 1 else 'the others'}"
            stem, drawn = folder / f"difference_{safe_name(name)}", f"at most the {STRONGEST} largest"
            self._write_matrix(stem, f"{title}. Differences", difference, strongest(difference), drawn)

    def _write_matrix(self, stem: Path, title: str, matrix: np.ndarray, threshold: float, drawn: str) -> None:
        """`drawn` says which edges `threshold` leaves on a brain."""
        self.maps.save(stem, matrix)
        path, title, layout = Path(f"{stem}.png"), self.maps.title(title), self.maps.layout
        if layout.centres:
            draw_connections(path, f"{title}, {drawn}", matrix, layout, Scale("correlation"), threshold)
            path = path.with_name(f"matrix_{path.name}")
        draw_matrix(path, title, matrix, layout, Scale("correlation"))
