"""The multimodal bundle, on a synthetic cohort whose volumes and series each hold a part of the signal."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_inputs
from monai_neurotx.utils.errors import InputError

INPUTS = {"t1": "*_T1w.nii.gz", "rest": "*_timeseries.npy"}
COUNT = 80


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Every fifth lacks the volume, and every seventh the series. The table is noise."""
    folder = tmp_path_factory.mktemp("study")
    write_synthetic_inputs(folder, count=COUNT, size=16, regions=12)
    table = pd.read_table(folder / "participants.tsv")
    for column, step in (("t1", 5), ("rest", 7)):
        for path in table[column][step - 1 :: step]:
            (folder / path).unlink()
    table = table.drop(columns=["t1", "rest"]).assign(
        age=np.random.default_rng(0).uniform(20, 60, COUNT).round()
    )
    table[:60].to_csv(folder / "participants.tsv", sep="\t", index=False)
    table[60:].to_csv(folder / "others.tsv", sep="\t", index=False)
    pd.DataFrame(np.random.default_rng(1).normal(size=(COUNT, 6)), table.participant_id).add_prefix(
        "f"
    ).to_csv(folder / "noise.csv")
    return folder


def settings(study, **more):
    given = {"dataset_dir": study, "target": "group", "inputs": INPUTS, "features": study / "noise.csv"}
    return given | {"model": "t1=intensity_ridge"} | more


@pytest.fixture(scope="module")
def pooled(study, tmp_path_factory):
    own = settings(study, folds=3, covariates="age", permutations=1)
    return ntx.crossval("multimodal", output_dir=tmp_path_factory.mktemp("pooled"), **own)


@pytest.fixture(scope="module")
def others(study):
    return {"dataset_dir": study, "participants": study / "others.tsv", "features": study / "noise.csv"}


def test_everyone_is_scored_from_the_inputs_that_they_have_and_each_input_is_reported(pooled):
    used, metrics = pooled.predictions.set_index("participant_id").inputs_used, pooled.metrics
    assert len(used) == 60 and used[["sub-000", "sub-004", "sub-034"]].tolist() == [
        "t1,rest,features",
        "rest,features",
        "features",
    ]
    assert [own["n"] for own in metrics["inputs"].values()] == [48, 52, 60]
    assert metrics["test"]["auc"] > 0.65 and abs(metrics["inputs"]["features"]["auc"] - 0.5) < 0.25
    assert metrics["inputs"]["rest"]["weight"] > metrics["inputs"]["features"]["weight"]
    assert (
        abs(metrics["confounds"]["missing_inputs"]["auc"] - 0.5) < 0.25 and metrics["adjusted"]["auc"] > 0.6
    )
    assert len(metrics["permutations"]) == 1 and metrics["permutations"][0] < metrics["test"]["auc"]
    page, text = ((pooled.path / name).read_text() for name in ("report.html", "methods.md"))
    assert "what it adds" in page and "t1 alone" in page and "missing inputs alone" in page
    assert all(
        words in text
        for words in ("Its model was intensity", "Its model was connectome", "6 further features")
    )


def test_an_input_is_fitted_as_its_own_bundle_would(pooled, study, tmp_path):
    fold = pooled.folds[0]
    alone = ntx.train(
        "mhatc",
        dataset_dir=study / "rest",
        participants=study / "participants.tsv",
        target="group",
        model="connectome_ridge",
        splits=fold.path / "inputs/rest/splits.tsv",
        output_dir=tmp_path,
    )
    scores = json.loads((fold.path / "scores.json").read_text())
    ours = {
        row["participant_id"]: own[1]
        for row, own in zip(scores["rows"], scores["parts"]["only_rest"], strict=True)
    }
    assert alone.predictions.prob_planted.tolist() == pytest.approx(
        [ours[p] for p in alone.predictions.participant_id], abs=1e-4
    )


