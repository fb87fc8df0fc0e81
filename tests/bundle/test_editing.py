"""The bundles as a MONAI user edits them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import ConfigWorkflow, load
from monai.networks.nets import DenseNet
from monai.transforms import ToTensord

from monai_neurotx.utils.errors import InputError

BUNDLES = Path(__file__).parents[2] / "bundles"
PAIR = "$monai.handlers.from_engine(['pred', 'label'])"
DENSENET = {
    "_target_": "DenseNet",
    "spatial_dims": 3,
    "in_channels": 1,
    "out_channels": 2,
    "init_features": 2,
    "growth_rate": 2,
    "block_config": [1, 1],
}


def read(path):
    return json.loads(path.read_text())


def weights(run):
    return torch.load(run / "models" / "model.pt", weights_only=True)


def edit(path, **changes):
    config = read(path)
    for name, value in changes.items():
        holder = config
        *above, last = name.split("__")
        for key in above:
            holder = holder[key]
        holder[last] = value
    path.write_text(json.dumps(config))


@pytest.fixture
def train(run_bundle, series_cohort, tmp_path):
    def train(name, overrides, bundle="mhatc", config="train", **settings):
        given = {"dataset_dir": series_cohort, "target": "group", "epochs": 2, "output_dir": tmp_path / name}
        return run_bundle(bundle, config, **given | settings, **overrides)

    return train


def test_ignites_and_monais_metrics_agree_with_ours(train):
    accuracy = {"_target_": "ignite.metrics.Accuracy", "output_transform": PAIR}
    run = train(
        "run",
        {
            "validate#evaluator#key_val_metric": {"acc": accuracy},
            "train#trainer#key_train_metric": {"acc": accuracy},
            "test#evaluator#key_val_metric": {"roc": {"_target_": "ROCAUC", "output_transform": PAIR}},
            "test#evaluator#postprocessing": {
                "_target_": "Compose",
                "transforms": [
                    {"_target_": "Activationsd", "keys": "pred", "softmax": True},
                    {"_target_": "AsDiscreted", "keys": "label", "to_onehot": 2},
                ],
            },
        },
    )
    summary, plain = read(run / "metrics.json"), train("plain", {})
    assert [e["val_acc"] for e in summary["history"]] == [e["val_accuracy"] for e in summary["history"]]
    assert all(0 < epoch["train_acc"] <= 1 for epoch in summary["history"])
    assert summary["evaluator_metrics"] == {"roc": pytest.approx(summary["test"]["auc"])}
    # Postprocessing is for the metrics alone.
    assert (run / "predictions.tsv").read_text() == (plain / "predictions.tsv").read_text()


def test_the_key_metric_chooses_the_epoch(train):
    error = {"_target_": "ignite.metrics.MeanAbsoluteError", "output_transform": PAIR}
    settings = {"target": "severity", "task": "regression", "epochs": 3}
    for name, choose, compare in [("low", np.argmin, "$lambda a, b: a < b"), ("high", np.argmax, None)]:
        edits = {"validate#evaluator#key_val_metric": {"error": error}}
        run = train(
            name, edits | ({"validate#evaluator#metric_cmp_fn": compare} if compare else {}), **settings
        )
        summary, spread = (
            read(run / "metrics.json"),
            read(run / "configs/metadata.json")["neurotx"]["target"]["spread"],
        )
        errors = [epoch["val_error"] * spread for epoch in summary["history"]]
        assert errors == pytest.approx([epoch["val_mae"] for epoch in summary["history"]], rel=1e-4)
        assert (summary["chosen_epoch"], summary["chosen_by"]) == (choose(errors) + 1, "error")


@pytest.mark.parametrize("trainer", [{}, {"trainer": "@train#trainer"}], ids=["found", "named"])
def test_an_early_stop_handler_ends_the_training_and_a_resumed_one_stays_ended(train, trainer):
    never_better = "$lambda engine: -engine.state.epoch + 0 * engine.state.metrics['val_loss']"
    stop = {"_target_": "EarlyStopHandler", "patience": 2, "score_function": never_better, **trainer}
    edits = {"validate#evaluator#val_handlers": [stop]}
    run = train("run", edits, epochs=9)
    assert len(read(run / "metrics.json")["history"]) == 3
    (run / "metrics.json").unlink()
    assert len(read(train("run", edits, epochs=9, resume=True) / "metrics.json")["history"]) == 3


def test_monais_transforms_augment_with_seeded_draws(train):
    noise = {"_target_": "RandGaussianNoised", "keys": "image", "prob": 1.0, "std": 1.0}
    doubled = {"_target_": "ScaleIntensity", "minv": None, "maxv": None, "factor": 1.0}
    by_hand = "$lambda images, targets: (2 * images, targets)"
    runs = {
        name: weights(train(name, {"train#augmentation": entries}, epochs=1))["head.weight"]
        for name, entries in {"a": [noise, doubled], "b": [noise, by_hand], "c": [by_hand]}.items()
    }
    torch.testing.assert_close(runs["a"], runs["b"])
    assert not torch.allclose(runs["b"], runs["c"], atol=1e-4)


@pytest.mark.parametrize(
    "loss",
    [
        {"_target_": "torch.nn.CrossEntropyLoss", "label_smoothing": 0.3},
        {"_target_": "torch.nn.MultiMarginLoss"},
    ],
    ids=["soft targets", "class indices"],
)
def test_another_loss_trains_and_validates(train, series_cohort, loss):
    run = train("run", {"train#loss": loss, "network_def#num_layers": 1}, model="mhatc", epochs=1)
    table = pd.read_csv(series_cohort / "participants.tsv", sep="\t")
    held = table[pd.read_csv(run / "splits.tsv", sep="\t").split == "val"]
    network, outputs = load("run", bundle_dir=run.parent, device="cpu").eval(), []
    for image in held.image:
        series = torch.from_numpy(np.load(series_cohort / image).T)
        outputs.append(
            network(((series - series.mean(1, True)) / series.std(1, correction=0, keepdim=True))[None])
        )
    function = getattr(torch.nn, loss["_target_"][9:])(**{k: v for k, v in loss.items() if k != "_target_"})
    wanted = function(torch.cat(outputs), torch.tensor((held.group == "planted").to_numpy()).long())
    assert read(run / "metrics.json")["history"][0]["val_loss"] == pytest.approx(wanted.item(), abs=1e-5)


def test_overrides_reach_every_fold(train):
    edits = {"train#optimizer#learning_rate": 0.0123, "network_def#num_layers": 2}
    out = train("cv", edits, config="crossval", folds=2, epochs=1)
    for fold in (out / "folds").iterdir():
        last = torch.load(fold / "models" / "last.pt", weights_only=True)
        assert last["optimizer"]["param_groups"][0]["initial_lr"] == 0.0123
        assert "encoder.layers.1.qkv.weight" in last["network"]
    report = (out / "report.html").read_text()
    assert "<th>train#optimizer#learning_rate</th><td>0.0123" in report
    assert "<th>learning_rate</th>" not in report  # the preset's, which was not used


def test_cross_validation_follows_an_edited_train_json_and_leaves_it_alone(
    run_bundle, series_cohort, tmp_path
):
    bundle = shutil.copytree(BUNDLES / "mhatc", tmp_path / "mine")
    path = bundle / "configs" / "train.json"
    edit(path, target="group", epochs=1, augment=False, seed=3, network_def__num_pairs=7)
    before = path.read_bytes()
    out = run_bundle(
        bundle, "crossval", dataset_dir=series_cohort, folds=2, seed=0, output_dir=tmp_path / "cv"
    )
    stored = read(out / "folds" / "1" / "configs" / "train.json")
    assert [stored[name] for name in ("epochs", "augment", "seed")] == [1, False, 0]
    assert weights(out / "folds" / "1")["head.weight"].shape == (2, 7)
    assert path.read_bytes() == before
    with pytest.raises(InputError, match="lies among the folds"):
        run_bundle(bundle, "crossval", train_config=out / "folds/1/configs/train.json", output_dir=out)


def test_a_run_names_and_sizes_the_network_that_it_trained(train, volume_cohort, capsys):
    settings = {"dataset_dir": volume_cohort, "epochs": 1, "folds": 2}
    out = train("cv", {"network_def": DENSENET}, "minit", "crossval", **settings)
    size = sum(
        p.numel() for p in DenseNet(**{k: v for k, v in DENSENET.items() if k != "_target_"}).parameters()
    )
    summary, card = read(out / "metrics.json"), (out / "folds" / "0" / "docs" / "README.md").read_text()
    assert (summary["model"], summary["parameters"]) == ("DenseNet", size)
    assert card.startswith("# DenseNet for group")
    assert f"with {size:,} parameters" in card
    assert "<h1>DenseNet for group" in (out / "report.html").read_text()
    assert "minit_small" not in capsys.readouterr().out


def test_a_network_that_does_not_fit_the_target_is_refused_before_any_file(train, volume_cohort, tmp_path):
    with pytest.raises(InputError, match=r"DenseNet gives \(1, 3\) .* needs \(1, 2\)"):
        train("run", {"network_def": DENSENET | {"out_channels": 3}}, "minit", dataset_dir=volume_cohort)
    assert not (tmp_path / "run").exists()


def test_a_run_stores_the_edited_bundle_and_every_argument(train, tmp_path):
    bundle = shutil.copytree(BUNDLES / "mhatc", tmp_path / "mine")
    edit(bundle / "configs" / "inference.json", batch_size=3)
    edit(bundle / "configs" / "metadata.json", authors="Our lab")
    run = train("run", {}, bundle, epochs=1)
    assert read(run / "configs" / "inference.json")["batch_size"] == 3
    assert read(run / "configs" / "metadata.json")["authors"] == "Our lab"
    network = read(run / "configs" / "train.json")["network_def"]
    assert {
        "num_pairs": 128,
        "shrinkage": 0.5,
        "window": 16,
        "transformer_share": 0.2,
    }.items() <= network.items()


def test_a_runs_own_config_repeats_it_although_the_presets_have_changed(
    run_bundle, series_run, tmp_path, monkeypatch
):
    from dataclasses import replace

    from monai_neurotx.networks.presets import PRESETS

    preset = PRESETS["mhatc_plus"]
    changed = replace(
        preset, arguments={"num_pairs": 5}, recipe=replace(preset.recipe, repeats=1, warmup=0.9)
    )
    monkeypatch.setitem(PRESETS, "mhatc_plus", changed)
    again = run_bundle(series_run, "train", output_dir=tmp_path)
    torch.testing.assert_close(weights(again), weights(series_run), rtol=0, atol=0)


@pytest.mark.parametrize(("bundle", "cohort"), [("minit", "volume_cohort"), ("mhatc", "series_cohort")])
@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer")])
def test_monai_finds_its_properties_and_building_them_writes_nothing(
    request, tmp_path, monkeypatch, bundle, cohort, config, kind
):
    monkeypatch.chdir(tmp_path)
    data = {"dataset_dir": str(request.getfixturevalue(cohort)), "target": "group"} if kind == "train" else {}
    workflow = ConfigWorkflow(
        str(BUNDLES / bundle / "configs" / f"{config}.json"), workflow_type=kind, **data
    )
    workflow.initialize()
    assert workflow.check_properties() == []
    assert isinstance(workflow.network_def, torch.nn.Module)
    assert not list(tmp_path.iterdir())


def test_an_override_can_refer_to_the_cohort_and_the_settings(train):
    run = train("run", {"network_def#num_pairs": "$@cohort.target.outputs + @settings.epochs"})
    assert weights(run)["head.weight"].shape == (2, 4)


def test_a_validation_handler_does_not_make_the_patience_run_out_twice_as_fast(train):
    stop = {"_target_": "EarlyStopHandler", "patience": 2, "score_function": "$lambda e: -e.state.epoch"}
    validate = {"_target_": "ValidationHandler", "validator": "@validate#evaluator", "interval": 1}
    run = train("run", {"validate#handlers": [stop], "train#handlers#2": validate}, epochs=9)
    assert len(read(run / "metrics.json")["history"]) == 3


def test_another_loader_gives_the_true_loss_and_the_run_claims_no_batch_size(train):
    loader = {"_target_": "DataLoader", "dataset": "@train#dataset", "batch_size": 2}
    run = train("run", {"train#dataloader": loader}, epochs=1, learning_rate=0)
    assert read(run / "metrics.json")["history"][0]["train_loss"] == pytest.approx(np.log(2), abs=0.1)
    assert "<th>batch_size</th>" not in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"validate#key_metrics": {}}, "nearest is 'validate#key_metric'"),
        ({"train#optimizer#lr": 0.1}, "Cannot build .*create_optimizer .* 'lr'"),
        ({"train#loss": {"_target_": "NoSuchLoss"}}, "Cannot locate"),
        ({"preprocessing#transforms#2": ToTensord("image")}, "which a run cannot store"),
        (
            {"train#augmentation": [{"_target_": "RandFlipd", "keys": ["image", "label"]}]},
            "under the key image",
        ),
        (
            {"train#loss": "$torch.nn.CrossEntropyLoss()", "task": "regression", "target": "severity"},
            "depends on",
        ),
    ],
)
def test_an_edit_that_cannot_work_is_refused_in_plain_words(train, edits, message):
    settings = {name: edits[name] for name in ("task", "target") if name in edits}
    with pytest.raises(InputError, match=message):
        train("run", {name: value for name, value in edits.items() if name not in settings}, **settings)


def test_no_map_is_written_for_a_network_that_sees_its_scans_moved(
    train, run_bundle, volume_cohort, tmp_path
):
    flip = {"preprocessing#transforms#1": {"_target_": "Flipd", "keys": "image", "spatial_axis": 0}}
    run = train("run", flip | {"network_def": DENSENET}, "minit", dataset_dir=volume_cohort, epochs=1)
    with pytest.raises(InputError, match="moves voxels with Flipd"):
        run_bundle(run, "saliency", output_dir=tmp_path / "maps")
