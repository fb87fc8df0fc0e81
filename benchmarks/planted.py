"""A narrow version of each of the paper's twelve networks learns a planted difference. Synthetic data.

python benchmarks/planted.py OUT [--only NAME ...]
"""

import argparse
import contextlib
import json
from pathlib import Path

from monai.bundle import run

from monai_neurotx.data.demo import write_synthetic_volumes
from monai_neurotx.data.tables import read_table, write_table
from monai_neurotx.networks import list_networks
from monai_neurotx.utils.settings import bundle_folder

PAPER = [name for name in list_networks("minit") if name != "minit_small"]
# Layer norm hides a patch's brightness unless intensities are centred. The cohort is already RAS.
Z_SCORE = {
    "preprocessing#transforms#1": {"_target_": "NormalizeIntensityd", "keys": "image", "nonzero": True}
}


def narrow(name: str) -> dict[str, object]:
    if "cnn" in name:
        return {}
    heads = 3 if name in ("nit_dp", "minit_dp") else 2
    sizes = {"num_layers": 1, "num_heads": heads, "hidden_size": 32, "mlp_dim": 32}
    return sizes | {"dropout_rate": 0.0, "embedding_dropout_rate": 0.0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=PAPER, default=PAPER)
    parser.add_argument("--epochs", type=int, default=12)
    args = parser.parse_args()
    cohort = args.out / "cohort"
    write_synthetic_volumes(cohort, count=500, size=32)
    splits = ["train"] * 340 + ["val"] * 60 + ["test"] * 100
    rows = read_table(cohort / "participants.tsv").rows
    write_table(
        args.out / "splits.tsv", [row | {"split": split} for row, split in zip(rows, splits, strict=True)]
    )
    print("| preset | test AUC, 100 synthetic scans |\n|---|---|")
    for name in args.only:
        with (args.out / f"{name}.log").open("w") as log, contextlib.redirect_stdout(log):
            run(
                config_file=str(bundle_folder("minit") / "configs" / "train.json"),
                dataset_dir=str(cohort),
                splits=str(args.out / "splits.tsv"),
                output_dir=str(args.out / name),
                target="group",
                model=name,
                epochs=args.epochs,
                batch_size=8,
                learning_rate=3e-4 if "cnn" in name else 2e-3,
                augment=False,
                resume=True,
                **Z_SCORE,
                **{f"network_def#{key}": value for key, value in narrow(name).items()},
            )
        print(
            f"| `{name}` | {json.loads((args.out / name / 'metrics.json').read_text())['test']['auc']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
