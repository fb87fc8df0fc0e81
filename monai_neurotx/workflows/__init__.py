"""The jobs, and the components that give a config its data. It exports what the bundles' configs name."""

from monai_neurotx.bundle.applied_cohort import AppliedCohort, network_of, preprocessing_of, with_weights
from monai_neurotx.bundle.config import initialize, running_config
from monai_neurotx.bundle.preset import ChosenPreset
from monai_neurotx.bundle.training_cohort import TrainingCohort
from monai_neurotx.workflows.adaptation import run_adaptation
from monai_neurotx.workflows.crossval import run_crossval
from monai_neurotx.workflows.embedding import run_embedding
from monai_neurotx.workflows.evaluation import run_evaluation
from monai_neurotx.workflows.export import run_export
from monai_neurotx.workflows.inference import run_inference
from monai_neurotx.workflows.preprocessing import run_preprocessing
from monai_neurotx.workflows.pretraining import PretrainingCohort, run_pretraining
from monai_neurotx.workflows.saliency import run_saliency
from monai_neurotx.workflows.training import run_training

# The multimodal configs of version 0.3, which its runs hold, name the same jobs thus.
AppliedInputs = AppliedCohort
run_multimodal_adaptation = run_adaptation
run_multimodal_preprocessing = run_preprocessing
run_multimodal_saliency = run_saliency
run_multimodal_training = run_training

__all__ = [
    "AppliedCohort",
    "ChosenPreset",
    "PretrainingCohort",
    "TrainingCohort",
    "initialize",
    "network_of",
    "preprocessing_of",
    "run_adaptation",
    "run_crossval",
    "run_embedding",
    "run_evaluation",
    "run_export",
    "run_inference",
    "run_preprocessing",
    "run_pretraining",
    "run_saliency",
    "run_training",
    "running_config",
    "with_weights",
]
