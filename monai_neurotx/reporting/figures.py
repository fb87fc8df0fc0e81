"""The figures of saliency, for print. Titles and names are users' text, so none is read as mathtext."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import torch
import torch.nn.functional as F
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from monai_neurotx.utils.files import atomic

__all__ = ["draw_attention", "draw_connections", "draw_volume"]

MOST_NAMES = 40
STYLE = Path(__file__).with_name("templates") / "figures.mplstyle"
SIGNED = "RdBu_r"  # ColorBrewer's, whose ends colour-blind readers can tell apart
STRONGEST = 50  # connections on a brain


class Matrix(NamedTuple):
    """`(regions, regions)` as it is drawn: in `blocks` of a network's name and size, if there are any."""

    values: np.ndarray
    blocks: Sequence[tuple[str, int]] = ()
    names: Sequence[str] = ()


class Scale(NamedTuple):
    """What a colour bar measures, and what its two ends mean. Without `below`, a map has no sign."""

    label: str
    above: str = ""
    below: str = ""


SHARE = Scale("saliency, as a share of the peak")


def scaled(values: np.ndarray) -> np.ndarray:
    """`values` with a largest size of 1, unless all are zero."""
    return values / (np.abs(values).max() or 1)


@contextmanager
def canvas(path: Path, size: tuple[float, float], title: str = "", **options: Any) -> Iterator[Any]:
    """A matplotlib figure of this size in inches, which is written to `path` afterwards."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG's reader finds a font that has it
        figure = Figure(figsize=size, **options)
        yield figure
        figure.suptitle(textwrap.fill(title, int(13 * size[0])), y=1, va="bottom")
        with atomic(path) as partial:
            figure.savefig(partial, metadata={"Date": None})


def _colour_bar(figure: Any, box: tuple[float, ...], colours: Any, scale: Scale, hidden: float = 0) -> None:
    """Horizontal, with each end's meaning under it. Sizes below `hidden` are not drawn, and are grey."""
    panel = figure.add_axes(box)
    figure.colorbar(colours, cax=panel, orientation="horizontal")
    low, high = panel.get_xlim()
    panel.axvspan(max(low, -hidden), hidden, color="0.85", linewidth=0, zorder=3)
    panel.set_xlim(low, high)
    panel.locator_params(nbins=5)
    panel.tick_params(labelsize=8)
    panel.set_title(scale.label, fontsize=8, parse_math=False, pad=3)
    for place, side, words in ((-0.02, "right", scale.below), (1.02, "left", scale.above)):
        text = textwrap.fill(words, 32)
        panel.text(
            place, 0.5, text, ha=side, va="center", fontsize=8, parse_math=False, transform=panel.transAxes
        )


def _finer(volume: np.ndarray, affine: np.ndarray) -> nib.Nifti1Image:
    """Interpolated to half the voxel size where the usual grid's voxels would show as squares."""
    if not 32 < max(volume.shape) <= 96:
        return nib.Nifti1Image(volume.astype(np.float32), affine)
    finer = F.interpolate(torch.tensor(volume[None, None]).float(), scale_factor=2, mode="trilinear")
    return nib.Nifti1Image(finer[0, 0].numpy(), affine @ from_matvec(np.eye(3) / 2, [-0.25] * 3))


def draw_volume(
    path: Path,
    title: str,
    saliency: np.ndarray,
    background: np.ndarray,
    affine: np.ndarray,
    scale: Scale = SHARE,
    *,
    lowest: float = 0.4,
    in_own_unit: bool = False,
) -> None:
    """Three slices through the peak of an `(X, Y, Z)` map, from the share `lowest` of that peak upwards."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from nilearn.plotting import plot_stat_map

    values = saliency if in_own_unit else scaled(saliency)
    top = float(np.abs(values).max()) or 1.0
    peak = apply_affine(affine, np.unravel_index(np.abs(values).argmax(), values.shape))
    colours = ScalarMappable(Normalize(-top if scale.below else 0, top), SIGNED if scale.below else "YlOrRd")
    anatomy = _finer(background - background.min(), affine)
    grey = anatomy.get_fdata()  # nilearn leaves out zeros, so the brain stands on white
    brain = ndimage.binary_fill_holes(grey > 0.3 * grey.max())
    with canvas(path, (7, 3.1), title) as figure, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "empty mask")  # nothing speaks for the class
        views = plot_stat_map(
            _finer(values, affine),
            nib.Nifti1Image(brain * (grey + 0.01 * grey.max()), anatomy.affine),
            cut_coords=peak.tolist(),
            figure=figure,
            axes=(0, 0.17, 1, 0.8),
            cmap=colours.cmap,
            threshold=lowest * top,
            vmin=colours.norm.vmin,
            vmax=top,
            symmetric_cbar=bool(scale.below),
            colorbar=False,
            annotate=False,
            draw_cross=False,
            black_bg=False,
            dim=-0.3,
        )
        views.annotate(size=8)
        _colour_bar(figure, (0.32, 0.06, 0.36, 0.035), colours, scale, lowest * top)


def _short(name: str) -> str:
    return name if len(name) <= 40 else f"{name[:24]}…{name[-15:]}"


def _show_matrix(panel: Any, matrix: Matrix, limit: float) -> Any:
    """Networks are named on the axes, and a few regions by their own names."""
    image = panel.imshow(matrix.values, cmap=SIGNED, vmin=-limit, vmax=limit, interpolation="none")
    count, sizes = len(matrix.values), np.array([size for _, size in matrix.blocks])
    ends = sizes.cumsum() - 0.5
    for rule in (panel.hlines, panel.vlines):
        rule(ends[:-1], -0.5, count - 0.5, color="black", linewidth=0.4)
    networks = [(at, name) for at, (name, _) in zip(ends - sizes / 2, matrix.blocks, strict=True)]
    regions = list(enumerate(matrix.names)) if count <= MOST_NAMES else []
    for axis, ticks, turn in ((panel.xaxis, networks or regions, 90), (panel.yaxis, regions or networks, 0)):
        if ticks:
            places, names = zip(*ticks, strict=True)
            axis.set_ticks(places, [*map(_short, names)], fontsize=7, parse_math=False)
            axis.set_tick_params(rotation=turn if len(ticks) > 3 else 0, length=0)
        else:
            axis.set_label_text("region index", fontsize=8)
            axis.set_tick_params(labelsize=7)
    return image


def _edges(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Without the diagonal, and the largest size."""
    edges = (matrix + matrix.T) / 2 * (1 - np.eye(len(matrix)))
    return edges, np.abs(edges).max() or 1.0


