"""Adapting without labels to each of ABIDE's sites, left out in turn. The figures are in docs/results.md.

    python benchmarks/sites.py OUT ABIDE

The sites are taken as they are, and with a simulated site effect. Finished work in OUT is kept, and its
cross-validation is that of accuracy.py.
"""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accuracy import CC200
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import monai_neurotx as ntx
from monai_neurotx.api.outputs import TrainedRun
from monai_neurotx.transforms import LoadTimeSeries, StandardizeRegions

MIXING = 0.7  # the size of what each region receives from the others, beside its own signal


def once(job: Any, bundle: str, out: Path, **settings: Any) -> Any:
    """Run a job quietly, unless it has finished in `out`."""
    if not (out / "metrics.json").is_file():
        with contextlib.redirect_stdout(sys.stderr):
            return job(bundle, output_dir=out, **settings)
    return TrainedRun(out)


def write_site(folder: Path, scans: pd.DataFrame, mixing: float, seed: int) -> None:
    """A site's series without labels. Its regions are mixed in one way for all of them."""
    folder.mkdir(parents=True, exist_ok=True)
    for scan in scans.itertuples():
        series = StandardizeRegions()(LoadTimeSeries()(scan.image)).numpy()
        leak = np.random.default_rng(seed).normal(size=(len(series),) * 2) * mixing / len(series) ** 0.5
        np.save(folder / f"{scan.participant_id}.npy", (series + leak @ series).T.astype(np.float32))


def left_out_sites(out: Path, abide: Path) -> None:
    settings = {"dataset_dir": abide, "model": "mhatc_plus", "hold_out": "SITE_ID", "split_seed": 0}
    once(ntx.crossval, "mhatc", out / "sites_0", files=CC200, **settings)
    pooled = ntx.open_run(out / "sites_0")
    truth = pooled.predictions.set_index("participant_id")
    print(
        f"Left-out sites with a shift: {sum(f.metrics['shift']['detected'] for f in pooled.folds.values())}"
    )
    for effect, mixing in (("none", 0.0), ("simulated", MIXING)):
        found: dict[str, list[pd.DataFrame]] = {"as trained": [], "adapted": []}
        for seed, (name, run) in enumerate(pooled.folds.items(), 100):
            write_site(site := out / effect / name, run.predictions, mixing, seed)
            with contextlib.redirect_stdout(sys.stderr):
                found["as trained"].append(run.predict(site) if mixing else run.predictions)
            adapted = once(
                ntx.adapt, "mhatc", out / f"{effect}_adapted" / name, bundle_root=run, dataset_dir=site
            )
            found["adapted"].append(adapted.predictions)
        for how, frames in found.items():
            scores = pd.concat(frames).set_index("participant_id").prob_1[truth.index]
            autism = truth.label == "1"
            within = sum(
                len(ids) * roc_auc_score(autism[ids], scores[ids])
                for ids in truth.groupby("fold").groups.values()
            )
            print(
                f"Site effect {effect}, {how}: AUC {roc_auc_score(autism, scores):.3f}, within sites "
                f"{within / len(truth):.3f}, "
                f"balanced accuracy {balanced_accuracy_score(autism, scores > 0.5):.3f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("abide", type=Path)
    args = parser.parse_args()
    left_out_sites(args.out, args.abide)


if __name__ == "__main__":
    main()
