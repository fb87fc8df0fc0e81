"""With the default settings, a job mends, refuses or withholds what would make its result wrong."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import monai_neurotx as ntx

RIDGE = {"model": "connectome_ridge", "workers": 1}


def write(folder, series, ids=None, **columns):
    folder.mkdir()
    ids = ids or [f"p{number:03}" for number in range(len(series))]
    for name, values in zip(ids, series, strict=True):
        np.save(folder / f"{name}.npy", values.astype("f4"))
    pd.DataFrame({"participant_id": ids, **columns}).to_csv(
        folder / "participants.tsv", sep="\t", index=False
    )
    return folder


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 100, 12))


def coin_flips(count, seed=0):
    return np.random.default_rng(seed).permutation(np.resize(["control", "patient"], count))


def outcomes(metrics):
    return {found["check"]: (found["outcome"], found["participants"]) for found in metrics["findings"]}


def test_twins_who_share_a_coin_flip_score_at_chance_unless_grouping_is_off(tmp_path):
    mixing = np.eye(12) + 0.2 * np.random.default_rng(1).normal(size=(30, 12, 12))
    series = noise(60) @ mixing.repeat(2, axis=0)
    data = write(tmp_path / "data", series, group=coin_flips(30).repeat(2), FamilyID=np.arange(60) // 2)
    grouped, apart = (
        ntx.crossval(
            "mhatc", dataset_dir=data, output_dir=tmp_path / name, target="group", folds=3, **RIDGE, **more
        )
        for name, more in (("grouped", {}), ("apart", {"group_by": "none"}))
    )
    folds = grouped.predictions.sort_values("participant_id").fold.to_numpy()
    assert (folds[::2] == folds[1::2]).all()
    assert grouped.metrics["intervals"]["auc"][0] < 0.5 < 0.8 < apart.metrics["intervals"]["auc"][0]


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """A run, its cohort's table, and that cohort."""
    folder = tmp_path_factory.mktemp("aged")
    columns = {"age": np.random.default_rng(0).uniform(20, 60, 40).round(1), "sex": coin_flips(40, 1)}
    data = write(folder / "data", noise(40), **columns)
    run = ntx.train(
        "mhatc", dataset_dir=data, output_dir=folder / "run", target="age", task="regression", **RIDGE
    )
    return run, columns, data


@pytest.mark.parametrize("name", ["p{:03}", "p{:03}_MR2"])
def test_a_second_visit_of_the_training_participants_is_refused_unless_allowed(aged, tmp_path, name):
    run, columns, _ = aged
    later = columns | {"age": columns["age"] + np.random.default_rng(2).uniform(1, 3, 40).round(1)}
    data = write(tmp_path / "later", noise(40, 1), [name.format(n) for n in range(40)], **later)
    settings = {"bundle_root": run.path, "dataset_dir": data, "output_dir": tmp_path / "out"}
    with pytest.raises(ntx.InputError, match=r"learnt from 36 .*allow to seen_participants"):
        ntx.evaluate("mhatc", **settings)
    assert ntx.evaluate("mhatc", allow="seen_participants", **settings).metrics["seen_participants"] == 36


def test_strangers_who_are_numbered_alike_get_gaps_within_the_training_range(aged, tmp_path):
    ages = np.append(np.random.default_rng(5).uniform(25, 55, 28).round(1), [8, 85])
    data = write(tmp_path / "new", noise(30, 2), age=ages, sex=coin_flips(30, 7))
    found = ntx.evaluate("mhatc", bundle_root=aged[0].path, dataset_dir=data, output_dir=tmp_path / "out")
    table = found.predictions
    assert not table.seen.any()
    np.testing.assert_allclose(table.gap[:28], (table.prediction - ages)[:28], atol=1e-5)
    assert table[["gap", "corrected_gap", "gap_z"]][28:].isna().all(axis=None)


def test_inference_marks_whom_the_run_learnt_from_and_gives_them_no_gap(aged):
    run, _, data = aged
    table = run.predict(data).merge(pd.read_table(run.path / "splits.tsv"))
    assert table.seen.tolist() == table.gap.isna().tolist() == (table.split != "test").tolist()


def test_a_broken_scan_gets_no_prediction_and_the_others_keep_theirs(aged, tmp_path):
    series = noise(3, 3)
    whole = aged[0].predict(write(tmp_path / "whole", series))
    series[1, :, 4:] = 0
    data = write(tmp_path / "broken", series)
    table = ntx.inference(
        "mhatc", bundle_root=aged[0].path, dataset_dir=data, output_dir=tmp_path / "out"
    ).predictions
    assert (
        table.withheld.notna().tolist()
        == table.prediction.isna().tolist()
        == table.low.isna().tolist()
        == [False, True, False]
    )
    np.testing.assert_allclose(table.prediction[[0, 2]], whole.prediction[[0, 2]])
    assert aged[0].predict(data, allow="broken_scans").prediction.notna().all()
    with pytest.raises(ntx.InputError, match="Every scan looks broken"):
        aged[0].predict(data / "p001.npy")


