"""The time of `connectome_ridge`'s permutations on ABIDE, in ten folds. The figures are in docs/speed.md.

    python benchmarks/permutations.py OUT --abide abide [--count 1000] [--refits 1]

The first `--refits` permutations are then repeated as full refits, and both AUCs are printed.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import monai_neurotx as ntx
from monai_neurotx.workflows.steps import permutations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--abide", type=Path, required=True)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--refits", type=int, default=1)
    args = parser.parse_args()
    settings = {"dataset_dir": args.abide, "files": "*cc200*", "model": "connectome_ridge", "folds": 10}
    run = permutations.Permutations.run

    def timed(name: str, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        result = work(*arguments, **keywords)
        times.append(f"{name}: {time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU")
        return result

    def job(name: str) -> dict:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            patch.object(permutations.Permutations, "run", lambda own: timed(f"{name} alone", run, own)),
        ):
            given = settings | {"permutations": args.count, "output_dir": args.out}
            return timed(f"The job with {name}", ntx.crossval, "mhatc", **given).metrics

    times: list[str] = []
    quick = job(f"{args.count} permutations")
    print(f"AUC {quick['test']['auc']:.3f}, p = {quick['refit_p_value']:.3g}", *times, sep="\n", flush=True)
    if args.refits:
        times.clear()
        for number in range(args.refits):
            (args.out / permutations.FOLDER / f"{number}.json").unlink()
        with patch.object(permutations.Permutations, "_refits", None):
            full = job(f"{args.refits} full refits")
        print(*times, *(own["permutations"][: args.refits] for own in (quick, full)), sep="\n")


if __name__ == "__main__":
    main()
