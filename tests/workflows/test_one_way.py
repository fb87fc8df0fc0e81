"""One input and several, each crossed with every way of fitting a model and every job that applies one."""

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_inputs

NETWORK = {"epochs": 1, "amp": False}
WAYS = {
    "folds": {},
    "tune": NETWORK | {"tune": "weight_decay=0.1,0.2"},
    "pretrained": NETWORK,
    "harmonise": {"harmonise": "site"},
    "fit_on": {"fit_on": "scanned == early"},
    "permutations": {"permutations": 2},
}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    """Synthetic cohorts of strangers. At `elsewhere`, the site is a new one."""
    folder = tmp_path_factory.mktemp("cohorts")
    for seed, (name, count) in enumerate({"home": 48, "elsewhere": 12, "source": 24}.items()):
        write_synthetic_inputs(folder / name, count, size=16, regions=10, seed=seed)
        for path in (folder / name).rglob("participants.tsv"):
            table = pd.read_table(path)
            table["participant_id"] = [f"{name}{number:03d}" for number in range(count)]
            table["scanned"] = np.where(table.index < 40, "early", "late")
            table.assign(site="C" if name == "elsewhere" else table.site).to_csv(path, sep="\t", index=False)
    return folder


def scans(cohorts, name, bundle):
    if bundle == "mhatc":
        return {"dataset_dir": cohorts / name / "rest"}
    return {"dataset_dir": cohorts / name, "inputs": "t1=t1; rest=rest"}


def learning(bundle, has_epochs):
    model = "mhatc_plus" if has_epochs else "connectome_ridge"
    return {"target": "group", "model": model if bundle == "mhatc" else f"t1=intensity_ridge; rest={model}"}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("bundle", ["mhatc", "multimodal"])
def test_every_way_of_fitting_is_adapted_exported_and_explained(cohorts, bundle, way, tmp_path):
    settings = learning(bundle, "epochs" in WAYS[way]) | WAYS[way]
    if way == "pretrained":
        source = scans(cohorts, "source", bundle)
        settings["pretrained"] = ntx.train(bundle, **source, **settings, output_dir=tmp_path / "source")
    home, new = scans(cohorts, "home", bundle), scans(cohorts, "elsewhere", bundle)
    pooled = ntx.crossval(bundle, **home, **settings, folds=2, output_dir=tmp_path / "pooled")
    assert len(pooled.predictions) == 48 and pooled.metrics["test"]["auc"] > 0.6

    fold = pooled.folds[0]
    series = fold.inputs.get("rest", fold)
    roles = pd.read_table(series.path / "cohort.tsv").set_index("participant_id").split
    took_effect = {
        "folds": lambda: sorted(set(pooled.predictions.fold)) == [0, 1],
        "tune": lambda: series.metrics["tuning"]["trials"] == 2,
        "pretrained": lambda: "pretraining" in roles.filter(like="source").tolist(),
        "harmonise": lambda: pooled.metrics["harmonisation"]["column"] == "site",
        "fit_on": lambda: set(roles[[f"home0{number}" for number in range(40, 48)]]) == {"test", "unused"},
        "permutations": lambda: np.mean(pooled.metrics["permutations"]) < pooled.metrics["test"]["auc"],
    }
    assert took_effect[way]()

    adapted = ntx.adapt(bundle, bundle_root=pooled, **new, output_dir=tmp_path / "adapted")
    exported = ntx.export(bundle, bundle_root=adapted, output_dir=tmp_path / "exported")
    shared = ntx.inference(bundle, bundle_root=exported, **new, output_dir=tmp_path / "predicted")
    np.testing.assert_allclose(shared.predictions.prob_planted, adapted.predictions.prob_planted, atol=1e-4)

    chosen = {"select": "participant_id in home000,home001"}
    maps = ntx.saliency(bundle, bundle_root=pooled, **chosen, output_dir=tmp_path / "maps").path
    explained = pd.read_table(next(maps.rglob("saliency.tsv"))).set_index("participant_id").fold
    assert (
        explained.to_dict() == pooled.predictions.set_index("participant_id").fold[explained.index].to_dict()
    )


def test_several_inputs_take_edits_and_run_in_onnx(cohorts, tmp_path):
    pytest.importorskip("onnxruntime")
    home, new = scans(cohorts, "home", "multimodal"), scans(cohorts, "elsewhere", "multimodal")
    edits = {"train#trainer#max_epochs": 2, "amp": False}
    run = ntx.train(
        "multimodal", **home, **learning("multimodal", True), **edits, output_dir=tmp_path / "run"
    )
    assert len(run.inputs["rest"].metrics["history"]) == 2
    folder = new.pop("dataset_dir")
    exact, exported = (run.predict(folder, runtime=runtime).prob_planted for runtime in ("torch", "onnx"))
    np.testing.assert_allclose(exported, exact, atol=1e-4)
    with pytest.raises(ntx.InputError, match="no effect"):
        ntx.train("multimodal", **home, **learning("multimodal", False), **{"train#trainer#max_epochs": 2})
