"""What `saliency.json` writes for volumes and for time series: for each scan, and for each group."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy.ndimage import center_of_mass
from torch import nn

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.tables import write_table
from monai_neurotx.networks.nets.mhatc_layers import TimeEncoder
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.transforms.volume_io import write_volume
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import atomic, safe_name
from monai_neurotx.visualize.connections import connection_saliency, look_inside, region_importance
from monai_neurotx.visualize.figures import draw_attention, draw_connections, draw_volume
from monai_neurotx.workflows.applying import Applying
from monai_neurotx.workflows.config import Config
from monai_neurotx.workflows.run import Run
from monai_neurotx.workflows.saliency import check_rollout, load_reference, scan_saliency, upright_affine

PAPER_THRESHOLD = 0.6
LARGEST_DIFFERENCES = 50


@dataclass(frozen=True)
class Group:
    """Sums over the scans of a group, so that no process holds every map."""

    count: int
    sums: dict[str, np.ndarray]
    attention: dict[str, np.ndarray] = field(default_factory=dict)

    def __add__(self, other: "Group") -> "Group":
        sums = {name: total + other.sums[name] for name, total in self.sums.items()}
        return Group(self.count + other.count, sums, self.attention | other.attention)

    def mean(self, name: str) -> np.ndarray:
        return self.sums[name] / self.count


def _title(run: Run, text: str) -> str:
    return f"{'Synthetic data. ' * run.record['synthetic']}{run.target.column}: {text}"


class VolumeOutputs:
    patterns = ("*_saliency.nii.gz", "*_saliency_raw.nii.gz", "mean_*.nii.gz", "mean_*.png")

    def __init__(self, job: Applying, network: nn.Module) -> None:
        self.job, self.network, self.folder = job, network, job.output_dir

    @staticmethod
    def check(run: Run, config: Config) -> None:
        load_reference(run)
        if config["method"] == "rollout":
            check_rollout(run.component("network_def"))

    def explain(self, scan: Scan, stem: str, group: int) -> tuple[dict[str, str], Group]:
        """Write a scan's files. Return their names, and what the scan adds to its group."""
        job = self.job
        index = group if job.run.target.classes else None
        found = scan_saliency(job.run, self.network, scan, index, method=job.config["method"], load=job.load)
        files = {"saliency": f"{stem}_saliency.nii.gz"}
        write_volume(found.volume, found.affine, self.folder / files["saliency"])
        if job.config["raw_grid"]:
            files["raw_grid"] = f"{stem}_saliency_raw.nii.gz"
            write_volume(*found.on_raw_grid(), self.folder / files["raw_grid"])
        return files, Group(1, {"saliency": found.volume})

    def summarise(self, groups: dict[str, Group]) -> None:
        run, affine = self.job.run, upright_affine(self.job.scans[0])
        background = load_reference(run)[0].numpy()
        size = len(background)
        # Volumes that were prepared elsewhere need not be in the template's space.
        if background.shape == (size,) * 3 and np.allclose(affine, template_grid(size), atol=0.01):
            background = load_template(size)[0]
        for name, group in groups.items():
            stem, mean = f"mean_{safe_name(name)}", group.mean("saliency")
            write_volume(mean, affine, self.folder / f"{stem}.nii.gz")
            title = _title(run, f"{name}, mean of {group.count} scans, by {self.job.config['method']}")
            draw_volume(self.folder / f"{stem}.png", title, mean, background, affine)


def _encoder_of(network: nn.Module) -> TimeEncoder:
    if not isinstance(encoder := getattr(network, "encoder", None), TimeEncoder):
        raise InputError(
            f"These figures show MHATC's encoder, which the run's {type(network).__name__} lacks. "
            "Its report.html has its connection saliency."
        )
    return encoder


