"""Cohorts, splits and batches. It exports the components that the bundles' configs name."""

from monai_neurotx.data.sampler import BalancedBatches, collate
from monai_neurotx.transforms.batch import AugmentSeries, AugmentVolumes, MixBatch
from monai_neurotx.transforms.dictionary import ReadVolumed

__all__ = ["AugmentSeries", "AugmentVolumes", "BalancedBatches", "MixBatch", "ReadVolumed", "collate"]