def test_a_broken_job_goes_on_to_the_same_result_and_refuses_a_change(pooled, study, tmp_path):
    folder = shutil.copytree(pooled.path, tmp_path / "again")
    for path in ("metrics.json", "folds/1/metrics.json", "folds/1/models/stack.npz"):
        (folder / path).unlink()
    shutil.rmtree(folder / "folds/1/inputs/rest")
    own = settings(study, folds=3, covariates="age", permutations=1, output_dir=folder)
    assert ntx.crossval("multimodal", **own).predictions.equals(pooled.predictions)
    with pytest.raises(InputError, match="inputs was"):
        ntx.crossval("multimodal", **own | {"inputs": {"t1": INPUTS["t1"]}, "permutations": 0})


def test_the_ensemble_is_the_mean_of_its_folds_and_an_export_predicts_alike(pooled, others, tmp_path):
    given = {name: value for name, value in others.items() if name != "dataset_dir"} | {"select": "age > 0"}
    whole, *folds = (
        run.predict(others["dataset_dir"], **given).prob_planted for run in (pooled, *pooled.folds.values())
    )
    assert len(whole) == 20 and whole.tolist() == pytest.approx(np.mean(folds, axis=0), abs=1e-6)
    exported = ntx.export("multimodal", bundle_root=pooled, output_dir=tmp_path)
    assert exported.predict(others["dataset_dir"], **given).prob_planted.tolist() == pytest.approx(
        whole, abs=1e-6
    )
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"sub-0" in path.read_bytes() or path.name == "held_out.npz"]
    assert "rest=\\*" in (tmp_path / "README.md").read_text()


def test_scans_with_no_table_are_paired_by_their_names_and_a_lacking_input_is_named(pooled, study, tmp_path):
    for name, source in (("P7", "sub-060"), ("P8", "sub-061")):
        shutil.copy(study / f"rest/images/{source}_timeseries.npy", tmp_path / f"{name}_timeseries.npy")
    shutil.copy(study / "t1/images/sub-060_T1w.nii.gz", tmp_path / "P7_T1w.nii.gz")
    found = ntx.inference(
        "multimodal",
        bundle_root=pooled.folds[0],
        dataset_dir=tmp_path,
        preprocess="none",
        allow="missing_input",
        output_dir=tmp_path / "out",
    )
    assert found.predictions[["participant_id", "inputs_used"]].to_numpy().tolist() == [
        ["P7", "t1,rest"],
        ["P8", "rest"],
    ]
    assert "No participant had the input features" in (found.path / "report.html").read_text()


def test_adapt_evaluate_embed_and_saliency(pooled, study, others, tmp_path):
    others = others | {"select": "age > 0"}
    adapted = ntx.adapt("multimodal", bundle_root=pooled, output_dir=tmp_path / "adapted", **others)
    scored = ntx.evaluate(
        "multimodal", bundle_root=adapted, output_dir=tmp_path / "scored", allow_seen=True, **others
    )
    assert scored.predictions.prob_planted.tolist() == pytest.approx(
        adapted.predictions.prob_planted, abs=1e-5
    )
    assert scored.metrics["seen_participants"] == 20 and scored.metrics["inputs"]["t1"]["n"] == 16
    assert adapted.metrics["adaptation"]["source"] == str(pooled.path.resolve())
    methods = (scored.path / "methods.md").read_text()
    assert methods.count("Each ridge penalty") == methods.count("were averaged") == 1
    with pytest.raises(InputError, match="learnt from"):
        ntx.evaluate("multimodal", bundle_root=pooled, dataset_dir=study, features=others["features"])

    table = pooled.folds[0].embed(
        study, participants=others["participants"], select="age > 0", features=others["features"]
    )
    assert table.features_0.tolist() == pytest.approx(pd.read_csv(study / "noise.csv").f0[60:])
    assert table.t1_network_0.isna().tolist() == [number % 5 == 4 for number in range(60, COUNT)]

    maps = ntx.saliency(
        "multimodal", bundle_root=pooled, select="age < 30", output_dir=tmp_path / "maps"
    ).path
    tested = pooled.predictions.set_index("participant_id").fold
    for name in INPUTS:
        index = pd.read_table(maps / name / "saliency.tsv")
        assert index.fold.tolist() == tested[index.participant_id].tolist()


