"""How brain_age, and models that were trained on IXI, hold on other scanners. See docs/results.md.

    python benchmarks/robustness.py DATA OUT [--only NAME ...] [--released CHECKOUT]

DATA has the folders ixi, ds002748, ds000228 and oasis, each with raw heads and a participants.tsv with sex,
age and image. It also has ixi/masks/ID_mask.nii.gz and a 1 mm head in other. Finished work in OUT is kept.
build_brain_age.py scores brain_age with each of its own cohorts left out.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from common import measure, timed
from nibabel.processing import resample_to_output, smooth_image
from sites import once

import monai_neurotx as ntx

TARGETS = {"age": {"target": "age", "task": "regression"}, "sex": {"target": "sex"}}
ADULT = 18
HEAD = "other/sub-UTS01_T1w.nii.gz"
TIMED_HEADS = 3
ROUNDS = 4  # of which the quickest counts, since other work on the machine only ever adds


def cohorts(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The adults of each other site."""
    found = {}
    for name in ("ds002748", "ds000228"):
        table = pd.read_csv(args.data / name / "participants.tsv", sep="\t")
        found[name] = {"dataset_dir": args.data / name, "participants": table[table.age >= ADULT]}
    return found


def show(name: str, results: Any) -> None:
    summary, rows = results.metrics, results.predictions
    key = "auc" if "auc" in summary["test"] else "mae"
    others = summary["parts"] | {"voxel_ridge": summary["baselines"]["voxel_ridge"]}
    line = f"{name}, {len(rows)} scans: {key} {summary['test'][key]:.3f}"
    line += f" {np.round(summary['intervals'][key], 3)}"
    if key == "mae":
        ages, bounds = rows.label.astype(float), summary["prediction_interval"]
        line += f", offset {(rows.prediction - ages).mean():+.1f}, r {rows.prediction.corr(ages):.2f}"
        line += f", intervals of {bounds['width']:.1f} hold {bounds['coverage']:.0%}"
    print(line, *(f"{other} {scores[key]:.3f}" for other, scores in others.items()), sep="; ", flush=True)


def transfer(args: argparse.Namespace, model: str) -> None:
    """Five folds of IXI, and their ensemble elsewhere."""
    for target, settings in TARGETS.items():
        out = args.out / f"{model}_{target}"
        cost = measure("minit", "crossval", out, dataset_dir=args.data / "ixi", model=model, **settings)[
            "cost"
        ]
        print(f"{model}, {target}:", ", ".join(f"{value:.2f} {name}" for name, value in cost.items()))
        show("  IXI", ntx.open_run(out))
        for name, cohort in cohorts(args).items():
            scored = once(ntx.evaluate, "minit", Path(f"{out}_{name}"), bundle_root=out, **cohort)
            show(f"  {name}", scored)


def oasis(args: argparse.Namespace) -> None:
    """Tightly stripped brains, from which brain_age has not learnt. Two people were scanned twice."""
    table = pd.read_table(args.data / "oasis" / "participants.tsv").set_index("participant_id")
    rows = table[["person", "age"]].join(
        ntx.open_run("brain_age").predict(args.data / "oasis").set_index("participant_id")
    )
    gaps = rows.prediction - rows.age
    rescans = rows.groupby("person").prediction.diff().dropna().abs()
    print(
        f"OASIS: error {gaps.abs().mean():.2f}, offset {gaps.mean():+.2f}, "
        f"r {rows.age.corr(rows.prediction):.2f}; intervals of {(rows.high - rows.low).max():.1f} hold "
        f"{rows.age.between(rows.low, rows.high).mean():.0%}; rescans differ by {rescans.round(2).tolist()}"
    )


def ages(folder: Path) -> pd.Series:
    return ntx.open_run("brain_age").predict(folder).set_index("participant_id").prediction


