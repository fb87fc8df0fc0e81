"""The paper's twelve volume presets learn at full width, with their own recipes.

    python benchmarks/planted.py OUT [--only NAME ...]

They must find a synthetic cube. Finished experiments in OUT are kept.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from common import BUNDLES
from monai.bundle import run

from monai_neurotx.data.demo import write_synthetic_volumes

PAPER = (
    *("nit", "nit_rotary", "nit_axile", "nit_dp", "mvnit_axile", "mvnit_dp"),
    *("minit", "minit_axile", "minit_dp", "mignit", "cnn3d", "micnn"),
)

EPOCHS = 5


def synthetic(folder: Path, size: int, train: int, val: int, test: int) -> dict[str, Any]:
    """Write brains of which every second has a bright cube."""
    splits = folder / "splits.tsv"
    if not splits.exists():
        # The demo's own planted ball is moved out of the brain.
        write_synthetic_volumes(folder, count=train + val + test, size=size, centre=(0, 0, 1000))
        table = pd.read_table(folder / "participants.tsv")
        # On one side, and across the borders of patches and blocks.
        box = tuple(slice(start * size // 32, (start + 8) * size // 32) for start in (7, 13, 14))
        for name in table.image[table.group == "planted"]:
            image = nib.load(folder / name)
            volume = image.get_fdata(dtype=np.float32)
            volume[box] += 1
            nib.save(nib.Nifti1Image(volume, image.affine), folder / name)
        table["split"] = ["train"] * train + ["val"] * val + ["test"] * test
        table.to_csv(splits, sep="\t", index=False)
    return {"dataset_dir": str(folder), "splits": str(splits), "target": "group"}


def train(folder: Path, settings: dict[str, Any]) -> str:
    """A row of the table. The trainings share this process, since most are shorter than a minute."""
    row = folder.with_suffix(".txt")
    if not row.exists():
        config, began = BUNDLES / "minit" / "configs" / "train.json", time.process_time()
        with folder.with_suffix(".log").open("a") as log, contextlib.redirect_stdout(log):
            run(config_file=str(config), output_dir=str(folder), resume=True, **settings)
        summary = json.loads((folder / "metrics.json").read_text())
        test, ridge = summary["test"], summary["baselines"]["voxel_ridge"]["auc"]
        scores = " | ".join(f"{test[key]:.3f}" for key in ("auc", "accuracy", "balanced_accuracy"))
        minutes = (time.process_time() - began) / 60
        row.write_text(f"| {folder.name} | {settings['epochs']} | {scores} | {minutes:.1f} | {ridge:.3f} |")
    return row.read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=PAPER, default=PAPER, metavar="NAME")
    args = parser.parse_args()
    cohort = synthetic(args.out / "cube", 32, 80, 10, 40)
    print("| preset | epochs | test AUC | accuracy | balanced accuracy | CPU minutes | voxel_ridge AUC |")
    print("|---" * 7 + "|")
    for name in args.only:
        print(train(args.out / name, cohort | {"model": name, "epochs": EPOCHS}), flush=True)


if __name__ == "__main__":
    main()
