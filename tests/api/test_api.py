import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import mean_absolute_error

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series
from monai_neurotx.utils.configs import SHIPPED


def standardised(path):
    series = torch.from_numpy(np.load(path).T)
    return ((series - series.mean(1, True)) / series.std(1, correction=0, keepdim=True))[None]


@pytest.fixture
def table(series_cohort):
    return pd.read_csv(series_cohort / "participants.tsv", sep="\t")


def test_importing_the_package_loads_no_library():
    code = (
        "import monai_neurotx as ntx; assert callable(ntx.train) and issubclass(ntx.InputError, ValueError)"
    )
    subprocess.run([sys.executable, "-S", "-c", code], cwd=ntx.__path__[0] + "/..", check=True)


def test_one_process_trains_twice_reopens_and_predicts(series_cohort, series_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (ntx.train("mhatc", dataset_dir=series_cohort, target="group") for _ in range(2))
    assert [run.path for run in (first, second)] == [tmp_path / "runs" / f"mhatc_{n}" for n in (1, 2)]
    run = ntx.open_run("runs/mhatc_2")
    assert run.metrics == first.metrics == json.loads((series_run / "metrics.json").read_text())
    stored = pd.read_csv(series_run / "predictions.tsv", sep="\t", na_filter=False)
    assert not run.predictions.seen.any()
    pd.testing.assert_frame_equal(*(each.drop(columns="withheld") for each in (run.predictions, stored)))

    everyone = run.predict(series_cohort).set_index("participant_id")
    tested = run.predictions.set_index("participant_id")
    pd.testing.assert_frame_equal(everyone.loc[tested.index], tested, atol=1e-6)
    (alone,) = run.predict(tested.image.iloc[0]).prob_planted
    assert not run.network.training
    by_hand = run.network(standardised(tested.image.iloc[0])).softmax(1)[0, 1].item()
    assert [alone, by_hand] == pytest.approx([tested.prob_planted.iloc[0]] * 2, abs=1e-5)
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["mhatc_1", "mhatc_2"]


def test_each_job_returns_what_it_wrote(series_cohort, series_run, tmp_path):
    run = ntx.open_run(series_run)
    assert (
        ntx.evaluate("mhatc", bundle_root=run, output_dir=tmp_path / "a").metrics["test"]
        == run.metrics["test"]
    )
    raw = shutil.copytree(series_cohort / "images", tmp_path / "raw")
    prepared = ntx.preprocess("mhatc", dataset_dir=raw, output_dir=tmp_path / "b")
    found = ntx.inference("mhatc", bundle_root=run, dataset_dir=prepared, output_dir=tmp_path / "c")
    assert (found.path, len(found.predictions)) == (tmp_path / "c", 50)
    assert (ntx.saliency("mhatc", bundle_root=run, output_dir=tmp_path / "d").path / "regions.tsv").is_file()


def test_a_data_frame_is_a_table_and_its_run_outlives_the_cache(series_cohort, table, tmp_path):
    # Whole numbers beside a missing value, which pandas holds as floats.
    table["code"] = (table.group == "planted").astype(int).mask(table.index == 3)
    table["participant_id"] = [f"{number:03d}" for number in table.index]
    settings = {"dataset_dir": series_cohort, "target": "code", "epochs": 1, "cache_dir": tmp_path / "cache"}
    run = ntx.train(
        "mhatc", participants=table.set_index("participant_id")[:30], output_dir=tmp_path / "run", **settings
    )
    assert run.metrics["classes"] == ["0", "1"]
    assert run.metrics["excluded"] == [{"participant_id": "003", "reason": "no code"}]
    assert set(run.predictions.participant_id) <= set(table.participant_id[:30])
    shutil.rmtree(tmp_path / "cache")
    assert (
        ntx.evaluate("mhatc", bundle_root=run, output_dir=tmp_path / "out").metrics["test"]
        == run.metrics["test"]
    )


@pytest.mark.parametrize(("target", "task"), [("group", "classification"), ("severity", "regression")])
def test_a_cross_validation_predicts_new_scans_with_the_mean_of_its_folds(
    series_cohort, tmp_path, target, task
):
    settings = {"target": target, "task": task, "folds": 2, "epochs": 1}
    ntx.crossval("mhatc", dataset_dir=series_cohort, output_dir=tmp_path / "cv", **settings)
    pooled = ntx.open_run(tmp_path / "cv")
    assert (len(pooled.predictions), set(pooled.predictions.fold)) == (50, {0, 1})
    key = "auc" if task == "classification" else "mae"
    each = [fold.metrics["validation"][key] for fold in pooled.folds.values()]
    assert pooled.metrics["validation"][key] == pytest.approx(np.mean(each))

    write_synthetic_series(tmp_path / "new", count=1, regions=12, seed=4)
    scan, column = (
        tmp_path / "new/images/sub-000_timeseries.npy",
        "prob_planted" if key == "auc" else "prediction",
    )
    wanted = np.mean([fold.predict(scan)[column][0] for fold in pooled.folds.values()])
    scale = json.loads((pooled.path / "folds/0/configs/metadata.json").read_text())["neurotx"]["target"]
    outputs = pooled.network(standardised(scan))[0]
    whole = outputs.softmax(0)[1] if key == "auc" else outputs[0] * scale["spread"] + scale["mean"]
    assert [pooled.predict(scan)[column][0], whole.item()] == pytest.approx([wanted] * 2, abs=1e-5)


def test_validation_scores_come_from_a_model_that_was_not_fitted_on_them(series_cohort, table, tmp_path):
    table["noise"] = np.random.default_rng(0).normal(size=50)
    table["split"] = ["train"] * 20 + ["val"] * 25 + ["test"] * 5
    data = {"dataset_dir": series_cohort, "participants": table, "splits": table, "task": "regression"}
    run = ntx.train("mhatc", **data, target="noise", epochs=1, output_dir=tmp_path / "run")
    held = run.predict(series_cohort, participants=table[20:45]).dropna(subset="label")
    fitted_on_them = mean_absolute_error(held.label, held.prediction)
    assert run.metrics["validation"]["n"] == len(held) == 25
    assert run.metrics["validation"]["mae"] > fitted_on_them
    assert run.metrics["validation"]["r2"] < 0.1


def test_without_a_linear_path_validation_is_the_chosen_epochs(series_cohort, tmp_path):
    small = {"model": "mhatc", "network_def#num_layers": 1, "epochs": 2}
    summary = ntx.train(
        "mhatc", dataset_dir=series_cohort, target="group", output_dir=tmp_path, **small
    ).metrics
    chosen = summary["history"][summary["chosen_epoch"] - 1]
    assert [summary["validation"][key] for key in ("auc", "accuracy")] == [
        chosen["val_auc"],
        chosen["val_accuracy"],
    ]


def test_bad_input_raises_input_error_and_leaves_the_folder_free(series_cohort, series_run, table, tmp_path):
    good = {"dataset_dir": series_cohort, "target": "group", "epochs": 1, "output_dir": tmp_path / "run"}
    (tmp_path / "empty.1D").touch()
    for call, message in [
        (lambda: ntx.train("mhat"), "nearest is 'mhatc'"),
        (lambda: ntx.train("mhatc", epoch=3), "nearest is 'epochs'"),
        (lambda: ntx.train("mhatc", **good | {"target": "sex"}), "no column 'sex'"),
        (lambda: ntx.train("mhatc", **good, participants=table[["group"]]), "DataFrame .* no participant_id"),
        (lambda: ntx.train("mhatc", **good, **{"network_def#depth": 3}), "Cannot build mhatc_plus"),
        (lambda: ntx.crossval("mhatc", **good, split="test"), "no setting 'split'"),
        (lambda: ntx.check("mhatc", dataset_dir=tmp_path / "nowhere"), "does not exist"),
        (lambda: ntx.check("mhatc", **good, model="nonsense"), "no model 'nonsense'"),
        (lambda: ntx.check("mhatc", **good, participants=table.group), "cannot be a Series"),
        (lambda: ntx.open_run(tmp_path), "not a trained run"),
        (lambda: ntx.open_run(series_run).predict(tmp_path / "empty.1D"), "empty.1D"),
    ]:
        with pytest.raises(ntx.InputError, match=message):
            call()
    assert ntx.train("mhatc", **good).path == tmp_path / "run"


def test_an_edited_copy_takes_deep_overrides_and_its_runs_predict_with_their_own_config(
    series_cohort, tmp_path
):
    bundle = shutil.copytree(SHIPPED / "mhatc", tmp_path / "mine")
    train, inference = (
        json.loads((bundle / "configs" / name).read_text()) for name in ("train.json", "inference.json")
    )
    train["validate"]["handlers"] = [
        {"_target_": "EarlyStopHandler", "patience": 9, "score_function": "$lambda e: -e.state.epoch"}
    ]
    inference["inferer"] = "$lambda images, network: -network(images)"
    for name, content in (("train.json", train), ("inference.json", inference)):
        (bundle / "configs" / name).write_text(json.dumps(content))
    settings = {
        "dataset_dir": series_cohort,
        "target": "group",
        "folds": 2,
        "validate#handlers#0#patience": 1,
    }
    run = ntx.crossval(bundle, **settings, output_dir=tmp_path / "cv").folds["0"]
    assert len(run.metrics["history"]) == 2
    first = run.predictions.iloc[0]
    assert run.predict(first.image).prob_control[0] == pytest.approx(first.prob_planted, abs=1e-5)


def test_a_formula_in_a_dataframe_is_stored_as_text(series_cohort, tmp_path):
    table = pd.read_table(series_cohort / "participants.tsv").assign(remark="=1+1")
    settings = {"dataset_dir": series_cohort, "target": "group", "model": "connectome_ridge"}
    run = ntx.train("mhatc", **settings, participants=table, output_dir=tmp_path)
    assert set(pd.read_table(run.path / "participants.tsv").remark) == {"'=1+1"}


def test_check_takes_repeats_and_embed_takes_features(series_cohort, tmp_path, capsys):
    ntx.check("mhatc", dataset_dir=series_cohort, target="group", repeats=2, folds=2)
    assert capsys.readouterr().out.count("25 test") == 2
    table = pd.read_table(series_cohort / "participants.tsv")[["participant_id", "severity"]]
    table.to_csv(tmp_path / "features.csv", index=False)
    found = ntx.embed(
        "mhatc", dataset_dir=series_cohort, features=tmp_path / "features.csv", output_dir=tmp_path / "out"
    )
    assert found.embeddings.features_0.tolist() == pytest.approx(table.severity.tolist())
