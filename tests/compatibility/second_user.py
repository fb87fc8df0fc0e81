"""What a user of the second release stored, on synthetic data. It runs on that release's code."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series, write_synthetic_volumes

TRAINING = {"epochs": 1, "amp": False, "device": "cpu", "workers": 1}
CLASSES, NUMBER = {"target": "diagnosis"}, {"target": "severity", "task": "regression"}
DINO = {"model": "minit_dino", "backbone": "none", "network_def#num_layers": 1}
DINO |= {"network_def#hidden_size": 12, "network_def#mlp_dim": 8}
# name: (bundle, settings, whether it has features)
STUDIES = {
    "plus": ("mhatc", CLASSES | {"covariates": "site"}, False),
    "plus_features": ("mhatc", CLASSES, True),
    "number_features": ("mhatc", NUMBER, True),
    "dino": ("minit", NUMBER | DINO, False),
}


def write_cohorts(folder):
    for name, count, seed in (("home", 24, 0), ("site", 10, 1), ("new", 4, 2)):
        write_synthetic_series(folder / f"mhatc_{name}", count=count, regions=10, seed=seed)
        write_synthetic_volumes(folder / f"minit_{name}", count=count, size=16, seed=seed)
        for path in folder.glob(f"*_{name}/participants.tsv"):
            table = pd.read_table(path).assign(participant_id=[f"{name}{n}" for n in range(count)])
            table["diagnosis"] = np.where((table.group == "planted") ^ (table.index % 5 == 4), "ill", "well")
            table.to_csv(path, sep="\t", index=False)
        noise = np.random.default_rng(seed).normal(size=(2, count))
        features = {"participant_id": table.participant_id, "a": table.severity + noise[0] / 3, "b": noise[1]}
        pd.DataFrame(features).to_csv(folder / f"{name}.csv", index=False)


def scans(folder, study, cohort):
    bundle, _, features = STUDIES[study]
    return {"dataset_dir": folder / f"{bundle}_{cohort}"} | (
        {"features": folder / f"{cohort}.csv"} if features else {}
    )


def store(checkout, folder):
    assert Path(ntx.__file__).is_relative_to(checkout)
    write_cohorts(folder)
    for study, (bundle, settings, features) in STUDIES.items():
        own = folder / study
        folds = ntx.crossval(
            bundle,
            **scans(folder, study, "home"),
            **settings,
            **TRAINING,
            folds=2,
            output_dir=own / "crossval",
        )
        runs = {"crossval": folds, "fold0": folds.folds["0"], "fold1": folds.folds["1"]}
        sources = {"export": folds, "fold_export": runs["fold0"]}
        if not features:
            for name, source in (("adapted", folds), ("fold_adapted", runs["fold0"])):
                runs[name] = ntx.adapt(
                    bundle, bundle_root=source, **scans(folder, study, "site"), output_dir=own / name
                )
            sources["adapted_export"] = runs["adapted"]
        runs |= {
            name: ntx.export(bundle, bundle_root=run, output_dir=own / name) for name, run in sources.items()
        }
        for name, run in runs.items():
            ntx.inference(
                bundle, bundle_root=run, **scans(folder, study, "new"), output_dir=own / f"{name}_inference"
            )
        scored = "adapted_export" if study == "plus" else "fold0" if features else "crossval"
        ntx.evaluate(
            bundle, bundle_root=runs[scored], **scans(folder, study, "new"), output_dir=own / "evaluation"
        )
    seen = {"dataset_dir": folder / "mhatc_home", "allow_seen": True, "output_dir": folder / "seen"}
    ntx.evaluate("mhatc", bundle_root=folder / "plus/crossval/folds/0", **seen)


if __name__ == "__main__":
    store(*map(Path, sys.argv[1:]))
