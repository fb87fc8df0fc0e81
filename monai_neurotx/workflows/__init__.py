"""The jobs and helpers that the bundles' configs name. Each job reads its settings from the config."""

from monai_neurotx.workflows.applying import Evaluation, Inference
from monai_neurotx.workflows.config import initialize
from monai_neurotx.workflows.crossval import CrossValidation
from monai_neurotx.workflows.preprocessing import Preprocessing
from monai_neurotx.workflows.run import network_of
from monai_neurotx.workflows.saliency_job import Saliency
from monai_neurotx.workflows.training import Training

__all__ = [
    "CrossValidation",
    "Evaluation",
    "Inference",
    "Preprocessing",
    "Saliency",
    "Training",
    "initialize",
    "network_of",
]
