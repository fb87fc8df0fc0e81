"""What a user of the release did, on synthetic data.

As a script it runs on the release's code and stores the results: `user.py CHECKOUT FOLDER`. The tests call
the same functions on today's code, so all but `store` keep to what the release made public.
"""

import dataclasses
import inspect
import json
import os
import pkgutil
import re
import shutil
import sys
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import torch

BUNDLE_OF = {"small": "minit", "nit": "minit", "plus": "mhatc", "regression": "mhatc"}
COHORTS = {"minit": "volumes", "mhatc": "series"}
# In bfloat16, the default on some CPUs, a harmless change in the order of sums would exceed the tolerance.
TRAINING = {"target": "diagnosis", "epochs": 2, "amp": False, "device": "cpu", "workers": 1}
NARROW = {"num_layers": 1, "num_heads": 2, "hidden_size": 16, "mlp_dim": 16}
RUNS = {
    "small": {"model": "minit_small"},
    "nit": {"model": "nit", "learning_rate": 1e-3, **{f"network_def#{k}": v for k, v in NARROW.items()}},
    "plus": {"model": "mhatc_plus"},
    "regression": {"model": "mhatc", "task": "regression", "target": "severity", "network_def#num_layers": 1},
}
# The manual names these in its text, not in an import.
MENTIONED = ("visualize.saliency:integrated_gradients", "networks.presets:Recipe", "networks.presets:Preset")


def config(checkout, name, job):
    """The config of `job` in the bundle that made the run `name`."""
    return checkout / "bundles" / BUNDLE_OF[name] / "configs" / f"{job}.json"


def plain(settings):
    return {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}


def run(config_file, output_dir, **settings):
    monai.bundle.run(config_file=str(config_file), output_dir=str(output_dir), **plain(settings))
    return output_dir


def training(stored, name):
    return {"dataset_dir": stored / COHORTS[BUNDLE_OF[name]], **TRAINING, **RUNS[name]}


def fine_tuning(stored, name):
    source = stored / "runs" / name
    settings = {key: value for key, value in training(stored, name).items() if key not in RUNS[name]}
    return settings | {"pretrained": source, "splits": source / "splits.tsv", "epochs": 1}


def cross_validation(stored):
    return training(stored, "plus") | {"folds": 2}


def applying(stored, name, job):
    """Evaluation takes the run's test split. The others take scans that the run has never met."""
    others = {"dataset_dir": stored / f"new_{COHORTS[BUNDLE_OF[name]]}"}
    return {"device": "cpu", "workers": 1} | ({} if job == "evaluate" else others)


def loaded_outputs(stored, name):
    network = monai.bundle.load(name, bundle_dir=stored / "runs", device="cpu").eval()
    shape = (2, 1, 32, 32, 32) if BUNDLE_OF[name] == "minit" else (2, 12, 40)
    with torch.no_grad():
        return network(torch.randn(shape, generator=torch.Generator().manual_seed(0)))


def preset_outputs(name, bundle):
    """A preset's tensor shapes, and its outputs under weights that do not depend on its initialisation."""
    from monai_neurotx.networks import create_network

    size, shape = ({"img_size": 32}, (1, 1, 32, 32, 32)) if bundle == "minit" else ({}, (1, 200, 30))
    network, generator = create_network(name, **size).eval(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for _, weight in sorted(network.named_parameters()):
            weight.uniform_(-1, 1, generator=generator).mul_(weight[0].numel() ** -0.5 if weight.ndim else 1)
        outputs = network(torch.randn(shape, generator=generator))
    return {key: list(tensor.shape) for key, tensor in network.state_dict().items()}, outputs


def manual_examples(folder):
    """The results of the calls that the manual and the tutorials show."""
    from monai_neurotx.data.demo import write_synthetic_series, write_synthetic_volumes
    from monai_neurotx.visualize.saliency import volume_saliency

    write_synthetic_volumes(folder / "volumes", count=2, size=16, seed=3)
    write_synthetic_series(folder / "series", count=2, regions=12, seed=3)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16**3, 2), torch.nn.Tanh())
    images = torch.rand(2, 1, 16, 16, 16)
    return {
        "volume": torch.tensor(nib.load(folder / "volumes/images/sub-001_T1w.nii.gz").get_fdata()),
        "series": torch.tensor(np.load(folder / "series/images/sub-001_timeseries.npy")),
        "saliency": volume_saliency(network, images, class_index=1, reference=images.mean(0)),
    }