def draw_matrix(path: Path, title: str, matrix: Matrix) -> None:
    edges, limit = _edges(matrix.values)
    with canvas(path, (6.5, 5.5), title) as figure:
        panel = figure.add_axes((0.1, 0.1, 0.85, 0.8))
        figure.colorbar(_show_matrix(panel, matrix._replace(values=edges), limit), label="correlation")


def strongest(matrix: np.ndarray, count: int = STRONGEST) -> float:
    """The size above which only this many connections lie."""
    return float(np.sort(np.abs(matrix[np.triu_indices_from(matrix, 1)]))[:-count].max(initial=0))


def _show_brain(
    figure: Any, box: tuple[float, ...], edges: np.ndarray, centres: np.ndarray, limit: float
) -> None:
    """Only regions with an edge are marked."""
    from nilearn.plotting import plot_connectome

    used = edges.any(1) if edges.any() else np.ones(len(edges), dtype=bool)
    views = plot_connectome(
        edges[np.ix_(used, used)],
        centres[used],
        node_color="#444444",
        node_size=7,
        edge_cmap=SIGNED,
        edge_vmin=-limit,
        edge_vmax=limit,
        edge_kwargs={"linewidth": 1.2},
        figure=figure,
        axes=box,
        annotate=False,
        colorbar=False,
    )
    views.annotate(size=8)


def draw_regions(
    path: Path,
    title: str,
    matrix: Matrix,
    leading: Sequence[tuple[str, float]],
    scale: Scale = SHARE,
    centres: np.ndarray | None = None,
) -> None:
    """A matrix beside its leading regions. With `centres` in its order, also its top edges on a brain."""
    edges, limit = _edges(matrix.values)
    height = 3.7 if centres is None else 6.0
    low = 1 - 3.7 / height  # of the upper row

    def box(left: float, bottom: float, width: float, tall: float) -> tuple[float, ...]:
        return left, low + bottom * (1 - low), width, tall * (1 - low)

    with canvas(path, (7, height), title) as figure:
        image = _show_matrix(
            figure.add_axes(box(0.08, 0.1, 0.46, 0.87)), matrix._replace(values=edges), limit
        )
        bars = figure.add_axes(box(0.61, 0.1, 0.37, 0.87))
        bars.barh(range(len(leading)), [value for _, value in leading], 0.3, color="#0072b2")
        for row, (name, _) in enumerate(leading):
            bars.text(0.01, row - 0.25, _short(name), fontsize=8, parse_math=False)
        bars.set(xticks=(0, 0.5, 1), yticks=(), ylim=(len(leading) - 0.5, -0.8))
        bars.set_xlabel("root mean square of a region's connections", fontsize=8)
        bars.tick_params(labelsize=7)
        bars.spines[["top", "right"]].set_visible(False)
        if centres is not None:
            _show_brain(
                figure, (0, 0, 1, low - 0.03), edges * (np.abs(edges) > strongest(edges)), centres, limit
            )
        named = (
            centres is None and len(matrix.blocks or matrix.names) > 3
        )  # whose names hang below the matrix
        _colour_bar(figure, (0.32, -(0.95 if named else 0.45) / height, 0.36, 0.11 / height), image, scale)


def draw_connections(
    path: Path, title: str, matrix: np.ndarray, centres: np.ndarray | None, threshold: float
) -> None:
    """The edges of `(regions, regions)` above `threshold` in size, in three views of the brain.

    Without the regions' `centres`, `(regions, 3)` in MNI millimetres, the whole matrix is drawn.
    """
    if centres is None:
        draw_matrix(path, title, Matrix(matrix))
        return
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    edges, limit = _edges(matrix)
    with canvas(path, (7, 2.9), title) as figure:
        _show_brain(figure, (0, 0.18, 1, 0.82), edges * (np.abs(edges) > threshold), centres, limit)
        colours = ScalarMappable(Normalize(-limit, limit), SIGNED)
        _colour_bar(figure, (0.32, 0.06, 0.36, 0.035), colours, Scale("correlation"), min(threshold, limit))


def draw_attention(path: Path, title: str, names: Sequence[str], attention: Sequence[np.ndarray]) -> None:
    """A row for each scan, coloured by the attention that each of its time points receives."""
    rows = np.full((len(attention), max(map(len, attention))), np.nan)
    for row, values in zip(rows, attention, strict=True):
        row[: len(values)] = values
    height = 2.2 + 0.16 * min(len(rows), MOST_NAMES)
    with canvas(path, (9, height), title, layout="constrained") as figure:
        panel = figure.add_subplot(xlabel="time point")
        figure.colorbar(
            panel.imshow(rows, aspect="auto", interpolation="nearest"),
            label="attention, where 1 is an even share",
        )
        ticks = range(0, len(rows), -(-len(rows) // MOST_NAMES))
        panel.set_yticks(ticks, [names[row][:40] for row in ticks], fontsize=7, parse_math=False)
