"""Choosing the next scan to label. A scan that cannot be used is never offered."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.strategy import Strategy
from scipy.stats import entropy

from monai_neurotx.apps.label.datastore import Scans
from monai_neurotx.apps.label.model import Model

Sample = dict[str, Any] | None


class _Unlabelled(Strategy):
    def __init__(self, served: Callable[[], Model]) -> None:
        super().__init__(self.__doc__)
        self.served = served

    def predictions(self, datastore: Scans) -> dict[str, np.ndarray]:
        ids = sorted(datastore.get_unlabeled_images())
        outcomes = zip(ids, self.served().survey([datastore.scan(each) for each in ids]), strict=True)
        return {image_id: outcome for image_id, outcome in outcomes if not isinstance(outcome, str)}

    def highest(self, name: str, measure: Callable[[np.ndarray], float], datastore: Scans) -> Sample:
        found = self.predictions(datastore).items()
        measured = {image_id: float(measure(values)) for image_id, values in found}
        chosen = max(measured, key=measured.__getitem__, default=None)
        return None if chosen is None else {"id": chosen, name: measured[chosen]}


class MostUncertain(_Unlabelled):
    """The unlabelled scan whose class probabilities have the highest entropy."""

    def __call__(self, request: dict[str, Any], datastore: Scans) -> Sample:
        return self.highest("entropy", lambda values: entropy(values, base=2), datastore)


class FarthestFromLabels(_Unlabelled):
    """The unlabelled scan whose predicted number is farthest from every label so far."""

    def __call__(self, request: dict[str, Any], datastore: Scans) -> Sample:
        target = self.served().run.target
        labels = target.values(datastore.scan(image_id).label for image_id in datastore.get_labeled_images())
        known = labels if len(labels) else target.mean
        return self.highest("distance", lambda value: np.abs(value - known).min(), datastore)


class AtRandom(_Unlabelled):
    """Any unlabelled scan."""

    # MONAI Label's own fails when every scan was offered within the last second.
    def __call__(self, request: dict[str, Any], datastore: Scans) -> Sample:
        return self.highest("weight", lambda _: random.random(), datastore)
