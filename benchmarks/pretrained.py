"""Readouts of the pretrained MINiT in five folds of IXI, and their mean on other cohorts.

    python benchmarks/pretrained.py PREPARED --cache_dir DIR [--weights OUT/without_ixi/models/model.pt]

PREPARED holds the prepared cohorts, as for build_minit.py, and oasis. The shipped weights saw all of them but
oasis, without labels. Those of build_minit.py's first stage saw neither ixi nor ds000228.

For fine-tuning and for training from scratch, use the jobs:

    neurotx crossval minit --dataset_dir PREPARED/ixi --target sex --pretrained OUT/without_ixi \\
        --network_def#with_maps false --epochs 2
    neurotx crossval minit --dataset_dir PREPARED/ixi --target sex --model minit --epochs 2
"""

import argparse
from collections import defaultdict
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import make_folds
from monai_neurotx.members.base import Member, decisions
from monai_neurotx.members.restoring import trainable
from monai_neurotx.members.ridge import Ridge
from monai_neurotx.networks import create_network
from monai_neurotx.views.subjects import Subjects
from monai_neurotx.views.volumes import Voxels

COHORTS = ("ixi", "ixi_guys", "ds002748", "ds000228", "oasis")
TARGETS = {"sex": Target("sex", ("F", "M"), "M"), "age": Target("age", mean=45.0, spread=15.0)}
ADULT, SHUFFLES = 18, 3


def read(folder: Path, column: str, cache: Path, shuffle: int | None = None) -> Subjects:
    """Age is scored on adults alone."""
    table = pd.read_csv(folder / "participants.tsv", sep="\t")
    table = table[table.age >= ADULT] if column == "age" else table
    labels = table[column] if shuffle is None else np.random.default_rng(shuffle).permutation(table[column])
    scans = [
        Scan(name, folder / image, label=str(label), image=folder / image)
        for name, image, label in zip(table.participant_id, table.image, labels, strict=True)
    ]
    return Subjects.of(
        scans, lambda scan: torch.tensor(nib.load(scan.image).get_fdata(dtype="f4"))[None], cache
    )


def fit_folds(
    ixi: Subjects, target: Target, args: argparse.Namespace
) -> tuple[list[dict[str, Member]], dict]:
    """Each fold's models, and each model's outputs for the participants that it left out."""
    folds = []
    outputs: dict = defaultdict(lambda: np.empty((len(ixi.scans), target.outputs)))
    for keys in make_folds(ixi.scans, target, 0, 5).values():
        tested = np.array([scan.key in keys for scan in ixi.scans])
        training = ixi.subset([scan for scan in ixi.scans if scan.key not in keys])
        options = {"num_classes": target.outputs, "weights": args.weights, "with_maps": not args.alone}
        member = trainable(create_network("minit_pretrained", **options).eval())
        member.before_training(training, None)
        member.fit(training, target)
        voxels = Ridge(Voxels("voxel")).fit(training, target)
        folds.append({"minit_pretrained": member, **member.parts(), "voxel_ridge": voxels})
        found = decisions(folds[-1], ixi.subset([scan for scan in ixi.scans if scan.key in keys]))
        for name, values in found.items():
            outputs[name][tested] = values
    return folds, outputs


def show(title: str, subjects: Subjects, target: Target, outputs: dict) -> None:
    truth = target.values(scan.label for scan in subjects.scans)
    figures = []
    for name, values in outputs.items():
        if target.classes:
            figures.append(f"{name} {roc_auc_score(truth, values[:, 1] - values[:, 0]):.3f}")
        else:
            figures.append(f"{name} {np.abs(target.decode(values).ravel() - truth).mean():.2f}")
    print(f"{target.column}, {title}, {len(truth)} scans:", ", ".join(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("--cache_dir", type=Path, required=True)
    parser.add_argument("--weights", default="shipped")
    parser.add_argument("--alone", action="store_true", help="without the measured maps, which is quicker")
    parser.add_argument("--shuffled", action="store_true", help="also with shuffled labels")
    args = parser.parse_args()
    for column, target in TARGETS.items():
        ixi = read(args.prepared / "ixi", column, args.cache_dir)
        folds, outputs = fit_folds(ixi, target, args)
        show("ixi", ixi, target, outputs)
        models = {
            f"{name} {index}": model for index, fold in enumerate(folds) for name, model in fold.items()
        }
        for cohort in COHORTS[1:]:
            subjects = read(args.prepared / cohort, column, args.cache_dir)
            found = decisions(models, subjects)
            means = {name: np.mean([found[f"{name} {i}"] for i in range(5)], 0) for name in outputs}
            show(cohort, subjects, target, means)
    for shuffle in range(SHUFFLES if args.shuffled else 0):
        ixi = read(args.prepared / "ixi", "sex", args.cache_dir, shuffle)
        show("ixi shuffled", ixi, TARGETS["sex"], fit_folds(ixi, TARGETS["sex"], args)[1])


if __name__ == "__main__":
    main()
