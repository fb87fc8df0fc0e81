"""Rebuild the ready-made model `brain_age` in the package: `minit_robust`, fitted on every head of IXI.

    python benchmarks/build_brain_age.py IXI

IXI holds raw or prepared heads and a participants.tsv with age. The model's card and licence are kept, so
bring the card up to date with robustness.py afterwards.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import monai_neurotx as ntx
from monai_neurotx.api.request import open_config
from monai_neurotx.engines.weights import load_weights, save_weights
from monai_neurotx.runs.ready_made import FOLDER, LEFT_OUT, WEIGHTS
from monai_neurotx.runs.vetting import READ
from monai_neurotx.utils.files import copy_file


def pack(exported: Path, folder: Path) -> None:
    for name in (*READ, "cohort.tsv", "metrics.json"):
        copy_file(exported / name, folder / name)
    weights = load_weights(exported / WEIGHTS)
    save_weights({name: w for name, w in weights.items() if not name.startswith(LEFT_OUT)}, folder / WEIGHTS)
    for path in exported.glob("models/*.npz"):
        arrays = dict(np.load(path))
        if (
            path.name == "reference.npz"
        ):  # the mean brain behind saliency, which compresses once it is rounded
            arrays["mean"] = np.round(arrays["mean"] * 256) / 256
        np.savez_compressed(folder / "models" / path.name, **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ixi", type=Path)
    settings = {"target": "age", "task": "regression", "model": "minit_robust"}
    settings["dataset_dir"] = parser.parse_args().ixi
    with tempfile.TemporaryDirectory() as scratch:
        config = open_config("minit", "train", settings | {"output_dir": Path(scratch, "run")}, tested=False)
        exported = ntx.export("minit", bundle_root=config.run(), output_dir=Path(scratch, "exported"))
        pack(exported.path, folder := FOLDER / "brain_age")
    print(f"{folder} takes {sum(p.stat().st_size for p in folder.rglob('*') if p.is_file()) / 1e6:.2f} MB.")


if __name__ == "__main__":
    main()
