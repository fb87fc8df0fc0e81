"""The figures of `saliency.json`. Titles and names are users' text, so none is read as mathtext."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine

from monai_neurotx.utils.files import atomic
from monai_neurotx.visualize.pictures import SHOWN, scaled

__all__ = ["draw_attention", "draw_connections", "draw_volume"]

MOST_NAMES = 40


@contextmanager
def _figure(
    path: Path, title: str, size: tuple[float, float], dark: bool = False, **options: Any
) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=130, **options)
    yield figure
    figure.suptitle(title, parse_math=False, fontsize=11, color="white" if dark else "black")
    with atomic(path) as partial:
        figure.savefig(partial, facecolor="black" if dark else "white", bbox_inches="tight")


def draw_volume(
    path: Path, title: str, saliency: np.ndarray, background: np.ndarray, affine: np.ndarray
) -> None:
    """Three views through the peak of an `(X, Y, Z)` map, red to yellow as in the MINiT paper."""
    from nilearn.plotting import plot_stat_map

    peak = apply_affine(affine, np.unravel_index(saliency.argmax(), saliency.shape))
    with _figure(path, title, (9, 3.6), dark=True) as figure, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "empty mask")  # nothing speaks for the class
        plot_stat_map(
            nib.Nifti1Image(scaled(saliency), affine),
            nib.Nifti1Image(background, affine),
            cut_coords=peak.tolist(),
            figure=figure,
            axes=(0, 0, 0.98, 0.9),
            cmap="autumn",
            threshold=SHOWN[0],
            vmin=SHOWN[0],
            vmax=SHOWN[1],
            symmetric_cbar=False,
            draw_cross=False,
            black_bg=True,
            dim=0,
        )


def draw_connections(
    path: Path, title: str, matrix: np.ndarray, centres: np.ndarray | None, threshold: float
) -> None:
    """The edges of `(regions, regions)` above `threshold` in size, in three views of the brain.

    Without the regions' `centres`, `(regions, 3)` in MNI millimetres, the whole matrix is drawn.
    """
    edges = (matrix + matrix.T) / 2 * (1 - np.eye(len(matrix)))
    limit = np.abs(edges).max() or 1.0
    if centres is None:
        with _figure(path, title, (6.5, 5.5), layout="constrained") as figure:
            panel = figure.add_subplot(xlabel="region index", ylabel="region index")
            figure.colorbar(panel.imshow(edges, cmap="RdBu_r", vmin=-limit, vmax=limit))
        return
    from nilearn.plotting import plot_connectome

    with _figure(path, title, (10, 3.8)) as figure:
        plot_connectome(
            edges * (np.abs(edges) > threshold),
            centres,
            node_color="#555555",
            node_size=6,
            edge_cmap="RdBu_r",
            edge_vmin=-limit,
            edge_vmax=limit,
            edge_kwargs={"linewidth": 1.3},
            figure=figure,
            axes=(0, 0, 0.98, 0.9),
            colorbar=bool((np.abs(edges) > threshold).any()),
        )


def draw_attention(path: Path, title: str, names: Sequence[str], attention: Sequence[np.ndarray]) -> None:
    """A row for each scan, coloured by the attention that each of its time points receives."""
    rows = np.full((len(attention), max(map(len, attention))), np.nan)
    for row, values in zip(rows, attention, strict=True):
        row[: len(values)] = values
    height = 2.2 + 0.16 * min(len(rows), MOST_NAMES)
    with _figure(path, title, (9, height), layout="constrained") as figure:
        panel = figure.add_subplot(xlabel="time point")
        figure.colorbar(panel.imshow(rows, aspect="auto", interpolation="nearest"), label="1 is even")
        ticks = range(0, len(rows), -(-len(rows) // MOST_NAMES))
        panel.set_yticks(ticks, [names[row][:40] for row in ticks], fontsize=7, parse_math=False)
