import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import load
from sklearn.metrics import mean_absolute_error, roc_auc_score

from monai_neurotx.api.request import open_config
from monai_neurotx.data.demo import write_synthetic_series, write_synthetic_volumes
from monai_neurotx.io.tables import read_table, write_table
from monai_neurotx.networks import load_author_checkpoint
from monai_neurotx.utils.errors import InputError

QUICK = {"target": "group", "epochs": 1}


def table(path):
    return pd.read_csv(path, sep="\t")


def weights(run, name="model.pt"):
    return torch.load(run / "models" / name, weights_only=True)


def edited(cohort, folder, change):
    """A copy of a cohort's table elsewhere, with `change(number, row)` laid over each row."""
    rows = read_table(cohort / "participants.tsv").rows
    rows = [row | {"image": cohort / row["image"]} | change(n, row) for n, row in enumerate(rows)]
    write_table(folder / "edited.tsv", rows)
    return {"dataset_dir": cohort, "participants": folder / "edited.tsv"}


@pytest.mark.parametrize("name", ["volume_run", "series_run"])
def test_a_run_learns_and_its_metrics_follow_from_its_predictions(request, name):
    run = request.getfixturevalue(name)
    summary, predictions = json.loads((run / "metrics.json").read_text()), table(run / "predictions.tsv")
    assert list(predictions) == [
        "participant_id",
        "image",
        "label",
        "prediction",
        "prob_control",
        "prob_planted",
        "unusual",
        "seen",
        "qc_flags",
        "withheld",
    ]
    assert set(predictions.participant_id) == set(
        table(run / "splits.tsv").query("split == 'test'").participant_id
    )
    assert (
        summary["test"]["auc"] == roc_auc_score(predictions.label == "planted", predictions.prob_planted) == 1
    )
    assert summary["test"]["accuracy"] == (predictions.label == predictions.prediction).mean()
    assert summary["baselines"]["majority"]["accuracy"] == 0.5
    assert set(summary["parts"]) == {"linear_path", "transformer"}
    assert "Synthetic data" in (run / "docs" / "README.md").read_text()


