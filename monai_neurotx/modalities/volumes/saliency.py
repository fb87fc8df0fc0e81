"""Saliency of volumes: a scan's map, the files of the saliency job, and the report's figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, LazyTrait, Orientationd
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform
from torch import Tensor, nn

from monai_neurotx.data.items import Load
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import evenly
from monai_neurotx.data.t1_pipeline import to_raw_grid
from monai_neurotx.engines.distributed import say
from monai_neurotx.engines.weights import device_of
from monai_neurotx.explain.groups import Group, shared_total
from monai_neurotx.explain.patterns import pattern_of
from monai_neurotx.explain.peaks import find_peaks
from monai_neurotx.explain.rollout import Transformer, attention_rollout
from monai_neurotx.io.tables import write_table
from monai_neurotx.io.volumes import read_volume, write_volume
from monai_neurotx.modalities.figures import Explainer, figure_title, patterns_of, signed_scale
from monai_neurotx.modalities.volumes.atlas import Atlas
from monai_neurotx.reporting.figures import SHARE, draw_volume
from monai_neurotx.runs.run import Run
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.arrays import Arrays, load_arrays, save_arrays
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import safe_name
from monai_neurotx.utils.settings import Settings
from monai_neurotx.visualize.saliency import STEPS, signed_saliency, volume_saliency

REFERENCE = "models/reference.npz"
REFERENCE_SCANS = 100
# Every fold writes a report, so its figure takes few scans, and few gradients of each.
SMALL_BUDGET, LARGE_BUDGET = (8, 2), (4, 1)
QUICK_FOLD_SCANS = 2  # of a large model that is fitted in seconds, where more would take most of the job
LARGE_PARAMETERS = 500_000
PATTERN_SHOWN = 0.25  # as a share of its peak
PEAK_COLUMNS = ("rank", "x", "y", "z", "saliency", "cluster", "cluster_mm3", "largest_share")


def save_reference(run: Run, scans: Sequence[Scan], load: Load) -> None:
    """Keep the mean of the training volumes, so that even a single scan can be explained."""
    chosen = evenly(scans, REFERENCE_SCANS)
    mean = sum(load(scan).numpy() for scan in chosen) / len(chosen)
    save_arrays({"mean": np.asarray(mean)}, run.path / REFERENCE)


def load_reference(run: Run) -> Tensor:
    if not (run.path / REFERENCE).is_file():
        raise InputError(f"{run.path} lacks {REFERENCE}, which saliency needs. Copy the whole run again.")
    return torch.from_numpy(load_arrays(run.path / REFERENCE)["mean"])


def upright_affine(scan: Scan) -> np.ndarray:
    """The affine of a prepared scan as networks see it: with its axes in RAS order."""
    volume = read_volume(scan.image or scan.source)
    affine = volume.affine.numpy()
    return affine @ inv_ornt_aff(io_orientation(affine), volume.shape[1:])


def check_rollout(network: nn.Module) -> None:
    if not any(isinstance(module, Transformer) for module in network.modules()):
        raise InputError(
            "method rollout needs one of this package's transformers, but the run holds a "
            f"{type(network).__name__}. Set method to gradients."
        )


def check_grid(run: Run) -> None:
    """A map is written on the prepared scan's grid, so the network must see the scan on that grid."""
    preprocessing = run.component("preprocessing")
    for step in preprocessing.flatten().transforms if isinstance(preprocessing, Compose) else ():
        upright = isinstance(step, Orientationd) and step.ornt_transform.axcodes == "RAS"
        if isinstance(step, LazyTrait) and not upright:  # which is how MONAI marks its spatial transforms
            raise InputError(
                f"The preprocessing of {run.path} moves voxels with {type(step).__name__}, so a map "
                "could not be placed on the scan. Train on scans that are prepared in that way instead."
            )