@pytest.mark.parametrize(
    ("broken", "kept", "refusal"),
    [
        (range(12), 4, "is many.*failed_scans"),
        (range(1, 20, 2), 4, "goes with group.*failed_scans"),
        (range(1, 40, 2), 10, "learn the damage.*broken_scans"),
    ],
)
def test_damage_that_is_common_or_goes_with_the_label_is_refused(tmp_path, broken, kept, refusal):
    series = noise(100)
    series[broken, :, kept:] = 0
    data = write(tmp_path / "data", series, group=["control", "patient"] * 50)
    with pytest.raises(ntx.InputError, match=refusal):
        ntx.check("mhatc", dataset_dir=data, target="group")


def test_a_few_broken_scans_are_left_out_and_a_failed_one_only_if_allowed(tmp_path):
    series = noise(40)
    series[3, :, 4:] = 0
    data = write(tmp_path / "data", series, group=coin_flips(40))
    (data / "p007.npy").write_text("no series")
    settings = {"dataset_dir": data, "output_dir": tmp_path / "run", "target": "group", **RIDGE}
    with pytest.raises(ntx.InputError, match=r"p007.*allow to failed_scans"):
        ntx.train("mhatc", **settings)
    run = ntx.train("mhatc", allow="failed_scans", **settings)
    assert {entry["participant_id"] for entry in run.metrics["excluded"]} == {"p003", "p007"}
    assert len(pd.read_table(run.path / "splits.tsv")) == 38
    assert outcomes(run.metrics) == {"failed_scans": ("allowed", 1), "broken_scans": ("withheld", 1)}
    assert all(found["text"] in (run.path / "methods.md").read_text() for found in run.metrics["findings"])
    with pytest.raises(ntx.InputError, match="nearest is 'failed_scans'"):
        ntx.check("mhatc", dataset_dir=data, target="group", allow="failed_scan")


def test_scans_that_show_only_the_hospital_score_at_chance_within_it(tmp_path):
    labels = np.arange(100) % 2
    sites = np.where(np.random.default_rng(1).random(100) < 0.85, labels, 1 - labels)
    series = noise(100)
    series[:, :, 3] += sites[:, None] * series[:, :, 2]
    data = write(tmp_path / "data", series, group=labels, Hospital=np.array(["A", "B"])[sites])
    run = ntx.crossval(
        "mhatc", dataset_dir=data, output_dir=tmp_path / "run", target="group", folds=3, **RIDGE
    )
    table = run.predictions.sort_values("participant_id")
    aucs = [roc_auc_score(labels[sites == k], table.prob_1[sites == k]) for k in (0, 1)]
    weights = [labels[sites == k].var() * (sites == k).sum() for k in (0, 1)]
    within = run.metrics["within_site"]
    assert within["auc"] == pytest.approx(np.average(aucs, weights=weights))
    assert within["intervals"]["auc"][0] < 0.5 < within["intervals"]["auc"][1]
    assert run.metrics["test"]["auc"] > 0.75 and run.metrics["p_value"] > 0.05


def test_a_label_that_the_site_tells_is_refused(tmp_path):
    data = write(tmp_path / "data", noise(30), group=list("aab") * 10, centre=list("XYZ") * 10)
    with pytest.raises(ntx.InputError, match="allow to site_is_label"):
        ntx.check("mhatc", dataset_dir=data, target="group")
    ntx.check("mhatc", dataset_dir=data, target="centre")


def test_a_participant_with_one_broken_input_is_scored_from_the_other(tmp_path):
    series = noise(40)
    series[3, :, 4:] = 0
    data = write(tmp_path / "data", series, group=coin_flips(40))
    volumes = {"participant_id": [f"p{n:03}" for n in range(40)], "volume": noise(40, 1)[:, 0, 0]}
    pd.DataFrame(volumes).to_csv(data / "volumes.csv", index=False)
    settings = {
        "dataset_dir": data,
        "inputs": "rest=*.npy; sizes=volumes.csv",
        "target": "group",
    }
    run = ntx.crossval("multimodal", output_dir=tmp_path / "run", folds=2, **settings, **RIDGE)
    used = run.predictions.set_index("participant_id").inputs_used
    assert used.pop("p003") == "sizes" and set(used) == {"rest,sizes"}
    assert run.metrics["shuffled_within"] == ["available inputs"]


def test_brain_age_knows_its_own_head_and_gives_none_to_one_that_is_upside_down(real_data, tmp_path):
    head = nib.as_closest_canonical(nib.load(real_data / "ds002748" / "t1" / "sub-01_T1w.nii.gz"))
    voxels = head.get_fdata(dtype="f4")
    (tmp_path / "data").mkdir()
    for name, volume in {"a": voxels[:, :, ::-1], "b": voxels}.items():
        nib.save(nib.Nifti1Image(volume, head.affine), tmp_path / "data" / f"sub-{name}_T1w.nii")
    settings = {"dataset_dir": tmp_path / "data", "output_dir": tmp_path / "out", "workers": 1}
    table = ntx.inference("minit", bundle_root="brain_age", **settings).predictions
    assert table.prediction.notna().tolist() == table.withheld.isna().tolist() == [False, True]
    assert table.seen[1]
