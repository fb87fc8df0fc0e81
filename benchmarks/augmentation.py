"""The paper's augmentation of a batch, beside the same steps in MONAI's transforms.

    python benchmarks/augmentation.py

Both flip, resample, add noise and swap patches with the same ranges and probability. MONAI has no
patch swap, so both use ours. They take turns, and times are medians.
"""

from functools import partial
from time import perf_counter

import torch
from monai.transforms import Compose, RandAffine, RandFlip, RandGaussianNoise
from speed import describe_cpu, medians

from monai_neurotx.data import AugmentVolumes
from monai_neurotx.transforms import RandPatchSwap

BATCH = 16


def compare(prob: float) -> None:
    images = torch.rand(BATCH, 1, 64, 64, 64)
    ranges = {"rotate_range": [0.1] * 3, "scale_range": [0.05] * 3, "translate_range": [2.0] * 3}
    affine = RandAffine(prob, **ranges, spatial_size=(64, 64, 64), cache_grid=True, padding_mode="zeros")
    monai = Compose(
        [RandFlip(prob, 0), affine, RandGaussianNoise(prob, std=0.1), RandPatchSwap(16, prob=prob)]
    )
    steps = {
        "MONAI": lambda: torch.stack([monai(image) for image in images]),
        "ours": partial(AugmentVolumes(prob), images, torch.eye(BATCH)),
    }
    ms = {name: 1000 * seconds / BATCH for name, seconds in medians(steps, 21, perf_counter).items()}
    print(f"| {prob} | {ms['MONAI']:.1f} | {ms['ours']:.1f} | {ms['MONAI'] / ms['ours']:.2f} |")


if __name__ == "__main__":
    print(f"CPU: {describe_cpu()}, threads: {torch.get_num_threads()}")
    print("| probability of each step | MONAI, ms a volume | ours | speed-up |\n|---|---|---|---|")
    compare(0.5)
    compare(1.0)
