"""Build the weights of `minit_pretrained` with the `pretrain` job.

    python benchmarks/build_minit.py OUT PREPARED [--cache_dir DIR] [--ship]

PREPARED holds the folders ixi, ixi_guys, ds000228 and ds002748, each from `neurotx preprocess minit`.
The first stage, OUT/without_ixi, leaves out ixi and ds000228, so that pretrained.py has unseen people.
The second, OUT/all, goes on from there with all four. Run it again to resume after an interruption.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from common import command, timed

from monai_neurotx.networks.nets.minit_pretrained import SHIPPED_WEIGHTS

STAGES = {
    "without_ixi": (("ixi_guys", "ds002748"), {"epochs": 10}),
    "all": (("ixi", "ixi_guys", "ds000228", "ds002748"), {"epochs": 9, "learning_rate": 0.007, "seed": 1}),
}


def write_table(path: Path, prepared: Path, cohorts: tuple[str, ...]) -> None:
    """One table of several cohorts' scans, with no label."""
    tables = []
    for cohort in cohorts:
        table = pd.read_csv(prepared / cohort / "participants.tsv", sep="\t")
        tables.append(
            table[["participant_id"]].assign(image=f"{prepared.absolute() / cohort}/" + table.image)
        )
    pd.concat(tables).to_csv(path, sep="\t", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("--cache_dir", type=Path)
    parser.add_argument("--ship", action="store_true", help="write the weights into the package")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    shared = {"dataset_dir": args.prepared, "resume": True, "cache_dir": args.cache_dir or args.out / "cache"}
    start = {}
    for stage, (cohorts, settings) in STAGES.items():
        table = args.out / f"{stage}.tsv"
        write_table(table, args.prepared, cohorts)
        options = shared | settings | start | {"participants": table, "output_dir": args.out / stage}
        print(stage, timed(command("minit", "pretrain", **options), args.out / f"{stage}.log"), flush=True)
        weights = (args.out / stage / "models" / "model.pt").absolute()
        start = {"network_def#weights": weights}
    if args.ship:
        state = torch.load(weights, weights_only=True)
        torch.save({name: tensor.half() for name, tensor in state.items()}, SHIPPED_WEIGHTS)


if __name__ == "__main__":
    main()
