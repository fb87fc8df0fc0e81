"""Fitting the linear path of a hybrid network."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.target import Target
from monai_neurotx.engines.distributed import on_main
from monai_neurotx.engines.ridge import evenly, feature_rows, fit_ridge
from monai_neurotx.networks.nets.hybrid import Hybrid
from monai_neurotx.transforms.batch import AugmentVolumes

SCANNER_DIRECTIONS = 4
VARIED_SCANS = 48
SHARE_SPREAD = 0.15  # how far the best share is expected to lie from the network's default
_OTHER_SCANNER = AugmentVolumes(1.0, (), rotate=0, scale=0, translate=0, patch_size=0, contrast=0.4)


def _scanner_directions(images: Iterable[Tensor], features: Callable[[Tensor], np.ndarray]) -> np.ndarray:
    """The directions in which another contrast, bias field and noise move the features most."""
    torch.manual_seed(0)  # the same whether or not training was resumed
    moves = np.array(
        [features(_OTHER_SCANNER(image[None], image)[0][0]) - features(image) for image in images]
    )
    return randomized_svd(moves, min(SCANNER_DIRECTIONS, len(moves) // 8 + 1), random_state=0)[2]


def stacked_share(truth: np.ndarray, linear: np.ndarray, transformer: np.ndarray, prior: float) -> float:
    """The transformer's share by least squares, drawn towards `prior` since validation sets are small."""
    gain, error = transformer - linear, truth - linear
    pull = (np.mean(error**2) + 1e-12) / SHARE_SPREAD**2
    return float(np.clip((gain @ error + pull * prior) / (gain @ gain + pull), 0.01, 0.95))


def fit_linear_path(
    network: Hybrid,
    scans: Sequence[Scan],
    target: Target,
    load: Callable[[Scan], Tensor],
    validation: Mapping[str, np.ndarray],
) -> None:
    """Fit a ridge model on the network's linear features, and switch that path on.

    `validation` holds the transformer's outputs for those participants of `scans` that it was not trained
    on. They set its share in regression, where a weak one would pull every prediction towards the mean.
    """

    @torch.no_grad()
    def features(image: Tensor) -> np.ndarray:
        return network.linear_features(image[None].to(network.bias.device))[0].cpu().numpy()

    def fit() -> tuple[Tensor, Tensor, float]:
        owners, rows = feature_rows(scans, lambda scan: features(load(scan)))
        scale = network.feature_scale(torch.from_numpy(rows.std(axis=0))).numpy()
        rows *= scale
        if load(scans[0]).ndim == 4:
            # Ridge weights are sums of the rows, so they too will be free of these directions.
            directions = _scanner_directions(
                map(load, evenly(owners, VARIED_SCANS)), lambda x: features(x) * scale
            )
            rows -= rows @ directions.T @ directions
        ridge, share = fit_ridge(rows, owners, target), network.transformer_share
        held = [index for index, scan in enumerate(owners) if scan.key in validation]
        if held and not target.classes:
            truth = np.array([target.encode(owners[index].label) for index in held])
            alone = np.array([validation[owners[index].key][0] for index in held])
            share = stacked_share(truth, ridge.left_out[held, 0], alone, share)
        return torch.from_numpy(ridge.weight * scale), torch.from_numpy(ridge.bias), share

    network.set_linear(*on_main(fit))
    network.use_linear = True
