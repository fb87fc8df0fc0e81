"""What is particular to the configs of the `mhatc` bundle."""

from monai_neurotx.modalities.base import Wiring

WIRING = Wiring(
    preprocessing=[
        {"_target_": "monai_neurotx.transforms.LoadTimeSeriesd", "keys": "image"},
        {"_target_": "ToTensord", "keys": "image", "track_meta": False},
        {"_target_": "monai_neurotx.transforms.StandardizeRegionsd", "keys": "image"},
    ],
    about={
        "name": "MHATC",
        "task": "Classification or regression from resting-state fMRI region time series",
        "description": "A multi-head attention encoder with temporal consolidation, "
        "trained on your own cohort.",
        "references": [
            "Jha et al., MHATC: Autism Spectrum Disorder Identification Utilizing Multi-Head Attention "
            "Encoder along with Temporal Consolidation Modules (2022)"
        ],
    },
    image={
        "type": "series",
        "format": "standardised region signals",
        "modality": "fMRI",
        "num_channels": 200,
        "spatial_shape": ["16*n"],
        "channel_def": {"0": "first region of the atlas"},
    },
    settings={job: {"transpose": False} for job in ("preprocess", "train")},
    train={
        "crop": {
            "_target_": "monai_neurotx.transforms.RandTimeCropd",
            "keys": "image",
            "length": "$getattr(@network, 'window', 0)",
            "scatter_prob": "$@recipe.scatter_prob",
        },
        "transform": {
            "_target_": "Compose",
            "transforms": "$@cohort.study.loader.steps(@train::preprocessing) "
            "+ [@train::crop] * @settings.augment",
        },
        "augmentation": ["$data.AugmentSeries(**@recipe.augmentation)"],
    },
    in_memory=(4000, 1000),
    batch_size=8,
)
