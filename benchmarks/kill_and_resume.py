"""Kills training with SIGKILL at random moments, resumes each time, and compares with an unbroken run.

python benchmarks/kill_and_resume.py OUT [--kills 20]
"""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path

import torch
from common import command

from monai_neurotx.data.demo import write_synthetic_volumes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    args = parser.parse_args()
    write_synthetic_volumes(args.out / "cohort", count=24, size=32)
    # A paper preset, so that dropout, every augmentation, mixing and SAM all draw random numbers.
    settings = {"dataset_dir": args.out / "cohort", "target": "group", "model": "minit", "optimizer": "sam"}
    settings |= {"network_def#num_layers": 1, "network_def#hidden_size": 32, "network_def#num_heads": 1}
    settings |= {"epochs": 4 * args.kills, "batch_size": 4, "resume": True}

    def start(name: str) -> subprocess.Popen:
        arguments = command("minit", "train", output_dir=args.out / name, **settings)
        return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

    with start("unbroken") as process:
        moments = [time.perf_counter() for line in process.stdout or () if line.startswith("Epoch")]
    epoch = (moments[-1] - moments[0]) / (len(moments) - 1)
    chance = random.Random(0)
    for kill in range(1, args.kills + 1):
        with start("broken") as process:
            # Most of a short run is Python starting, so count from a line that shows work under way.
            cue = "Training" if kill % 4 == 1 else "Epoch"
            line = next(line for line in process.stdout or () if line.startswith(cue))
            time.sleep(chance.uniform(0, 3 * epoch))
            process.kill()
        print(f"Kill {kill}, exit status {process.returncode}, soon after: {line[:14]}", flush=True)
    start("broken").communicate()
    for name in ("last.pt", "model.pt"):
        found, wanted = (
            torch.load(args.out / run / "models" / name, weights_only=True) for run in ("broken", "unbroken")
        )
        found, wanted = found.get("network", found), wanted.get("network", wanted)
        if not all(torch.equal(found[key], wanted[key]) for key in wanted):
            sys.exit(f"{name} differs from the unbroken run's")
        print(f"{name} equals the unbroken run's, bit for bit")


if __name__ == "__main__":
    main()
