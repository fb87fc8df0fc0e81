"""The time and memory of whole commands, as a user runs them. The figures are in docs/speed.md.

    python benchmarks/job_speed.py OUT [--series 2000] [--prepared IXI] [--head HEAD]

IXI is a prepared dataset whose table has sex, and HEAD is a raw T1w head. The series are synthetic. Each
command starts from an empty cache. OUT must be new. Use an otherwise idle machine.
"""

import argparse
import sys
from pathlib import Path

from common import command, timed

NEUROTX = [sys.executable, "-m", "monai_neurotx"]
REGIONS = 32


def write_series(folder: Path, count: int, seed: int) -> None:
    """In a process of its own, or the libraries' memory would count towards each command's peak."""
    code = (
        "import sys, pathlib; from monai_neurotx.data.demo import write_synthetic_series as write; "
        f"write(pathlib.Path(sys.argv[1]), {count}, {REGIONS}, seed={seed})"
    )
    timed([sys.executable, "-c", code, folder], folder.with_suffix(".log"))


def cost(words: list[object], folder: Path) -> str:
    """The cells of a row, for a command that writes into `folder`."""
    places = ["--output_dir", folder, "--cache_dir", f"{folder}_cache"]
    found = timed([*words, *places], folder.with_suffix(".log"))
    return f"{60 * found['wall_minutes']:.1f} | {60 * found['cpu_minutes']:.1f} | {found['peak_gib']:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--series", type=int, default=2000, help="0 leaves them out")
    parser.add_argument("--prepared", type=Path)
    parser.add_argument("--head", type=Path)
    args = parser.parse_args()
    out = args.out
    out.mkdir(parents=True)
    jobs = {}
    if args.series:
        write_series(out / "known", 100, seed=0)
        write_series(out / "new", args.series, seed=1)
        training = ["train", "mhatc", "--dataset_dir", out / "known", "--target", "group"]
        cost([*NEUROTX, *training, "--model", "connectome_ridge"], out / "run")
        inference = ["inference", "mhatc", "--bundle_root", out / "run", "--dataset_dir", out / "new"]
        jobs[f"Inference on {args.series:,} series of {REGIONS} regions"] = [*NEUROTX, *inference]
    if args.prepared:
        jobs["Training on prepared scans"] = command(
            "minit", "train", dataset_dir=args.prepared, target="sex"
        )
    if args.head:
        inference = ["inference", "minit", "--bundle_root", "brain_age", "--dataset_dir", args.head]
        jobs["A raw head's brain age"] = [*NEUROTX, *inference]
    print("| command | wall seconds | CPU seconds | peak GiB |\n|---|---|---|---|")
    for number, (name, words) in enumerate(jobs.items()):
        print(f"| {name} | {cost(words, out / f'job_{number}')} |", flush=True)


if __name__ == "__main__":
    main()