def parameters(path):
    """The name, kind and need of each parameter of `module:name`."""
    found = inspect.signature(pkgutil.resolve_name(path)).parameters.values()
    return [[each.name, each.kind.name, each.default is each.empty] for each in found]


def _public_names(checkout):
    names = {f"monai_neurotx.{name}" for name in MENTIONED}
    for package in ("data", "engines", "networks", "transforms"):
        module = pkgutil.resolve_name(f"monai_neurotx.{package}")
        names |= {f"{module.__name__}:{name}" for name in module.__all__}
    for page in (*checkout.glob("docs/*.md"), *checkout.glob("tutorials/*.ipynb")):
        for module, imported in re.findall(r"from (monai_neurotx\S*) import ([\w, ]+)", page.read_text()):
            names |= {f"{module}:{name}" for name in imported.split(", ")}
    return sorted(names)


def _write_cohorts(folder):
    from nilearn.datasets import load_mni152_template

    from monai_neurotx.data.demo import write_synthetic_series, write_synthetic_volumes

    write_synthetic_volumes(folder / "volumes", count=30, size=32)
    write_synthetic_volumes(folder / "new_volumes", count=2, size=32, seed=1)
    write_synthetic_series(folder / "raw_series", count=30, regions=12)
    write_synthetic_series(folder / "new_series", count=2, regions=12, seed=1)
    for name in ("volumes", "new_volumes", "raw_series", "new_series"):
        table = pd.read_csv(folder / name / "participants.tsv", sep="\t")
        # Some labels are wrong, since probabilities of 0 and 1 would agree whatever the code did.
        ill = (table.group == "planted") ^ (table.index % 7 == 6)
        table["diagnosis"] = np.where(ill, "patient", "control")
        table.to_csv(folder / name / "participants.tsv", sep="\t", index=False)
    for manifest in folder.glob("raw_series/*.json"):
        manifest.unlink()
    (folder / "raw_volumes").mkdir()
    load_mni152_template(2).to_filename(folder / "raw_volumes" / "sub-raw_T1w.nii.gz")


def store(checkout, folder):
    from monai_neurotx.engines import Checkpoints
    from monai_neurotx.networks.presets import PRESETS, Recipe

    save = Checkpoints._save

    def save_and_copy(self, epoch):
        """The copy is what a kill after the first epoch leaves, and the original goes on unbroken."""
        save(self, epoch)
        own = self.folder.parent
        if epoch == 1 and own.parent == folder / "runs":
            shutil.copytree(own, folder / "unfinished" / own.name)
        if epoch == 1 and own == folder / "crossval" / "folds" / "1":
            shutil.copytree(folder / "crossval", folder / "unfinished" / "crossval")

    Checkpoints._save = save_and_copy
    _write_cohorts(folder)
    run(
        config(checkout, "plus", "preprocess"),
        folder / "series",
        dataset_dir=folder / "raw_series",
        workers=1,
    )
    for name in RUNS:
        own = run(config(checkout, name, "train"), folder / "runs" / name, **training(folder, name))
        for job in ("inference", "saliency"):
            run(own / "configs" / f"{job}.json", folder / job / name, **applying(folder, name, job))
    for name in ("nit", "plus"):
        run(config(checkout, name, "train"), folder / "tuned" / name, **fine_tuning(folder, name))
    run(config(checkout, "plus", "crossval"), folder / "crossval", **cross_validation(folder))
    if os.environ.get("NEUROTX_TEST_SLOW"):
        raw = {"dataset_dir": folder / "raw_volumes", "workers": 1}
        run(config(checkout, "small", "preprocess"), folder / "prepared_volumes", **raw, img_size=32)
        run(folder / "runs/small/configs/inference.json", folder / "inference" / "raw", **raw, device="cpu")

    tensors = {
        "loaded": {name: loaded_outputs(folder, name) for name in RUNS},
        "presets": {
            name: (each.bundle, *preset_outputs(name, each.bundle)) for name, each in PRESETS.items()
        },
        "examples": manual_examples(folder / "examples"),
    }
    torch.save(tensors, folder / "tensors.pt")
    recipe = dataclasses.asdict(Recipe())
    signatures = {name: parameters(name) for name in _public_names(checkout)}
    modules = [module.__file__ for name, module in sys.modules.items() if name.startswith("monai_neurotx")]
    assert all(Path(module).is_relative_to(checkout) for module in modules), modules
    facts = {"modules": modules, "signatures": signatures, "recipe": recipe}
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    store(*map(Path, sys.argv[1:]))