class SeriesOutputs:
    patterns = ("*_attention.tsv", "attention_*.png", "connections_*", "difference_*", "regions.tsv")

    def __init__(self, job: Applying, network: nn.Module) -> None:
        self.job, self.network, self.folder = job, network, job.output_dir
        self.encoder = _encoder_of(network)
        self.labels = self.centres = None
        if atlas := job.config["atlas"] or job.run.atlas:
            image, self.labels = load_atlas(atlas)
            voxels = np.asarray(image.dataobj)
            self.centres = apply_affine(image.affine, center_of_mass(voxels > 0, voxels, self.labels))

    @staticmethod
    def check(run: Run, config: Config) -> None:
        _encoder_of(run.component("network_def"))

    def explain(self, scan: Scan, stem: str, group: int) -> tuple[dict[str, str], Group]:
        """Write a scan's files. Return their names, and what the scan adds to its group."""
        series, name = self.job.load(scan).to(self.job.device), f"{stem}_attention.tsv"
        connections, attention = (t.cpu().numpy() for t in look_inside(self.network, self.encoder, series))
        saliency = connection_saliency(self.network, series).cpu().numpy()
        rows = [{"time_point": time, "attention": f"{value:.6g}"} for time, value in enumerate(attention)]
        write_table(self.folder / name, rows)
        sums = {"connections": connections, "saliency": saliency}
        return {"attention": name}, Group(1, sums, {stem: attention})

    def summarise(self, groups: dict[str, Group]) -> None:
        run, means = self.job.run, {name: group.mean("connections") for name, group in groups.items()}
        drawn = "" if self.centres is None else f", above {PAPER_THRESHOLD}"
        for name, group in groups.items():
            title = f"{name}, mean of {group.count} scans. Correlations of the encoder's features{drawn}"
            self._write_matrix(f"connections_{safe_name(name)}", title, means[name], PAPER_THRESHOLD)
            stems = sorted(group.attention)
            draw_attention(
                self.folder / f"attention_{safe_name(name)}.png",
                _title(run, f"{name}. Attention over time"),
                stems,
                [group.attention[stem] for stem in stems],
            )
        self._write_differences(means)
        self._write_regions(np.sum([group.sums["saliency"] for group in groups.values()], axis=0))

    def _write_differences(self, means: dict[str, np.ndarray]) -> None:
        """Each group less the mean of the others. Of two groups, the positive one's says it all."""
        names = list(means) if len(means) > 1 else []
        if len(names) == 2:
            names = [self.job.run.target.positive or names[1]]
        for name in names:
            others = [other for other in means if other != name]
            difference = means[name] - np.mean([means[other] for other in others], axis=0)
            sizes = np.sort(np.abs(difference[np.triu_indices_from(difference, 1)]))
            threshold = sizes[:-LARGEST_DIFFERENCES].max(initial=0)
            drawn = "" if self.centres is None else f", the {min(LARGEST_DIFFERENCES, len(sizes))} largest"
            title = f"{name} less {others[0] if len(others) == 1 else 'the others'}. Differences{drawn}"
            self._write_matrix(f"difference_{safe_name(name)}", title, difference, threshold)

    def _write_matrix(self, stem: str, title: str, matrix: np.ndarray, threshold: float) -> None:
        with atomic(self.folder / f"{stem}.tsv") as partial:
            np.savetxt(partial, matrix, fmt="%.6g", delimiter="\t")
        path = self.folder / f"{stem}.png"
        draw_connections(path, _title(self.job.run, title), matrix, self.centres, threshold)

    def _write_regions(self, saliency: np.ndarray) -> None:
        importance, rows = region_importance(torch.from_numpy(saliency)).numpy(), []
        for rank, index in enumerate(np.argsort(-importance, kind="stable").tolist(), 1):
            row: dict[str, Any] = {"rank": rank, "index": index, "importance": f"{importance[index]:.4f}"}
            if self.labels is not None and self.centres is not None:
                row["atlas_label"] = int(self.labels[index])
                row |= {axis: f"{mm:.1f}" for axis, mm in zip("xyz", self.centres[index], strict=True)}
            rows.append(row)
        write_table(self.folder / "regions.tsv", rows)
