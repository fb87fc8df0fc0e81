"""`harmonise` in the jobs, on a synthetic cohort of four sites."""

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series
from monai_neurotx.utils.errors import InputError


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Each site mixes the regions and shifts the table in its own way. Site D is kept out of `home.tsv`."""
    folder, random = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    write_synthetic_series(folder, count=96, regions=12)
    table = pd.read_table(folder / "participants.tsv")
    number = np.arange(96) // 2 % 4
    table["site"], table["age"] = np.array([*"ABCD"])[number], random.uniform(20, 60, 96).round(1)
    mixing = np.eye(12) + 0.15 * random.normal(size=(4, 12, 12))
    for image, site in zip(table.image, number, strict=True):
        np.save(folder / image, np.load(folder / image) @ mixing[site])
    values = (
        random.normal(size=(96, 6))
        + 3 * random.normal(size=(4, 6))[number]
        + 2 * table.severity.to_numpy()[:, None]
    )
    pd.DataFrame(values, table.participant_id).add_prefix("f").to_csv(folder / "features.csv")
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    table[table.site != "D"].to_csv(folder / "home.tsv", sep="\t", index=False)
    table[table.site == "D"].drop(columns="group").to_csv(folder / "away.tsv", sep="\t", index=False)
    return folder


def settings(sites, **more):
    given = {"dataset_dir": sites, "target": "group", "model": "connectome_ridge", "harmonise": "site"}
    return given | {"features": sites / "features.csv", "covariates": "age"} | more


@pytest.fixture(scope="module")
def pooled(sites, tmp_path_factory):
    own = settings(sites, participants=sites / "home.tsv", folds=2, model="mhatc_plus", epochs=1)
    own["harmonize"] = own.pop("harmonise")
    return ntx.crossval("mhatc", output_dir=tmp_path_factory.mktemp("pooled"), **own)


def test_the_site_is_no_longer_told_and_the_report_says_so(pooled):
    for found in pooled.metrics["harmonisation"]["site_prediction"].values():
        assert found["before"] > 0.75 and found["after"] < 0.55 and found["chance"] == pytest.approx(1 / 3)
    assert pooled.metrics["test"]["auc"] > 0.9 and not pooled.metrics["harmonisation"]["new_sites"]
    assert "before and after ComBat" in (pooled.path / "report.html").read_text()
    methods = (pooled.path / "methods.md").read_text()
    assert "kept the effects of age" in methods and "the sites differ in" not in methods


def test_sites_that_differ_in_the_target_get_a_warning_which_stays_out_of_the_results(sites, tmp_path):
    """The columns go by their usual names too."""
    table = pd.read_table(sites / "participants.tsv")
    table = table.assign(age=table.age + 40 * (table.site < "C")).rename(
        columns={"age": "AGE_AT_SCAN", "site": "SITE_ID"}
    )
    own = settings(sites, participants=table, target="age", task="regression", covariates=None, folds=2)
    found = ntx.crossval("mhatc", output_dir=tmp_path, **own)
    results, cautions = (found.path / "methods.md").read_text().split("# Cautions for the author")
    assert found.metrics["target"] == "AGE_AT_SCAN"
    assert "ComBat removes that difference too" in cautions and "Warning" not in results
    assert "may explain this score" not in cautions


def test_a_prediction_is_the_same_alone_and_in_an_export(pooled, sites, tmp_path):
    fold, table = pooled.folds[0], pd.read_table(sites / "home.tsv")
    one = table[table.participant_id == fold.predictions.participant_id[0]].rename(columns={"age": "AGE"})
    exported = ntx.export("mhatc", bundle_root=fold, output_dir=tmp_path)
    found = exported.predict(
        sites, participants=one.assign(site=one.site.str.lower()), features=sites / "features.csv"
    )
    assert found.prob_planted[0] == pytest.approx(fold.predictions.prob_planted[0], abs=1e-5)


def test_a_new_site_is_refused_until_adapt_has_estimated_it_without_labels(pooled, sites, tmp_path):
    away = {"participants": sites / "away.tsv", "features": sites / "features.csv"}
    with pytest.raises(InputError, match=r"does not know D\. Run adapt"):
        pooled.predict(sites, **away)
    adapted = ntx.adapt("mhatc", bundle_root=pooled, dataset_dir=sites, output_dir=tmp_path / "run", **away)
    assert adapted.predict(sites, **away).prob_planted.tolist() == pytest.approx(
        adapted.predictions.prob_planted, abs=1e-5
    )
    found = ntx.evaluate(
        "mhatc",
        bundle_root=adapted,
        dataset_dir=sites,
        select="site = D",
        features=away["features"],
        output_dir=tmp_path / "score",
    )
    assert found.metrics["test"]["accuracy"] > 0.85 and found.metrics["harmonisation"]["new_sites"] == ["D"]
    assert found.metrics["adaptation"]["source"] == str(pooled.path.resolve())
    assert found.metrics["scored"] == "scans"  # not unseen ones: it was adapted on them


def test_a_held_out_site_is_estimated_from_its_scans_and_not_from_its_labels(sites, tmp_path):
    table = pd.read_table(sites / "participants.tsv").rename(columns={"site": "SITE_ID"})
    swapped = table.assign(group=table.group.where(table.SITE_ID != "D", table.group[::-1].to_numpy()))
    first, second = (
        ntx.train(
            "mhatc",
            **settings(sites, participants=own, hold_out="site", fold="D", output_dir=tmp_path / name),
        )
        for name, own in (("true", table), ("swapped", swapped))
    )
    assert first.predictions.prob_planted.tolist() == pytest.approx(second.predictions.prob_planted, abs=1e-6)
    assert first.metrics["test"]["accuracy"] > 0.85
    assert "estimated this site from its own scans" in (first.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"harmonise": "group"}, "is the target"),
        ({"harmonise": "age"}, "needs 5 participants of each site"),
        ({"select": "site = A"}, "nothing to harmonise"),
        ({"harmonize": "age"}, "one setting"),
        ({"model": "mhatc", "features": None}, "mhatc has none"),
    ],
)
def test_what_combat_cannot_do_is_refused(sites, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        ntx.train("mhatc", output_dir=tmp_path, **settings(sites, **change))
