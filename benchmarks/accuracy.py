"""The cross-validated figures for ABIDE in docs/results.md.

    python benchmarks/accuracy.py OUT ABIDE [--only NAME ...]

ABIDE is a folder as nilearn's fetch_abide_pcp leaves it. Finished experiments in OUT are kept, so the script
can be stopped and run again.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from common import measure

SHORT = {"model": "mhatc", "folds": 3, "epochs": 6}
COVARIATES = {"covariates": "AGE_AT_SCAN,SEX,func_mean_fd,SITE_ID"}
CC200 = "*_rois_cc200.1D"  # the folder may hold other atlases too

# name: (settings, the seeds that are averaged)
EXPERIMENTS: dict[str, tuple[dict[str, Any], list[int]]] = {
    "mhatc": ({"model": "mhatc", "folds": 10}, [0]),
    **{f"layers_{n}": (SHORT | {"network_def#num_layers": n}, [0]) for n in range(1, 7)},
    "heads_4": (SHORT | {"network_def#num_heads": 4}, [0]),
    "mhatc_plus": ({"model": "mhatc_plus", "folds": 10}, [0, 1, 2]),
    **{f"mhatc_plus_split_{n}": ({"model": "mhatc_plus", "folds": 10, "split_seed": n}, [n]) for n in (1, 2)},
    "connectome_ridge": ({"model": "connectome_ridge", "folds": 10}, [0]),
    "adjusted": ({"model": "connectome_ridge", "folds": 5} | COVARIATES, [0]),
    "sites": ({"model": "mhatc_plus", "hold_out": "SITE_ID"}, [0]),
    "shuffled": ({"model": "mhatc_plus", "folds": 3, "shuffle_labels": True}, [0]),
}


def show(name: str, repeats: list[dict[str, Any]]) -> None:
    first = repeats[0]
    keys = ("accuracy", "auc", "sensitivity", "specificity")
    costs = {key: max(summary["cost"][key] for summary in repeats) for key in first["cost"]}
    print(f"\n{name}: mean of {len(repeats)}; at most", ", ".join(f"{v:.1f} {k}" for k, v in costs.items()))
    print("| | " + " | ".join(keys) + " |")
    rows = {first["model"]: [summary["test"] for summary in repeats]}
    for group in ("parts", "baselines", "confounds"):
        rows |= {other: [summary[group][other] for summary in repeats] for other in first[group]}
    for row, figures in rows.items():
        print(
            f"| {row} | "
            + " | ".join(f"{np.mean([each[key] for each in figures]):.3f}" for key in keys)
            + " |"
        )
    for key in ("p_value", "within_site", "adjusted"):
        print(f"First seed: {key} {first.get(key)}")
    low, high = first["intervals"]["auc"]
    print(f"First seed: AUC {first['test']['auc']:.3f} ({low:.3f} to {high:.3f})", flush=True)
    for rival in (*first["parts"], *first["baselines"]):
        difference = first["differences"][rival]["auc"]
        low, high = difference["interval"]
        print(f"  less {rival}: {difference['value']:+.3f} ({low:+.3f} to {high:+.3f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("abide", type=Path)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS, metavar="NAME")
    args = parser.parse_args()
    for name in args.only:
        settings, seeds = EXPERIMENTS[name]
        # The folds stay the same for every seed, unless an experiment sets them.
        settings = {"dataset_dir": args.abide, "files": CC200, "split_seed": 0, **settings}
        runs = [measure("mhatc", "crossval", args.out / f"{name}_{n}", seed=n, **settings) for n in seeds]
        show(name, runs)


if __name__ == "__main__":
    main()