def test_the_weights_are_those_of_the_best_validation_epoch_and_tensorboard_has_the_curves(series_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    last = weights(series_run, "last.pt")
    assert (
        last["best"]["epoch"] == max(last["history"], key=lambda e: (e["val_auc"], -e["val_loss"]))["epoch"]
    )
    assert torch.equal(weights(series_run)["head.weight"], last["best"]["network"]["head.weight"])
    logged = EventAccumulator(str(series_run / "logs")).Reload().Scalars("val_loss")
    assert [event.value for event in logged] == pytest.approx(
        [epoch["val_loss"] for epoch in last["history"]]
    )


def test_monai_loads_a_moved_run_and_gives_its_predictions(volume_run, tmp_path):
    shutil.copytree(volume_run, tmp_path / "moved")
    network, predictions = (
        load("moved", bundle_dir=tmp_path, device="cpu").eval(),
        table(volume_run / "predictions.tsv"),
    )
    images = torch.tensor(np.array([nib.load(path).get_fdata() for path in predictions.image])).float()
    with torch.no_grad():
        np.testing.assert_allclose(
            network(images[:, None]).softmax(1)[:, 1], predictions.prob_planted, atol=1e-5
        )


def test_changing_the_test_participants_changes_nothing_that_is_learnt(
    run_bundle, series_cohort, series_run, tmp_path
):
    write_synthetic_series(tmp_path / "other", count=50, regions=12, seed=9)
    tested = set(table(series_run / "splits.tsv").query("split == 'test'").participant_id)
    data = edited(
        series_cohort,
        tmp_path,
        lambda _, row: (
            {"image": tmp_path / "other" / row["image"]} if row["participant_id"] in tested else {}
        ),
    )
    run = run_bundle(
        "mhatc", "train", **data, target="group", output_dir=tmp_path / "run", cache_dir=tmp_path / "cache"
    )
    torch.testing.assert_close(weights(run), weights(series_run), rtol=0, atol=0)
    np.testing.assert_equal(*(dict(np.load(path / "models" / "baselines.npz")) for path in (run, series_run)))
    assert not table(run / "predictions.tsv").prob_planted.equals(
        table(series_run / "predictions.tsv").prob_planted
    )


def test_awkward_ids_and_classes_stay_text_through_training_and_inference(
    run_bundle, series_cohort, tmp_path
):
    classes, ids = ["$1+1", "%x", "@#x"], ["<b>", "=1+1", "../x", "$1+1", "@x"]
    data = edited(
        series_cohort, tmp_path, lambda n, _: {"participant_id": f"{ids[n % 5]}{n}", "@y": classes[n % 3]}
    )
    run = run_bundle(
        "mhatc", "train", **data, target="@y", epochs=1, optimizer="sam", output_dir=tmp_path / "run"
    )
    rows = read_table(
        run_bundle(run, "inference", **data, output_dir=tmp_path / "out") / "predictions.tsv"
    ).rows
    assert [row["participant_id"] for row in rows[:5]] == [f"{id_}{n}" for n, id_ in enumerate(ids)]
    assert [row["label"] for row in rows[:3]] == classes
    assert sum(float(rows[0][f"prob_{name}"]) for name in classes) == pytest.approx(1)
    assert load("run", bundle_dir=tmp_path, device="cpu").head.out_features == 3


@pytest.mark.parametrize(
    ("bundle", "cohort", "model"),
    [("mhatc", "series_cohort", "mhatc_plus"), ("minit", "volume_cohort", "minit_small")],
)
def test_regression_predicts_in_the_tables_unit(request, run_bundle, tmp_path, bundle, cohort, model):
    data = edited(
        request.getfixturevalue(cohort), tmp_path, lambda _, row: {"age": 20 + 60 * float(row["severity"])}
    )
    run = run_bundle(
        bundle,
        "train",
        **data,
        target="age",
        task="regression",
        model=model,
        epochs=3,
        output_dir=tmp_path / "run",
    )
    summary, predictions = json.loads((run / "metrics.json").read_text()), table(run / "predictions.tsv")
    assert summary["test"]["mae"] == pytest.approx(
        mean_absolute_error(predictions.label, predictions.prediction), abs=1e-4
    )
    assert summary["test"]["mae"] < summary["baselines"]["median"]["mae"] * 0.7


def test_a_paper_preset_trains_with_mixing_and_points_to_the_small_model(
    run_bundle, volume_cohort, tmp_path, capsys
):
    narrow = {"network_def#num_layers": 1, "network_def#hidden_size": 16, "network_def#num_heads": 1}
    run_bundle(
        "minit",
        "train",
        dataset_dir=volume_cohort,
        output_dir=tmp_path / "run",
        model="minit",
        batch_size=3,
        **QUICK,
        **narrow,
    )
    assert "use --model minit_pretrained" in capsys.readouterr().out
    assert load("run", bundle_dir=tmp_path, device="cpu").block_head.in_features == 16


def test_a_strangers_network_can_take_the_place_of_the_presets(run_bundle, volume_cohort, tmp_path):
    network = {
        "_target_": "Classifier",
        "in_shape": [1, 32, 32, 32],
        "classes": "$@cohort.target.outputs",
        "channels": [2],
        "strides": [4],
    }
    run_bundle(
        "minit", "train", dataset_dir=volume_cohort, output_dir=tmp_path / "run", network_def=network, **QUICK
    )
    assert type(load("run", bundle_dir=tmp_path, device="cpu")).__name__ == "Classifier"


def test_runs_without_an_output_dir_are_numbered_and_a_finished_run_is_kept(
    run_bundle, series_cohort, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "mhatc_1").mkdir(parents=True)
    run_bundle("mhatc", "train", dataset_dir=series_cohort, **QUICK)
    for config in ("train", "crossval"):
        with pytest.raises(InputError, match=r"never written over|already holds"):
            run_bundle("mhatc", config, dataset_dir=series_cohort, output_dir="runs/mhatc_2", **QUICK)
    with pytest.raises(InputError, match="never written over"):
        run_bundle("mhatc", "evaluate", bundle_root="runs/mhatc_2", output_dir="runs/mhatc_2", overwrite=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 9}, "no setting 'epoch'.*nearest is 'epochs'"),
        ({"model": "mhatcplus"}, "nearest is 'mhatc_plus'"),
        ({"amp": "maybe"}, "amp must be true or false"),
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"target": "sex"}, "no column 'sex'.*group, severity"),
        ({"target": "severity"}, "set task to regression"),
        ({"positive_class": "x"}, "control, planted"),
        ({"folds": 3}, "use crossval.json"),
        ({"learning_rate": 1e30}, r"loss became|not finite"),
    ],
)
def test_bad_settings_are_refused_by_name(run_bundle, series_cohort, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_bundle("mhatc", "train", dataset_dir=series_cohort, output_dir=tmp_path, **QUICK | settings)


def test_a_scan_that_is_there_twice_and_one_with_other_regions_are_listed_together(
    run_bundle, series_cohort, tmp_path
):
    np.savetxt(tmp_path / "copy.txt", np.load(series_cohort / "images" / "sub-005_timeseries.npy"))
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).random((30, 13)))
    data = edited(
        series_cohort, tmp_path, lambda n, _: {"image": ["copy.txt", "wide.npy"][n]} if n < 2 else {}
    )
    with pytest.raises(
        InputError, match=r"(?s)wide.npy has 13 regions.*12 regions.*copy.txt.*hold the same scan"
    ):
        run_bundle("mhatc", "train", **data, output_dir=tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


def test_fine_tuning_keeps_a_frozen_encoder_and_refuses_a_source_that_met_the_test_participants(
    run_bundle, series_cohort, series_run, tmp_path
):
    settings = {
        "dataset_dir": series_cohort,
        "target": "severity",
        "task": "regression",
        "epochs": 1,
        "pretrained": series_run,
    }
    with pytest.raises(InputError, match=r"learnt from \d+ of this run's test participants"):
        run_bundle("mhatc", "train", **settings, seed=5, output_dir=tmp_path / "run")
    run = run_bundle(
        "mhatc",
        "train",
        **settings,
        splits=series_run / "splits.tsv",
        freeze_encoder=True,
        output_dir=tmp_path / "run",
    )
    before, after = weights(series_run), weights(run)
    assert torch.equal(after["pairs.weight"], before["pairs.weight"])
    assert (len(before["head.weight"]), len(after["head.weight"])) == (2, 1)


def test_a_fine_tuned_run_remembers_whom_its_source_learnt_from(
    run_bundle, series_cohort, series_run, tmp_path
):
    write_synthetic_series(tmp_path / "other", count=20, regions=12, seed=9)
    run = run_bundle(
        "mhatc",
        "train",
        dataset_dir=tmp_path / "other",
        pretrained=series_run,
        output_dir=tmp_path / "run",
        learning_rate=0,
        **QUICK,
    )
    assert torch.equal(weights(run)["head.weight"], weights(series_run)["head.weight"])
    with pytest.raises(InputError, match="learnt from 46 of these participants"):
        run_bundle(run, "evaluate", dataset_dir=series_cohort, output_dir=tmp_path / "out")


def test_regions_named_in_another_order_are_refused(run_bundle, series_cohort, tmp_path):
    for number in range(3):
        frame = pd.DataFrame(np.load(series_cohort / "images" / f"sub-00{number}_timeseries.npy")).add_prefix(
            "r"
        )
        frame.iloc[:, :: 1 if number else -1].to_csv(tmp_path / f"{number}.csv", index=False)
    data = edited(series_cohort, tmp_path, lambda n, _: {"image": f"{n}.csv"} if n < 3 else {})
    with pytest.raises(InputError, match=r"0\.csv names its regions in another order.*r0, r1"):
        run_bundle("mhatc", "train", **data, output_dir=tmp_path / "run", **QUICK)


def test_abides_one_scan_under_two_ids_stays_in_one_split(run_bundle, series_cohort, series_run, tmp_path):
    splits = table(series_run / "splits.tsv").split
    first, second = splits.eq("train").idxmax(), splits.eq("test").idxmax()
    shutil.copy(series_cohort / "images" / f"sub-{first:03d}_timeseries.npy", tmp_path / "twin.npy")
    abide = {"FILE_ID": "x", "DX_GROUP": 1}
    data = edited(
        series_cohort, tmp_path, lambda n, _: abide | ({"image": "twin.npy"} if n == second else {})
    )
    splits = table(
        run_bundle("mhatc", "train", **data, output_dir=tmp_path / "run", **QUICK) / "splits.tsv"
    ).split
    assert splits[first] == splits[second]


def test_training_starts_from_a_checkpoint_of_the_minit_authors(run_bundle, real_data, tmp_path):
    shapes = json.loads((real_data / "author_checkpoints.json").read_text())["nit"]["tensors"]
    state = {name: torch.randn(shape) * 0.06 for name, shape in shapes}
    torch.save({"model_state_dict": state}, tmp_path / "nit.pt")
    write_synthetic_volumes(tmp_path / "cohort", count=6)
    start = {"pretrained": tmp_path / "nit.pt", "freeze_encoder": True, "batch_size": 2}
    run = run_bundle(
        "minit", "train", dataset_dir=tmp_path / "cohort", output_dir=tmp_path / "run", **start, **QUICK
    )
    theirs = load_author_checkpoint(tmp_path / "nit.pt").state_dict()
    changed = [name for name, tensor in weights(run).items() if not torch.equal(tensor, theirs[name])]
    assert changed == ["head.weight", "head.bias"]


@pytest.mark.parametrize("paper", [False, True])
def test_a_paper_preset_subtracts_the_training_mean_unless_the_papers_recipe_is_asked_for(
    volume_cohort, tmp_path, paper
):
    narrow = {"network_def#num_layers": 1, "network_def#hidden_size": 16, "preset#paper": paper}
    settings = {"dataset_dir": volume_cohort, "target": "group", "model": "nit", "output_dir": tmp_path}
    config = open_config("minit", "train", settings | narrow)
    means = [
        own for name, own in config.component("network").state_dict().items() if name.endswith("scaling.mean")
    ]
    volumes = [nib.load(scan.source).get_fdata() for scan in config.component("cohort").scans("train")]
    assert [np.allclose(mean.squeeze(), np.mean(volumes, 0), atol=1e-5) for mean in means] == [True] * (
        not paper
    )
