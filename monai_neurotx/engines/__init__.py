"""The components of training that the bundles' configs name."""

from monai_neurotx.engines.checkpoints import Checkpoints
from monai_neurotx.engines.distributed import is_main, join
from monai_neurotx.engines.logs import LazyWriter
from monai_neurotx.engines.optimizers import MuonWithAdamW, create_optimizer, warmup_cosine
from monai_neurotx.engines.pretraining import MapPredictor
from monai_neurotx.engines.step import TrainingStep

__all__ = [
    "Checkpoints",
    "LazyWriter",
    "MapPredictor",
    "MuonWithAdamW",
    "TrainingStep",
    "create_optimizer",
    "is_main",
    "join",
    "warmup_cosine",
]
