"""What is particular to the configs of the `minit` bundle."""

from monai_neurotx.modalities.base import Wiring
from monai_neurotx.utils.settings import defaults

WIRING = Wiring(
    preprocessing=[
        {"_target_": "monai_neurotx.data.ReadVolumed", "keys": "image"},
        {"_target_": "Orientationd", "keys": "image", "axcodes": "RAS", "labels": None},
        {"_target_": "ToTensord", "keys": "image", "track_meta": False},
    ],
    about={
        "name": "MINiT",
        "task": "Classification or regression from T1-weighted brain MRI",
        "description": "The multiple instance neuroimage transformer and its family, "
        "trained on your own cohort.",
        "references": ["Singla et al., Multiple Instance Neuroimage Transformer (2022)"],
    },
    image={"modality": "MRI", "spatial_shape": [64, 64, 64], "channel_def": {"0": "T1w brain"}},
    settings=dict.fromkeys(("train", "crossval", "saliency"), defaults("atlas")),
    train={
        "augmentation": [
            "$data.AugmentVolumes(**@recipe.augmentation)",
            {
                "_target_": "monai_neurotx.data.MixBatch",
                "mixup_prob": "$@recipe.mixup_prob",
                "cutmix_prob": "$@recipe.cutmix_prob",
                "alpha": "$@recipe.mix_alpha",
            },
        ]
    },
)