def test_tables_alone_with_sessions_give_reliability_and_change(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"participant_id": np.repeat([f"p{n}" for n in range(40)], 2), "session_id": ["v1", "v2"] * 40}
    )
    table["age"] = np.repeat(random.uniform(20, 70, 40), 2).round(1) + [0, 2] * 40
    values = pd.DataFrame(table.age.to_numpy()[:, None] + random.normal(0, 6, (80, 5))).add_prefix("f")
    table.to_csv(tmp_path / "people.csv", index=False)
    table.drop(columns="age").join(values).to_csv(tmp_path / "thickness.csv", index=False)
    own = {"participants": tmp_path / "people.csv", "features": tmp_path / "thickness.csv", "folds": 2}
    found = ntx.crossval("multimodal", target="age", task="regression", output_dir=tmp_path / "out", **own)
    assert found.metrics["test"]["mae"] < 3.5 and 0.85 < found.metrics["reliability"]["icc"] < 1
    wide = found.predictions.pivot(index="participant_id", columns="session_id", values="prediction")
    change = pd.read_table(found.path / "change.tsv", index_col=0).change_per_year
    assert change[wide.index].tolist() == pytest.approx((wide.v2 - wide.v1) / 2, abs=1e-4)
    new = ntx.inference(
        "multimodal", bundle_root=found, features=own["features"], output_dir=tmp_path / "new"
    )
    assert new.predictions.session_id.tolist() == table.session_id.tolist()


def test_a_trained_network_is_stacked_under_torchrun(study, start_bundle, tmp_path):
    own = settings(
        study, inputs="t1=*_T1w.nii.gz; rest=*_timeseries.npy", model="mhatc; t1=intensity_ridge", epochs=1
    )
    job = start_bundle(
        "multimodal", "train", ("--standalone", "--nproc_per_node", 2), output_dir=tmp_path, **own
    )
    output = job.communicate(timeout=240)[0]
    assert job.returncode == 0, output
    run = ntx.open_run(tmp_path)
    assert run.inputs["rest"].metrics["chosen_epoch"] == 1
    again = ntx.evaluate("multimodal", bundle_root=run, output_dir=tmp_path.with_name("again"))
    assert again.predictions.prob_planted.tolist() == pytest.approx(run.predictions.prob_planted, abs=1e-5)


def test_check_lists_who_has_which_input(study, capsys):
    ntx.check("multimodal", **settings(study))
    said = capsys.readouterr().out
    assert "t1 48, rest 52, features 60" in said and "Without t1 and rest (1): sub-034" in said


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": "t1=*_T1w.nii.gz; dwi=*_dwi.nii.gz"}, "The input dwi .* matches no file"),
        ({"inputs": "both=*/images/sub-*"}, "mixes time series and volumes"),
        ({"inputs": "a=*.npy; b=*series.npy", "model": None}, "The inputs a and b both take"),
        ({"inputs": "t1=*.nii.gz, rest=*.npy"}, "semicolons"),
        ({"model": "rest=minit"}, "rest is time series, which minit does not suit"),
        ({"model": "t2=minit"}, "no input 't2'"),
        ({"epochs": 3}, "no gradient descent. Leave epochs"),
        ({"inputs": "rest=*.npy", "model": None, "img_size": 32}, "uses img_size"),
        ({"tune": "epochs=1,2"}, "Leave tune unset"),
    ],
)
def test_bad_inputs_and_settings_without_effect_are_refused(study, change, message):
    with pytest.raises(InputError, match=message):
        ntx.check("multimodal", **settings(study, **change))


def test_requests_that_could_do_nothing_are_refused(study, pooled, others, tmp_path):
    with pytest.raises(InputError, match="up to 50 letters"):
        ntx.train("multimodal", **settings(study, inputs={"x" * 300: INPUTS["rest"]}), output_dir=tmp_path)
    with pytest.raises(InputError, match="no view 'network'"):
        ntx.embed("multimodal", dataset_dir=study, inputs=INPUTS, views="network", output_dir=tmp_path)
    with pytest.raises(InputError, match="allow to missing_input"):
        ntx.evaluate("multimodal", bundle_root=pooled, **others | {"features": None}, output_dir=tmp_path)
