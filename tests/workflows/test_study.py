"""A whole study, as a reviewer would question it, on synthetic cohorts."""

import gzip
import json
import re
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series
from monai_neurotx.workflows.steps import permutations

COUNT = 160


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The scans show `group` and `severity`. `echo` agrees with `group` in 85% of the participants."""
    folder, random = tmp_path_factory.mktemp("private_folder"), np.random.default_rng(1)
    write_synthetic_series(folder, count=COUNT, regions=12)
    table = pd.read_table(folder / "participants.tsv")
    table["echo"] = np.where((table.group == "planted") ^ (random.random(COUNT) < 0.15), "planted", "control")
    table["age"] = (20 + 40 * table.severity + random.uniform(0, 25, COUNT)).round(1)
    table["sex"], table["family"] = random.choice(["F", "M"], COUNT), np.arange(COUNT) // 2
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    numbers = {"Measure:volume": table.participant_id, "cortex": table.age + random.normal(0, 8, COUNT)}
    pd.DataFrame(numbers).to_csv(folder / "aseg.txt", sep="\t", index=False)
    return folder, table


@pytest.fixture(scope="module")
def brain_age(cohort, tmp_path_factory):
    return ntx.crossval(
        "mhatc",
        dataset_dir=cohort[0],
        target="age",
        task="regression",
        covariates="sex,site",
        group_by="family",
        features=cohort[0] / "aseg.txt",
        select="participant_id != sub-007",
        folds=3,
        epochs=1,
        output_dir=tmp_path_factory.mktemp("private_run"),
    )


@pytest.mark.parametrize(("target", "site"), [("echo", "group"), ("group", "echo")])
def test_a_score_from_the_site_alone_does_not_survive_and_a_real_one_does(cohort, tmp_path, target, site):
    folder, table = cohort
    settings = {"dataset_dir": folder, "participants": table.assign(site=table[site]), "target": target}
    settings |= {"covariates": "site", "folds": 3, "epochs": 1}
    raw = ntx.crossval("mhatc", **settings, output_dir=tmp_path / "raw")
    weighed = ntx.crossval("mhatc", **settings, deconfound=True, output_dir=tmp_path / "weighed").metrics
    checked = [raw.metrics["adjusted"]["auc"], weighed["test"]["auc"]]
    assert min(raw.metrics["test"]["auc"], raw.metrics["confounds"]["covariates"]["auc"]) > 0.75
    if target == "echo":
        # Only 20 participants differ from their site, so the adjusted AUC has a standard error of 0.1.
        assert checked[0] == pytest.approx(0.5, abs=0.25) and checked[1] == pytest.approx(0.5, abs=0.12)
        assert raw.metrics["adjusted"]["interval"][0] < 0.5
        assert raw.metrics["p_value"] > 0.05
    else:
        assert min(checked) > 0.8
        assert raw.metrics["p_value"] < 0.01
    assert ("may explain this score" in (raw.path / "report.html").read_text()) == (target == "echo")
    assert raw.metrics["grouped_by"] == ["column:family"]


def test_brain_age_has_intervals_and_a_gap_without_a_trend(brain_age):
    found, figures = brain_age.predictions, brain_age.metrics
    np.testing.assert_allclose(found.gap, found.prediction - found.label, atol=1e-4)
    assert found.gap.corr(found.label) < -0.25
    assert abs(found.corrected_gap.corr(found.label)) < 0.12
    assert (
        0.85
        <= found.label.between(found.low, found.high).mean()
        == figures["prediction_interval"]["coverage"]
        <= 0.95
    )
    assert figures["test"]["mae"] < figures["parts"]["without_features"]["mae"]
    assert figures["baselines"]["features_ridge"]["r2"] > 0.7
    assert found.groupby(found.participant_id.str[4:].astype(int) // 2).fold.nunique().max() == 1


def test_the_files_for_a_paper_say_what_was_done(brain_age, cohort, volume_run):
    text = (brain_age.path / "methods.md").read_text()
    done = (
        "159 synthetic scans",
        "3-fold",
        "same family",
        "1 further feature.",
        "Nadeau C",
        "partial correlation",
        "Jha RR",
        "MONAI 1.",
    )
    assert [words for words in done if words not in text] == []
    assert not re.search("participants were weighted|Ojala|fMRIPrep|deepbet", text)
    assert "used as they were given" in (volume_run / "methods.md").read_text()
    table = cohort[1].query("participant_id != 'sub-007'")
    row = pd.read_table(brain_age.path / "demographics_by_split.tsv").iloc[0]
    assert (row.participants, row["sex: F"]) == (159, (table.sex == "F").sum())
    assert [row["age: mean"], row["age: sd"]] == pytest.approx([table.age.mean(), table.age.std()], abs=0.01)
    splits = pd.read_table(volume_run / "cohort.tsv").groupby(["split", "label"]).size()
    rows = pd.read_table(volume_run / "demographics_by_split.tsv").set_index(["split", "class"])
    assert rows.participants[splits.index].tolist() == splits.tolist()
    dots = ElementTree.parse(brain_age.path / "figures" / "predicted_against_true.svg").findall(
        ".//*[@id='scans']//{*}use"
    )
    assert len(dots) == 159
    for name in ("baselines", "roc_curve", "confusion_matrix", "calibration", "loss"):
        assert "Synthetic data" in "".join(
            ElementTree.parse(volume_run / "figures" / f"{name}.svg").getroot().itertext()
        )


def test_a_run_with_features_asks_for_them_and_one_without_refuses_them(brain_age, cohort, series_run):
    with pytest.raises(ntx.InputError, match=r"needs 1 features .*cortex.* Set features"):
        brain_age.predict(cohort[0])
    with pytest.raises(ntx.InputError, match="trained without features"):
        ntx.open_run(series_run).predict(cohort[0], features=cohort[0] / "aseg.txt")


@pytest.mark.parametrize(("factor", "words"), [(1, None), (1000, "another unit")])
def test_features_that_are_not_as_in_training_are_named(brain_age, cohort, tmp_path, factor, words):
    table = pd.read_table(cohort[0] / "aseg.txt", header=0, names=["ID", "cortex"])
    table.assign(cortex=table.cortex * factor, other=1)[20:].to_csv(tmp_path / "new.csv")  # with its index
    given = {"bundle_root": brain_age.folds["0"], "features": tmp_path / "new.csv", "allow": "feature_units"}
    found = ntx.evaluate("mhatc", **given, output_dir=tmp_path / "out")
    lacking, *doubts = (line for line in found.metrics["warnings"] if "training range" not in line)
    flags = found.predictions.qc_flags.fillna("")
    assert lacking.startswith(f"{flags.str.contains('no features').sum()} of {len(flags)} scans")
    assert [words in line for line in doubts] == [True] * bool(words)
    assert flags.str.contains("doubtful features").any() == (factor == 1000)
    assert flags.str.contains("features").all() == bool(words)
    assert "sub-" not in (found.path / "methods.md").read_text()


def test_the_site_can_be_the_target_and_sex_can_have_several_spellings(cohort, tmp_path):
    table = cohort[1][:60].assign(site=cohort[1].group, sex=["M", "male", "F", "Female", "f"] * 12)
    settings = {"dataset_dir": cohort[0], "participants": table, "target": "site", "folds": 2, "epochs": 1}
    found = ntx.crossval("mhatc", **settings, output_dir=tmp_path)
    assert found.metrics["p_value"] < 0.01 and "site" not in found.metrics["confounds"]
    assert sorted(own["n"] for own in found.metrics["by_sex"].values()) == [24, 36]
    counts = pd.read_table(tmp_path / "demographics.tsv", index_col=0).filter(like="sex: ", axis=0)
    assert counts["all (n = 60)"].tolist() == ["36 (60%)", "24 (40%)"]
    held = np.mean([fold.metrics["validation"]["n"] for fold in found.folds.values()])
    assert f"{held:.0f} scans of each training part" in (tmp_path / "methods.md").read_text()


def test_a_fold_evaluated_again_gives_its_own_results(brain_age, tmp_path):
    fold = brain_age.folds["1"]
    again = ntx.evaluate("mhatc", bundle_root=fold, output_dir=tmp_path)
    pd.testing.assert_frame_equal(again.predictions, fold.predictions, atol=1e-4)
    for key in ("p_value", "adjusted", "confounds"):
        assert str(again.metrics[key])[:20] == str(fold.metrics[key])[:20]


def test_a_cross_validation_predicts_the_mean_of_its_folds(brain_age, cohort, run_bundle, tmp_path):
    given = {"features": cohort[0] / "aseg.txt"}
    run_bundle(
        "mhatc", "inference", bundle_root=brain_age.path, dataset_dir=cohort[0], output_dir=tmp_path, **given
    )
    each = [fold.predict(cohort[0], **given).prediction for fold in brain_age.folds.values()]
    np.testing.assert_allclose(
        pd.read_table(tmp_path / "predictions.tsv").prediction, sum(each) / 3, atol=1e-4
    )
    with pytest.raises(ntx.InputError, match=r"learnt from 159.*select or participants"):
        ntx.evaluate(
            "mhatc", bundle_root=brain_age, dataset_dir=cohort[0], output_dir=tmp_path / "e", **given
        )


def contents(folder):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        yield path.name, gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from ((f"{path.name}/{name}", archive.read(name)) for name in archive.namelist())


@pytest.mark.parametrize("kind", ["ensemble", "volumes"])
def test_an_export_predicts_the_same_and_names_nobody(
    brain_age, cohort, volume_run, volume_cohort, tmp_path, kind
):
    bundle, source, scans, given = {
        "ensemble": ("mhatc", brain_age, cohort[0], {"features": cohort[0] / "aseg.txt"}),
        "volumes": ("minit", ntx.open_run(volume_run), volume_cohort, {}),
    }[kind]
    exported = ntx.export(bundle, bundle_root=source, output_dir=tmp_path / "out")
    rows = pd.read_table(next(source.path.rglob("cohort.tsv")))
    secrets = {"sub-0", "sub-1", scans.name, source.path.name, str(scans.parent), *rows.digests[0].split()}
    for name, content in contents(exported.path):
        found = [
            s for s in secrets for code in ("utf-8", "utf-32-le") if s.encode(code) in content or s in name
        ]
        assert not found, name
    moved = ntx.open_run(shutil.move(exported.path, tmp_path / "moved"))
    found, wanted = moved.predict(scans, **given), source.predict(scans, **given)
    assert found.seen.isna().all() and wanted.seen.any()  # so only the source withholds their gaps
    alike = wanted.columns.difference(["seen", "gap", "corrected_gap", "gap_z"])
    pd.testing.assert_frame_equal(found[alike], wanted[alike], atol=1e-5, rtol=0)
    scored = ntx.evaluate(
        bundle, bundle_root=moved, dataset_dir=scans, output_dir=tmp_path / "scored", **given
    )
    assert "unseen" not in scored.metrics["scored"]


def test_an_export_is_refused_where_it_would_leak(series_run, tmp_path):
    with pytest.raises(ntx.InputError, match="already holds"):
        ntx.export("mhatc", bundle_root=series_run, output_dir=series_run)
    path = shutil.copytree(series_run, tmp_path / "run") / "configs" / "train.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"note": {"skip": "sub-003"}}))
    with pytest.raises(ntx.InputError, match="note#skip"):
        ntx.export("mhatc", bundle_root=tmp_path / "run", output_dir=tmp_path / "out")


def test_permutations_resume_and_rank_the_true_score(series_cohort, tmp_path, monkeypatch):
    settings = {"dataset_dir": series_cohort, "target": "severity", "task": "regression", "epochs": 1}
    settings |= {"permutations": 3, "output_dir": tmp_path, "resume": True}
    fit, calls = permutations.fit_fold, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(permutations, "fit_fold", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ntx.train("mhatc", **settings)
    assert "refit_p_value" not in ntx.open_run(tmp_path).metrics
    assert "refit_p_value" not in ntx.train("mhatc", **settings, permutation=2).metrics
    figures = ntx.train("mhatc", **settings).metrics
    assert len(calls) == 4
    assert (figures["refit_p_value"], len(set(figures["permutations"]))) == (1 / 4, 3)
    assert min(figures["permutations"]) > figures["test"]["mae"]
    assert "Ojala" in (tmp_path / "methods.md").read_text()
    with pytest.raises(ntx.InputError, match="other settings or data"):
        ntx.train("mhatc", **settings | {"epochs": 2}, permutation=0)


@pytest.mark.parametrize(
    ("bundle", "settings", "message"),
    [
        ("mhatc", {"confounds": "AGE_AT_SCAN,SEX"}, "set covariates"),
        ("minit", {"confounds": "AGE_AT_SCAN,SEX"}, "set covariates"),
        ("mhatc", {"deconfound": True}, "needs covariates"),
        ("mhatc", {"covariates": "group"}, "is the target"),
        ("mhatc", {"select": "family != 1,2"}, "write in or not in"),
        ("mhatc", {"permutation": 0}, "permutations must be above 0"),
        ("mhatc", {"hold_out": "sex", "group_by": "family"}, "hold_out parts"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(cohort, bundle, settings, message):
    with pytest.raises(ntx.InputError, match=message):
        ntx.check(bundle, dataset_dir=cohort[0], target="group", **settings)


def test_abides_classes_are_shown_in_words_and_keep_their_columns(cohort, tmp_path):
    table = cohort[1][:40].rename(columns={"participant_id": "FILE_ID"}).assign(DX_GROUP=[1, 2] * 20)
    run = ntx.train("mhatc", dataset_dir=cohort[0], participants=table, epochs=1, output_dir=tmp_path)
    assert list(run.predictions.filter(like="prob_")) == ["prob_1", "prob_2"]
    assert ">autism<" in (tmp_path / "figures" / "confusion_matrix.svg").read_text()
    text = (tmp_path / "methods.md").read_text()
    assert "We predicted diagnosis" in text and "20 autism and 20 control" in text and "DX_GROUP" not in text
