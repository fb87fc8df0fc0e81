"""Time and memory of a whole one-epoch job of `minit_small`, as the cohort on disk grows. Synthetic data.

    python benchmarks/scale.py OUT [--sizes 200 650 2000 12500]

The largest cohort takes 3.3 GB of disk.
"""

import argparse
import re
from pathlib import Path

import nibabel as nib
import numpy as np
from common import measure

from monai_neurotx.data.demo import write_synthetic_volumes
from monai_neurotx.data.tables import read_table, write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 650, 2000, 12500])
    args = parser.parse_args()
    write_synthetic_volumes(args.out / "seeds", count=20)
    seeds = read_table(args.out / "seeds" / "participants.tsv").rows
    images = [nib.load(args.out / "seeds" / row["image"]) for row in seeds]
    voxels = [(image.get_fdata() * 150).clip(max=250).astype(np.uint8) for image in images]
    folder, rows = args.out / "cohort", []
    folder.mkdir(exist_ok=True)
    for number in range(max(args.sizes)):
        seed = number % len(seeds)
        noise = np.random.default_rng(number).integers(5, size=voxels[seed].shape, dtype=np.uint8)
        nib.Nifti1Image(voxels[seed] + noise, images[seed].affine).to_filename(folder / f"{number}.nii")
        rows.append({"participant_id": number, "group": seeds[seed]["group"], "image": f"{number}.nii"})

    print(
        "| volumes | epoch, s | epoch, ms a volume | whole job, CPU minutes | peak GiB "
        "|\n|---|---|---|---|---|"
    )
    for size in args.sizes:
        write_table(folder / f"{size}.tsv", rows[:size])
        settings = {
            "dataset_dir": folder,
            "participants": folder / f"{size}.tsv",
            "preprocess": "none",
            "target": "group",
        }
        cost = measure("minit", "train", args.out / f"run_{size}", model="minit_small", epochs=1, **settings)[
            "cost"
        ]
        epoch = float(
            re.findall(r"Epoch 1/1: .*\(([\d.]+) s\)", (args.out / f"run_{size}.log").read_text())[-1]
        )
        print(
            f"| {size} | {epoch:.1f} | {1000 * epoch / size:.1f} | "
            f"{cost['cpu_minutes']:.1f} | {cost['peak_gib']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
