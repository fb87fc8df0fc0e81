"""Fitting the linear path of a hybrid network."""

from collections.abc import Callable, Sequence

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
_OTHER_SCANNER = AugmentVolumes(1.0, (), rotate=0, scale=0, translate=0, patch_size=0, contrast=0.4)


def fit_linear_path(
    network: Hybrid, scans: Sequence[Scan], target: Target, load: Callable[[Scan], Tensor]
) -> None:
    """Fit a ridge model on the network's linear features, and switch that path on.

    For volumes, the directions in which another contrast and bias field move the features most are
    removed first, so that the path cannot rely on them.
    """

    @torch.no_grad()
    def features(image: Tensor) -> np.ndarray:
        return network.linear_features(image[None].to(network.bias.device))[0].cpu().numpy()

    def fit() -> tuple[np.ndarray, np.ndarray]:
        owners, rows = feature_rows(scans, lambda scan: features(load(scan)))
        scale = network.feature_scale(torch.from_numpy(rows.std(axis=0))).numpy()
        rows *= scale
        if load(scans[0]).ndim == 4:
            torch.manual_seed(0)  # the same whether or not training was resumed
            images = map(load, evenly(owners, VARIED_SCANS))
            moves = (
                np.array([features(_OTHER_SCANNER(x[None], x)[0][0]) - features(x) for x in images]) * scale
            )
            directions = randomized_svd(moves, min(SCANNER_DIRECTIONS, len(moves) // 8 + 1), random_state=0)[
                2
            ]
            rows -= rows @ directions.T @ directions
        # Ridge weights are sums of the rows, so they too are free of those directions.
        weight, bias = fit_ridge(rows, owners, target)
        return weight * scale, bias

    network.set_linear(*map(torch.from_numpy, on_main(fit)))
    network.use_linear = True
