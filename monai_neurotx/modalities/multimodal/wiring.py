"""What is particular to the configs of the `multimodal` bundle."""

from monai_neurotx.modalities.base import Wiring

WIRING = Wiring(
    preprocessing=[],
    about={
        "name": "Multimodal",
        "task": "Classification or regression from any mix of volumes, time series and tables",
        "description": "A stack of a model for each input, trained on your own cohort.",
    },
    has_inputs=True,
)
