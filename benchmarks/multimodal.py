"""The `multimodal` bundle, `connectome_ridge` and `harmonise`, on ABIDE and on a synthetic cohort.

    python benchmarks/multimodal.py OUT --abide ABIDE --freesurfer TABLES [--only stack synthetic ...]

ABIDE holds the CC200 and Harvard-Oxford series, and TABLES FreeSurfer's. Finished jobs in OUT are kept.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import measure

ATLASES = "cc200=*_rois_cc200.1D; ho=*_rois_ho.1D"
SEEDS = (0, 1, 2)


def tables(args: argparse.Namespace) -> str:
    return ",".join(map(str, sorted(args.freesurfer.glob("*.tsv"))))


def crossval(
    args: argparse.Namespace, name: str, bundle: str = "multimodal", **settings: Any
) -> dict[str, Any]:
    return measure(bundle, "crossval", args.out / name, **{"dataset_dir": args.abide, "folds": 10} | settings)


def line(name: str, found: dict[str, Any]) -> str:
    test, cost = found["test"], found["cost"]
    return (
        f"{name}: AUC {test['auc']:.3f}, accuracy {test['accuracy']:.3f}; {cost['wall_minutes']:.1f} "
        f"minutes, {cost['cpu_minutes']:.1f} CPU minutes, {cost['peak_gib']:.1f} GiB"
    )


def stack(args: argparse.Namespace) -> Iterator[str]:
    """Both atlases and FreeSurfer. Each atlas alone is `connectome_ridge` on the same folds."""
    runs = []
    for seed in SEEDS:
        runs.append(crossval(args, f"stack_{seed}", inputs=ATLASES, features=tables(args), seed=seed))
        yield line(f"Seed {seed}", runs[-1])
    means = {metric: np.mean([run["test"][metric] for run in runs]) for metric in ("auc", "accuracy")}
    yield f"Mean: AUC {means['auc']:.4f}, accuracy {means['accuracy']:.4f}"
    for name in runs[0]["inputs"]:
        alone, adds = np.mean(
            [[run["inputs"][name]["auc"], run["inputs"][name]["adds"]["auc"]["value"]] for run in runs],
            axis=0,
        )
        yield f"{name}: AUC {alone:.4f} alone, and it adds {adds:+.4f}"


def ridge(args: argparse.Namespace) -> Iterator[str]:
    own = {"files": "*_rois_cc200.1D", "model": "connectome_ridge"}
    yield line("connectome_ridge", crossval(args, "ridge", "mhatc", **own))


def harmonised(args: argparse.Namespace) -> Iterator[str]:
    """Diagnosis from all three inputs."""
    own = {"inputs": ATLASES, "features": tables(args), "covariates": "age,sex", "harmonise": "site"}
    yield line("With ComBat", found := crossval(args, "harmonised", **own))
    yield f"The site: {json.dumps(found['harmonisation']['site_prediction'])}"


def age(args: argparse.Namespace) -> Iterator[str]:
    """From FreeSurfer's tables alone, without and with ComBat."""
    own = {"features": tables(args), "target": "AGE_AT_SCAN", "task": "regression"}
    for name, more in (("age", {}), ("age_harmonised", {"harmonise": "site"})):
        found = crossval(args, name, **own, **more)
        scores = json.loads((args.out / name / "scores.json").read_text())
        table = (
            pd.DataFrame(scores["rows"]).assign(predicted=np.ravel(scores["model"])).astype({"label": float})
        )
        within = table[["label", "predicted"]] - table.groupby("site")[["label", "predicted"]].transform(
            "mean"
        )
        each = [own.label.corr(own.predicted) for _, own in table.groupby("site")]
        yield (
            f"{name}: error {found['test']['mae']:.2f} years; correlation within sites "
            f"{within.label.corr(within.predicted):.3f} pooled, and {np.mean(each):.3f} on average"
        )
    yield f"The site: {json.dumps(found['harmonisation']['site_prediction'])}"


def shuffled(args: argparse.Namespace) -> Iterator[str]:
    own = {"inputs": "ho=*_rois_ho.1D", "features": tables(args), "shuffle_labels": True, "folds": 5}
    yield line("Shuffled", crossval(args, "shuffled", **own))
    yield line("Shuffled, with ComBat", crossval(args, "shuffled_harmonised", harmonise="site", **own))


def synthetic(args: argparse.Namespace) -> Iterator[str]:
    """A volume and a series each hold half of the signal, and a table holds none."""
    from monai_neurotx.data.demo import INPUTS, MODELS, write_synthetic_inputs

    folder, random = args.out / "synthetic", np.random.default_rng(0)
    if not (folder / "gaps.tsv").is_file():
        write_synthetic_inputs(folder, count=300, size=16)
        table = pd.read_table(folder / "participants.tsv")
        pd.DataFrame(random.normal(size=(len(table), 100)), table.participant_id).add_prefix("f").to_csv(
            folder / "noise.csv"
        )
        table[["t1", "rest"]] = table[["t1", "rest"]].mask(random.random((len(table), 2)) < 0.2)
        table.to_csv(folder / "gaps.tsv", sep="\t", index=False, na_rep="n/a")
    own = {"dataset_dir": folder, "target": "group", "inputs": INPUTS, "model": MODELS, "folds": 5}
    for name, more in {
        "both": {},
        "noise": {"features": folder / "noise.csv"},
        "gaps": {"participants": folder / "gaps.tsv"},
    }.items():
        found = crossval(args, f"synthetic_{name}", **own, **more)
        alone = ", ".join(f"{key} {each['auc']:.3f}" for key, each in found["inputs"].items())
        yield f"Synthetic, {name}: AUC {found['test']['auc']:.3f}; alone, among those who have it: {alone}"


def main() -> None:
    parts = {part.__name__: part for part in (stack, ridge, harmonised, age, shuffled, synthetic)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--abide", type=Path, required=True)
    parser.add_argument("--freesurfer", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    for name in args.only:
        for text in parts[name](args):
            print(text, flush=True)


if __name__ == "__main__":
    main()
