"""The `multimodal` bundle on ABIDE, with and without ComBat. The figures are in docs/results.md.

    python benchmarks/multimodal.py OUT --abide ABIDE --freesurfer TABLES [--only stack harmonised]

ABIDE holds the CC200 and Harvard-Oxford series, and TABLES FreeSurfer's. Finished jobs in OUT are kept.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import measure

ATLASES = "cc200=*_rois_cc200.1D; ho=*_rois_ho.1D"
SEEDS = (0, 1, 2)


def tables(args: argparse.Namespace) -> str:
    return ",".join(map(str, sorted(args.freesurfer.glob("*.tsv"))))


def crossval(args: argparse.Namespace, name: str, **settings: Any) -> dict[str, Any]:
    settings |= {"dataset_dir": args.abide, "inputs": ATLASES, "features": tables(args), "folds": 10}
    return measure("multimodal", "crossval", args.out / name, **settings)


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
        runs.append(crossval(args, f"stack_{seed}", seed=seed))
        yield line(f"Seed {seed}", runs[-1])
    means = {metric: np.mean([run["test"][metric] for run in runs]) for metric in ("auc", "accuracy")}
    yield f"Mean: AUC {means['auc']:.4f}, accuracy {means['accuracy']:.4f}"
    for name in runs[0]["inputs"]:
        alone, adds = np.mean(
            [[run["inputs"][name]["auc"], run["inputs"][name]["adds"]["auc"]["value"]] for run in runs],
            axis=0,
        )
        yield f"{name}: AUC {alone:.4f} alone, and it adds {adds:+.4f}"


def harmonised(args: argparse.Namespace) -> Iterator[str]:
    """Diagnosis from all three inputs."""
    found = crossval(args, "harmonised", covariates="age,sex", harmonise="site")
    yield line("With ComBat", found)
    yield f"The site: {json.dumps(found['harmonisation']['site_prediction'])}"


def main() -> None:
    parts = {part.__name__: part for part in (stack, harmonised)}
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