@dataclass(frozen=True)
class SaliencyMap:
    """`volume` is `(X, Y, Z)` from 0 to 1, on the prepared scan's grid in RAS order."""

    scan: Scan
    volume: np.ndarray
    affine: np.ndarray

    def on_raw_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The map and its affine on the grid of the scan as the user gave it."""
        if self.scan.mask and "to_template" in self.scan.qc:
            return to_raw_grid(self.volume, self.scan.qc["to_template"], self.scan.mask)
        # A scan prepared elsewhere has only had its axes put in order.
        affine = read_volume(self.scan.source).affine.numpy()
        back = ornt_transform(axcodes2ornt("RAS"), io_orientation(affine))
        return np.ascontiguousarray(apply_orientation(self.volume, back)), affine


def _map_of(run: Run, network: nn.Module, image: Tensor, class_index: int | None, method: str) -> np.ndarray:
    images = image[None].to(device_of(network))
    if method == "rollout":
        check_rollout(network)
        return attention_rollout(network, images, class_index)[0].cpu().numpy()
    return volume_saliency(network, images, class_index, load_reference(run))[0].cpu().numpy()


def scan_saliency(
    run: Run, network: nn.Module, scan: Scan, image: Tensor, class_index: int | None, method: str
) -> SaliencyMap:
    """Explain a prepared scan, which the network receives as `image`, by `gradients` or `rollout`."""
    return SaliencyMap(scan, _map_of(run, network, image, class_index, method), upright_affine(scan))


def write_overlay(
    run: Run, network: nn.Module, scan: Scan, image: Tensor, class_index: int | None, method: str, path: Path
) -> None:
    check_grid(run)
    write_volume(*scan_saliency(run, network, scan, image, class_index, method).on_raw_grid(), path)


def _attributions(
    run: Run, network: nn.Module, image: Tensor, index: int | None, steps: int = STEPS
) -> Arrays:
    """The `saliency`, and where in it the positive class or a higher number is `brighter` or `darker`."""
    images, target = image[None].to(device_of(network)), run.target
    signed = signed_saliency(network, images, index, load_reference(run), steps)[0].cpu().numpy()
    if target.positive and index != target.classes.index(target.positive):
        signed = -signed
    return {"saliency": np.abs(signed), "brighter": signed.clip(min=0), "darker": (-signed).clip(min=0)}


def _shared(group: Group, name: str) -> np.ndarray:
    return shared_total(group.sums[name], group.highest[name], group.count)


def _signed(group: Group) -> np.ndarray:
    return _shared(group, "brighter") - _shared(group, "darker")


def group_saliency(run: Run, network: nn.Module, scans: Sequence[Scan], load: Load) -> Arrays:
    large = sum(parameter.numel() for parameter in network.parameters()) > LARGE_PARAMETERS
    (most, steps), maps = LARGE_BUDGET if large else SMALL_BUDGET, []
    if large and run.record.settings.get("fold") is not None and run.record.settings.get("epochs") == 0:
        most = QUICK_FOLD_SCANS
    for scan in evenly(scans, most):
        index = int(run.target.encode(scan.label)) if run.target.classes else 0
        found = _attributions(run, network, load(scan), index, steps)
        maps.append(Group(1, found, highest=found))
    group, affine = sum(maps[1:], maps[0]), upright_affine(scans[0])
    sums = {"total": _shared(group, "saliency"), "count": np.array(group.count)}
    sums |= {"signed": _signed(group)} if run.target.outputs <= 2 else {}
    return sums | {"spacing": voxel_sizes(affine), "affine": affine}


def pattern_values(image: Tensor) -> np.ndarray:
    return image[0].cpu().numpy()


def _in_brain(run: Run) -> np.ndarray:
    """Any two maps agree that there is nothing around it."""
    background = load_reference(run)[0].numpy()
    return background > background.mean()


def signed_vectors(run: Run, sums: Arrays) -> Arrays:
    brain, signed = (
        _in_brain(run),
        sums["brighter"] - sums["darker"] if "brighter" in sums else sums.get("signed"),
    )
    found = {} if signed is None or run.target.outputs > 2 else {"signed_voxels": signed[brain]}
    return found | ({} if (pattern := pattern_of(sums)) is None else {"pattern": pattern[:, brain].ravel()})


def report_figure(run: Run, saliency: Arrays) -> dict[str, Any]:
    return {"template": "views.html", "scans": int(saliency["count"]), "signed": "signed" in saliency}


def _draw_pattern(
    path: Path,
    run: Run,
    title: str,
    towards: str | None,
    pattern: np.ndarray,
    background: np.ndarray,
    affine: np.ndarray,
) -> None:
    scale = signed_scale(run, "brightness for one SD of the output", "brighter", towards)
    draw_volume(
        path,
        figure_title(run, title),
        pattern,
        background,
        affine,
        scale,
        lowest=PATTERN_SHOWN,
        in_own_unit=True,
    )


def draw_saliency(run: Run, saliency: Arrays, folder: Path) -> None:
    """The sums of an earlier release have no sign, and no place but their voxel sizes."""
    place = load_reference(run)[0].numpy(), saliency.get("affine", np.diag([*saliency["spacing"], 1]))
    scale = signed_scale(run, SHARE.label, "brighter") if "signed" in saliency else SHARE
    title = figure_title(run, f"saliency over {saliency['count']} scans")
    draw_volume(folder / "saliency.svg", title, saliency.get("signed", saliency["total"]), *place, scale)
    for stem, title, towards, pattern in patterns_of(run, saliency):
        _draw_pattern(folder / f"{stem}.svg", run, title, towards, pattern, *place)


class VolumeExplainer(Explainer):
    summed = ("saliency", "brighter", "darker")
    patterns = (
        *("*_saliency.nii.gz", "*_saliency_raw.nii.gz", "mean_*.nii.gz", "mean_*.png", "peaks.tsv"),
        *("signed_*.nii.gz", "overall.*", "pattern*.nii.gz", "pattern*.png", "shuffled_*", "regions.tsv"),
    )

    def __init__(self, run: Run, settings: Settings, network: nn.Module) -> None:
        super().__init__(run, settings, network)
        check_grid(run)
        self.background = load_reference(run)[0].numpy()
        self.atlas = Atlas.read(settings.atlas, settings.atlas_labels)
        if settings.method == "rollout":
            check_rollout(network)

    def attribute(self, run: Run, network: nn.Module, image: Tensor, group: int) -> Arrays:
        index = group if run.target.classes else None
        if self.settings.method == "rollout":
            return {"saliency": _map_of(run, network, image, index, "rollout")}
        return _attributions(run, network, image, index)

    def write(self, scan: Scan, found: Arrays, stem: Path) -> tuple[dict[str, str], Group]:
        placed = SaliencyMap(scan, found["saliency"], upright_affine(scan))
        files = {"saliency": f"{stem.name}_saliency.nii.gz"}
        write_volume(placed.volume, placed.affine, stem.with_name(files["saliency"]))
        if self.settings.raw_grid:
            files["raw_grid"] = f"{stem.name}_saliency_raw.nii.gz"
            write_volume(*placed.on_raw_grid(), stem.with_name(files["raw_grid"]))
        return files, Group(1, found, highest=found)

    def comparable(self, total: np.ndarray) -> Arrays:
        return {"voxels": total[_in_brain(self.run)]}

    def _place(self, example: Scan) -> tuple[np.ndarray, np.ndarray, bool]:
        """The background, the affine, and whether that is MNI. Volumes prepared elsewhere need not be."""
        affine, size = upright_affine(example), len(self.background)
        in_mni = self.background.shape == (size,) * 3 and np.allclose(affine, template_grid(size), atol=0.01)
        return load_template(size)[0] if in_mni else self.background, affine, in_mni

    def summarise(self, groups: dict[str, Group], folds: Arrays, example: Scan, folder: Path) -> None:
        background, affine, in_mni = self._place(example)
        if not in_mni:
            say(
                "These volumes are not on the template's grid, so figures and tables have the coordinates of "
                "the first scan's header. They are MNI coordinates only if the volumes were registered there."
            )
        peaks = []
        for name, group in groups.items():
            stem, shared, scale = f"mean_{safe_name(name)}", _shared(group, "saliency"), SHARE
            write_volume(group.mean("saliency"), affine, folder / f"{stem}.nii.gz")
            drawn = shared
            if "brighter" in group.sums:
                drawn, towards = _signed(group), name if self.run.target.outputs > 2 else None
                scale = signed_scale(self.run, SHARE.label, "brighter", towards)
                write_volume(drawn / group.count, affine, folder / f"signed_{safe_name(name)}.nii.gz")
            title = self.title(f"{self.shown(name)}, mean of {group.count} scans, by {self.settings.method}")
            draw_volume(folder / f"{stem}.png", title, drawn, background, affine, scale)
            rows = _peak_rows(group, shared, affine) or [dict.fromkeys(PEAK_COLUMNS)]
            peaks += [{"group": name, **row, "space": "MNI152" if in_mni else "header"} for row in rows]
        write_table(folder / "peaks.tsv", peaks)

    def show_overall(
        self, everyone: Group, folds: Arrays, example: Scan, folder: Path, shuffled: bool
    ) -> None:
        run, place = self.run, self._place(example)[:2]
        prefix, remark = ("shuffled_", ", with shuffled labels") if shuffled else ("", "")
        maps, scale = {"saliency": _shared(everyone, "saliency") / everyone.count}, SHARE
        if "brighter" in everyone.sums and run.target.outputs <= 2:
            maps["signed"], scale = (
                _signed(everyone) / everyone.count,
                signed_scale(run, SHARE.label, "brighter"),
            )
        drawn, title = maps.get("signed", maps["saliency"]), f"saliency over {everyone.count} scans{remark}"
        write_volume(drawn, place[1], folder / f"{prefix}overall.nii.gz")
        draw_volume(folder / f"{prefix}overall.png", self.title(title), drawn, *place, scale)
        for stem, title, towards, pattern in patterns_of(run, everyone.sums):
            maps[stem] = pattern.astype(np.float32)
            write_volume(maps[stem], place[1], folder / f"{prefix}{stem}.nii.gz")
            _draw_pattern(folder / f"{prefix}{stem}.png", run, title + remark, towards, pattern, *place)
        if self.atlas and not shuffled:
            write_table(folder / "regions.tsv", self.atlas.ranking(maps, folds, place[1]))


def _peak_rows(group: Group, shared: np.ndarray, affine: np.ndarray) -> list[dict[str, Any]]:
    rows = []
    for rank, (voxel, position, cluster, size) in enumerate(find_peaks(shared, affine), 1):
        share = group.highest["saliency"][voxel] / group.sums["saliency"][voxel]
        value, place = shared[voxel] / group.count, (f"{mm:.1f}" for mm in position)
        cells = (rank, *place, f"{value:.4f}", cluster, round(size), f"{share:.2f}")
        rows.append(dict(zip(PEAK_COLUMNS, cells, strict=True)))
    return rows