def stripping(args: argparse.Namespace) -> None:
    """Whole heads beside the brains that IXI's reference masks cut out."""
    table, folder = pd.read_csv(args.data / "ixi" / "participants.tsv", sep="\t"), args.out / "stripped"
    for scan in table.itertuples():
        head = nib.load(args.data / "ixi" / scan.image)
        mask = (
            np.asarray(nib.load(args.data / "ixi" / "masks" / f"{scan.participant_id}_mask.nii.gz").dataobj)
            > 0
        )
        (folder / scan.image).parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(np.asarray(head.dataobj) * mask, head.affine), folder / scan.image)
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    moves = ages(folder) - ages(args.data / "ixi")
    print(f"Stripping moves {len(moves)} ages by {moves.abs().mean():.2f} on average ({moves.mean():+.2f}).")


def one_head(args: argparse.Namespace) -> None:
    """At other voxel sizes and contrasts."""
    head, folder = nib.load(args.data / HEAD), args.out / "one_head"
    voxels = head.get_fdata(dtype="f4").clip(min=0)
    head = nib.Nifti1Image(voxels, head.affine)
    versions = {"1mm": head}
    for name, size in (("15mm", 1.5), ("2mm", 2.0)):
        versions[name] = resample_to_output(smooth_image(head, (size**2 - 1) ** 0.5), size, order=1)
    for name, gamma in (("pale", 0.7), ("dark", 1.4)):
        versions[name] = nib.Nifti1Image(voxels**gamma, head.affine)
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in versions.items():
        nib.save(image, folder / f"sub-{name}_T1w.nii")
    print("One head:", ages(folder).round(1).to_dict())


def shuffled(args: argparse.Namespace) -> None:
    settings = {
        "dataset_dir": args.data / "ixi",
        "model": "minit_robust",
        "target": "sex",
        "shuffle_labels": True,
    }
    found = [
        once(ntx.crossval, "minit", args.out / f"shuffled_{n}", **settings, folds=2, split_seed=n).metrics
        for n in range(3)
    ]
    print("Shuffled labels: AUC", np.round([summary["test"]["auc"] for summary in found], 3))


def cpu_seconds(args: argparse.Namespace, checkout: Path, count: int) -> float:
    """Of the command on this many raw heads, with an empty cache."""
    head = nib.load(args.data / HEAD)
    with tempfile.TemporaryDirectory() as scratch:
        scans = Path(scratch, "scans")
        scans.mkdir()
        for n in range(count):  # each differs, so that none is found in the cache
            voxels = np.roll(np.asarray(head.dataobj), n, 0)
            nib.save(nib.Nifti1Image(voxels, head.affine), scans / f"sub-{n}_T1w.nii.gz")
        command = [sys.executable, "-m", "monai_neurotx", "inference", "minit", "--bundle_root", "brain_age"]
        command += ["--dataset_dir", scans, "--workers", 1, "--cache_dir", Path(scratch, "cache")]
        command += ["--output_dir", Path(scratch, "out")]
        return 60 * timed(command, args.out / "speed.log", cwd=checkout)["cpu_minutes"]


def speed(args: argparse.Namespace) -> None:
    """Beside that of an earlier release, if its checkout is given."""
    checkouts = [Path(__file__).parents[1], *filter(None, [args.released])]
    rounds = [
        [[cpu_seconds(args, checkout, count) for checkout in checkouts] for count in (1, TIMED_HEADS)]
        for _ in range(ROUNDS)
    ]
    for checkout, (first, several) in zip(checkouts, np.min(rounds, 0).T, strict=True):
        further = (several - first) / (TIMED_HEADS - 1)
        print(f"{checkout}: {first:.1f} CPU seconds for one head, and {further:.2f} for each further one")


def main() -> None:
    steps = {
        model: lambda args, model=model: transfer(args, model)
        for model in ("anatomy_ridge", "minit_robust", "minit_dino")
    }
    steps |= {step.__name__: step for step in (oasis, stripping, one_head, shuffled, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--released", type=Path)
    parser.add_argument("--only", nargs="+", choices=steps, default=steps, metavar="NAME")
    args = parser.parse_args()
    for name in args.only:
        steps[name](args)


if __name__ == "__main__":
    main()
