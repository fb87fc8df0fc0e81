"""What a user of the third release stored, on synthetic data. It runs on that release's code."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_inputs

QUICK = {"device": "cpu", "workers": 1}
NUMBER = {"target": "severity", "task": "regression"}
TINY = {"backbone": "none", "network_def#num_layers": 1, "network_def#hidden_size": 12}
TINY |= {"network_def#mlp_dim": 8, "network_def#copies": 1}
INPUTS = {"inputs": "t1=t1; rest=rest"}
RIDGES = {"model": "t1=intensity_ridge", "folds": 2}
# name: (job, bundle, settings, whether it has features)
STUDIES = {
    "harmonised": (
        "crossval",
        "mhatc",
        {"target": "group", "model": "connectome_ridge", "harmonise": "site", "folds": 2, "permutations": 2},
        True,
    ),
    "tuned": ("train", "mhatc", NUMBER | {"tune": "weight_decay=0.1,0.2", "epochs": 1, "amp": False}, False),
    "robust": ("train", "minit", NUMBER | TINY | {"model": "minit_robust"}, False),
    "inputs": ("crossval", "multimodal", NUMBER | RIDGES, True),
    "harmonised_inputs": ("crossval", "multimodal", {"target": "group", "harmonise": "site"} | RIDGES, True),
}


def write_cohorts(folder):
    for name, count, seed in (("home", 40, 0), ("site", 12, 1)):
        write_synthetic_inputs(folder / name, count, size=16, regions=10, seed=seed)
        for path in (folder / name).rglob("participants.tsv"):
            table = pd.read_table(path).assign(participant_id=[f"{name}{n}" for n in range(count)])
            table.to_csv(path, sep="\t", index=False)
        noise = np.random.default_rng(seed).normal(size=(2, count))
        features = {"participant_id": table.participant_id, "a": table.severity + noise[0] / 3, "b": noise[1]}
        pd.DataFrame(features).to_csv(folder / f"{name}.csv", index=False)


def scans(folder, study, cohort):
    _, bundle, _, features = STUDIES[study]
    found = {"dataset_dir": folder / cohort / {"mhatc": "rest", "minit": "t1", "multimodal": ""}[bundle]}
    found |= INPUTS if bundle == "multimodal" else {}
    return QUICK | found | ({"features": folder / f"{cohort}.csv"} if features else {})


def train(folder, study, output_dir, bundles=None, **more):
    job, bundle, settings, _ = STUDIES[study]
    settings = scans(folder, study, "home") | settings | more
    return getattr(ntx, job)(bundles / bundle if bundles else bundle, **settings, output_dir=output_dir)


def store(checkout, folder):
    assert Path(ntx.__file__).is_relative_to(checkout)
    write_cohorts(folder)
    for study, (job, bundle, _, _) in STUDIES.items():
        place, site = folder / study, scans(folder, study, "site")
        runs = {"run": train(folder, study, place / "run")}
        runs |= {"fold": runs["run"].folds[0]} if job == "crossval" else {}
        runs["adapted"] = ntx.adapt(bundle, bundle_root=runs["run"], **site, output_dir=place / "adapted")
        runs["export"] = ntx.export(bundle, bundle_root=runs["adapted"], output_dir=place / "export")
        for name, run in runs.items():
            ntx.inference(bundle, bundle_root=run, **site, output_dir=place / f"{name}_inference")
        ntx.evaluate(bundle, bundle_root=runs["run"], **site, output_dir=place / "evaluation")
    ntx.saliency("mhatc", bundle_root=folder / "harmonised/run", output_dir=folder / "maps", **QUICK)


if __name__ == "__main__":
    store(*map(Path, sys.argv[1:]))
