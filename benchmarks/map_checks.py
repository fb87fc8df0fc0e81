"""What does the age map of IXI mean? It is compared between folds, and with one fold's of shuffled ages.

    python benchmarks/map_checks.py OUT --ixi IXI [--model minit_dino] [--folds 3] [--scans 12] [--steps 1]

`neurotx saliency --shuffled_run` makes the same checks with 16 gradients for every scan, which takes
far longer. Finished cross-validations in OUT are kept.
"""

import argparse
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

import monai_neurotx as ntx
from monai_neurotx.api.outputs import TrainedRun
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import evenly
from monai_neurotx.explain.groups import agreements
from monai_neurotx.explain.patterns import PREFIX, pattern_of
from monai_neurotx.modalities.volumes.saliency import load_reference
from monai_neurotx.runs.run import SALIENCY, Run
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.visualize.saliency import signed_saliency


def sums_of(fold: TrainedRun, scans: int, steps: int) -> Arrays:
    """Of the maps of some test scans, spread over the ages, and of the pattern of all."""
    run = Run.open(fold.path)
    load, reference = run.loader(), load_reference(run)
    paths = evenly([Path(path) for path in fold.predictions.sort_values("label").image], scans)
    images = (load(Scan("", path, image=path))[None] for path in paths)
    maps = np.array([signed_saliency(fold.network, x, None, reference, steps)[0].numpy() for x in images])
    pattern = {name: values for name, values in run.arrays(SALIENCY).items() if name.startswith(PREFIX)}
    return {"unsigned": np.abs(maps).sum(0), "signed": maps.sum(0), **pattern}


def maps_of(sums: Arrays) -> Arrays:
    return {"unsigned": sums["unsigned"], "signed": sums["signed"], "pattern": pattern_of(sums)[0]}


def in_brain(maps: Arrays) -> Arrays:
    return {name: volume[load_template(len(volume))[1]] for name, volume in maps.items()}


def compare(true: Arrays, shuffled: Arrays) -> None:
    for kind, found in agreements({"true": in_brain(true), "shuffled": in_brain(shuffled)}).items():
        print(f"{kind}: true and shuffled ages agree at {found['mean']:.2f}")
        for name, volume in (("true", true[kind]), ("shuffled", shuffled[kind])):
            voxel = np.unravel_index(np.abs(volume).argmax(), volume.shape)
            place = apply_affine(template_grid(len(volume)), voxel).round().tolist()
            print(f"  with {name} ages, the peak is {volume[voxel]:.2g} at {place}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--ixi", type=Path, required=True, help="as `neurotx preprocess minit` writes it")
    parser.add_argument("--model", default="minit_dino")
    for name, default in (("folds", 3), ("scans", 12), ("steps", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    settings = {"dataset_dir": given.ixi, "target": "age", "task": "regression", "model": given.model}
    folds = ntx.crossval("minit", **settings, folds=given.folds, output_dir=given.out / "true").folds
    each = {name: sums_of(fold, given.scans, given.steps) for name, fold in folds.items()}
    for kind, found in agreements({name: in_brain(maps_of(sums)) for name, sums in each.items()}).items():
        print(f"{kind}: two folds agree at {found['mean']:.2f}")
    true = maps_of({name: sum(sums[name] for sums in each.values()) for name in each["0"]})
    own = {"folds": given.folds, "fold": "0", "resume": True, "output_dir": given.out / "shuffled"}
    control = ntx.train("minit", **settings, **own, shuffle_labels=True)
    compare(true, maps_of(sums_of(control, given.scans, given.steps)))


if __name__ == "__main__":
    main()
