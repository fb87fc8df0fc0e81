"""What MONAI's own functions get from a run: its whole model, or a refusal that names what is lacking."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import ConfigWorkflow, ckpt_export, load

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_inputs
from monai_neurotx.transforms import StandardizeRegions
from monai_neurotx.utils.configs import SHIPPED

RIDGE = {"target": "severity", "task": "regression", "model": "connectome_ridge"}
INPUTS = {"inputs": "t1=t1; rest=rest"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_synthetic_inputs(folder / "data", 40, size=16, regions=10)
    table = pd.read_table(folder / "data/participants.tsv")
    noisy = table.severity + np.random.default_rng(0).normal(0, 0.1, 40)
    table[["participant_id"]].assign(volume=noisy).to_csv(folder / "features.csv", index=False)
    series = {"dataset_dir": folder / "data/rest", **RIDGE}
    ntx.train("mhatc", **series, output_dir=folder / "plain")
    ntx.crossval("mhatc", **series, folds=2, output_dir=folder / "folds_")
    ntx.train("mhatc", **series, features=folder / "features.csv", output_dir=folder / "features")
    ntx.train("mhatc", **series, harmonise="site", output_dir=folder / "harmonised")
    both = RIDGE | INPUTS | {"model": "t1=intensity_ridge", "dataset_dir": folder / "data"}
    ntx.train("multimodal", **both, output_dir=folder / "inputs")
    return folder


def given(lab, name):
    found = {"dataset_dir": str(lab / "data" if name == "inputs" else lab / "data/rest")}
    return found | ({"features": str(lab / "features.csv")} if name == "features" else {})


def predicted(lab, name):
    settings = given(lab, name)
    return ntx.open_run(lab / name).predict(settings.pop("dataset_dir"), **settings).prediction


def in_units(outputs, run):
    target = json.loads((run / "configs/metadata.json").read_text())["neurotx"]["target"]
    return torch.cat(outputs).detach().numpy().ravel() * target["spread"] + target["mean"]


def series(lab):
    paths = sorted((lab / "data/rest/images").iterdir())
    return [StandardizeRegions()(torch.tensor(np.load(path).T))[None] for path in paths]


def workflow_of(config, **settings):
    workflow = ConfigWorkflow(str(config), workflow_type="infer", **settings)
    workflow.initialize()
    return workflow


@pytest.mark.parametrize("route", ["own config", "shipped config", "load", "ckpt_export"])
@pytest.mark.parametrize("name", ["plain", "folds_"])
def test_a_run_or_a_cross_validation_gives_its_trained_network(lab, name, route, tmp_path):
    run = lab / name
    if route == "own config":
        network = workflow_of(run / "configs/inference.json").network_def
    elif route == "shipped config":
        network = workflow_of(SHIPPED / "mhatc/configs/inference.json", bundle_root=str(run)).network_def
    elif route == "load":
        network = load(name, bundle_dir=lab, device="cpu").eval()
    else:
        export(run, tmp_path / "model.ts", use_trace=True, input_shape=list(series(lab)[0].shape))
        network = torch.jit.load(tmp_path / "model.ts")
    found = in_units([network(series(lab)[0])], run)
    np.testing.assert_allclose(found, predicted(lab, name)[:1], atol=1e-4)


def export(run, path, **options):
    files = {"ckpt_file": "models/model.pt", "config_file": "configs/inference.json"}
    files["meta_file"] = "configs/metadata.json"
    ckpt_export("network_def", str(path), **{key: str(run / name) for key, name in files.items()}, **options)


@pytest.mark.parametrize("name", ["plain", "features", "harmonised", "inputs"])
def test_the_evaluator_runs_the_whole_model(lab, name):
    workflow, outputs = workflow_of(lab / name / "configs/inference.json", **given(lab, name)), []
    assert workflow.check_properties() == []
    evaluator = workflow.evaluator
    evaluator.network.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    evaluator.run()
    np.testing.assert_allclose(in_units(outputs, lab / name), predicted(lab, name), atol=1e-4)


@pytest.mark.parametrize(("name", "lacks"), [("features", "features"), ("harmonised", "the site")])
def test_a_network_that_is_only_a_part_of_the_model_is_refused(lab, name, lacks, tmp_path):
    with pytest.raises(ValueError, match=lacks):
        load(name, bundle_dir=lab, device="cpu")
    with pytest.raises(ValueError, match=lacks):
        export(lab / name, tmp_path / "model.ts")
    with pytest.raises(ValueError, match=lacks):
        workflow_of(lab / name / "configs/inference.json").network_def(series(lab)[0])


def test_such_a_runs_config_still_trains_it_again(lab, tmp_path):
    workflow = ConfigWorkflow(str(lab / "features/configs/train.json"), output_dir=str(tmp_path))
    workflow.initialize()
    workflow.run()
    again, first = (ntx.open_run(folder).predictions.prediction for folder in (tmp_path, lab / "features"))
    np.testing.assert_allclose(again, first, atol=1e-6)


def test_the_multimodal_training_has_monais_properties():
    workflow = ConfigWorkflow(str(SHIPPED / "multimodal/configs/train.json"))
    workflow.initialize()
    assert workflow.check_properties() == []
