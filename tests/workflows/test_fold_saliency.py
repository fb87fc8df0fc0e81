"""Saliency of a cross-validation's folder, on synthetic data."""

import html
import json
from pathlib import Path
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import monai_neurotx as ntx
from monai_neurotx.data.demo import (
    PLANTED_CENTRE,
    planted_ball,
    write_synthetic_series,
    write_synthetic_volumes,
)
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.explain.connections import connection_saliency, region_importance
from monai_neurotx.modalities import modality_of
from monai_neurotx.modalities.volumes.saliency import attributions
from monai_neurotx.runs.run import SALIENCY, Run
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.arrays import load_arrays

NAMES = ["<b>", r"$\oops$", *(f"area {letter}" for letter in "cdefghijkl")]


def table(path):
    return pd.read_csv(path, sep="\t", dtype={"fold": str})


def scan_at(path):
    return Scan("any", Path(path), image=Path(path))


def folds_of(bundle, data, **settings):
    given = {"target": "group", "folds": 2, "epochs": 1, "augment": False, **settings}
    return ntx.crossval(bundle, dataset_dir=data, output_dir=data.with_name("folds"), **given)


@pytest.fixture(scope="module")
def series_folds(tmp_path_factory):
    """One scan has an empty region, and the table of names is gone once the folds are trained."""
    write_synthetic_series(data := tmp_path_factory.mktemp("series_folds") / "data", count=32, regions=12)
    damaged = data / table(data / "participants.tsv").image[0]
    np.save(damaged, np.load(damaged) * (np.arange(12) != 11))
    names = data.with_name("names.csv")
    pd.DataFrame({"index": range(1, 13), "name": NAMES, "network": ["<i>", "odd"] * 6}).to_csv(names)
    folds = folds_of("mhatc", data, atlas_labels=names)
    names.unlink()
    return folds


@pytest.fixture(scope="module")
def series_maps(series_folds):
    return ntx.saliency(
        "mhatc", bundle_root=series_folds, output_dir=series_folds.path.with_name("maps")
    ).path


@pytest.fixture(scope="module")
def volume_folds(tmp_path_factory):
    write_synthetic_volumes(data := tmp_path_factory.mktemp("volume_folds") / "data", count=20, size=16)
    return folds_of("minit", data, model="minit_small")


def test_each_scan_is_explained_by_the_fold_that_tested_it(series_folds, series_maps):
    found, tested = (
        table(path).set_index("participant_id").sort_index()
        for path in (series_maps / "saliency.tsv", series_folds.path / "predictions.tsv")
    )
    pd.testing.assert_frame_equal(found[["fold", "prediction"]], tested[["fold", "prediction"]])
    totals = []
    for fold in series_folds.folds.values():
        load = Run.open(fold.path).loader()
        totals.append(
            sum(connection_saliency(fold.network, load(scan_at(p))) for p in fold.predictions.image)
        )
    each = np.array([region_importance(total) for total in totals])
    regions = table(series_maps / "regions.tsv").sort_values("index")
    np.testing.assert_allclose(regions.importance, region_importance(sum(totals)), atol=1e-3)
    np.testing.assert_allclose(regions.importance_sd, each.std(0, ddof=1), atol=1e-3)
    assert regions.worst_rank.tolist() == ((-each).argsort().argsort() + 1).max(0).tolist()
    stability = json.loads((series_maps / "stability.json").read_text())
    assert stability["correlation"]["regions"]["mean"] == pytest.approx(np.corrcoef(each)[0, 1], abs=1e-3)
    assert stability["scans"] == tested.fold.value_counts().to_dict()


def test_the_pattern_is_the_covariance_of_connectivity_with_the_linear_parts_output(
    series_folds, series_maps
):
    scores = Scores.load(series_folds.path / "scores.json")
    odds = np.log(scores.parts["linear_path"][:, 1] / scores.parts["linear_path"][:, 0])
    edge = [np.corrcoef(np.load(row["image"])[:, 4:6].T)[0, 1] for row in scores.rows]
    wanted = np.cov(edge, odds, ddof=0)[0, 1] / odds.std()
    assert np.loadtxt(series_maps / "pattern.tsv")[4, 5] == pytest.approx(wanted, abs=1e-3) and wanted > 0.1
    drawn = (series_folds.path / "figures" / "pattern.svg").read_text()
    assert "linear part's output, over 32 scans" in html.unescape(drawn)
    found = series_folds.metrics["map_agreement"]["connections"]["mean"]
    assert f"on average at {found:.2f}" in (series_folds.path / "report.html").read_text()
    assert f"r = {found:.2f}" in (series_folds.path / "figures" / "saliency.svg").read_text()


def test_volumes_get_signed_maps_ranked_regions_and_a_check_by_shuffled_labels(volume_folds, tmp_path):
    data = volume_folds.path.with_name("data")
    settings = {"target": "group", "model": "minit_small", "epochs": 1, "shuffle_labels": True}
    shuffled = ntx.train("minit", dataset_dir=data, **settings, output_dir=tmp_path / "shuffled")
    labels = np.where(planted_ball(32), 7, 3 * load_template(32)[1]).astype("i2")
    atlas = nib.Nifti1Image(labels, template_grid(32)).as_reoriented([[0, -1], [1, -1], [2, 1]])
    atlas.to_filename(tmp_path / "atlas.nii")
    (tmp_path / "atlas.tsv").write_text("index\tname\n3\trest\n7\tball\n")
    given = {"bundle_root": volume_folds, "atlas": tmp_path / "atlas.nii", "output_dir": tmp_path / "out"}
    out = ntx.saliency("minit", **given, shuffled_run=shuffled).path
    first = table(out / "regions.tsv").iloc[0]
    assert (first["name"], first.worst_rank) == ("ball", 1) and first.signed < 0 and first.pattern < 0
    np.testing.assert_allclose(first[["x", "y", "z"]].astype(float), PLANTED_CENTRE, atol=2)
    own, other = (nib.load(out / f"{start}pattern.nii.gz").get_fdata() for start in ("", "shuffled_"))
    mean = load_arrays(volume_folds.folds["0"].path / "models" / "reference.npz")["mean"][0]
    found, brain = json.loads((out / "stability.json").read_text()), mean > mean.mean()
    wanted = np.corrcoef(own[brain], other[brain])[0, 1]
    assert found["shuffled"]["correlation"]["pattern"] == pytest.approx(wanted, abs=1e-4)
    assert found["correlation"]["signed_voxels"]["mean"] > 0.3
    with pytest.raises(ntx.InputError, match="learnt from true labels"):
        ntx.saliency("minit", **given, shuffled_run=volume_folds, overwrite=True)


def test_the_scan_with_an_empty_region_does_not_decide_the_ranking(series_folds, series_maps):
    assert table(series_maps / "regions.tsv")["index"][0] in range(4, 10)
    leading = (series_folds.path / "report.html").read_text().split("matter most")[1].split("</th>")[0]
    assert leading.endswith(tuple(NAMES[4:10]))


def test_the_runs_names_reach_the_table_and_the_report_as_text(series_folds, series_maps):
    regions = table(series_maps / "regions.tsv").sort_values("index")
    assert (regions["name"].tolist(), regions.network.tolist()) == (NAMES, ["<i>", "odd"] * 6)
    page = (series_folds.path / "report.html").read_text()
    assert "&lt;i&gt; (6), odd (6)." in page and "<i>" not in page and "<b>" not in page
    with Image.open(series_maps / "regions.png") as picture:
        assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("name", ["series_folds", "volume_folds"])
def test_the_reports_figure_stands_alone(request, name, tmp_path):
    run = Run.open(request.getfixturevalue(name).folds["0"].path)
    modality_of(run).draw_saliency(run, load_arrays(run.path / SALIENCY), tmp_path, {})
    assert ElementTree.parse(tmp_path / "saliency.svg").findall(".//{*}image")
    text = (tmp_path / "saliency.svg").read_text()
    assert "Synthetic data" in text and ("area e" in text or "x=" in text)


def test_an_exported_ensemble_keeps_its_names_and_finds_the_planted_regions(series_folds, tmp_path):
    exported = ntx.export("mhatc", bundle_root=series_folds, output_dir=tmp_path / "run")
    scan = series_folds.predictions.image[1]
    out = ntx.saliency("mhatc", bundle_root=exported, dataset_dir=scan, output_dir=tmp_path / "out").path
    assert table(out / "regions.tsv")["name"][0] in NAMES[4:10]
    assert "fold" not in table(out / "saliency.tsv") and not (out / "stability.json").exists()


def test_an_exported_ensemble_explains_a_volume_by_its_own_output(volume_folds, tmp_path):
    exported = ntx.export("minit", bundle_root=volume_folds, output_dir=tmp_path / "run")
    run, scan = Run.open(exported.path), scan_at(volume_folds.predictions.image[0])
    settings = {"dataset_dir": scan.source, "preprocess": "none", "output_dir": tmp_path / "out"}
    out = ntx.saliency("minit", bundle_root=exported, **settings).path
    row = table(out / "saliency.tsv").iloc[0]
    wanted = attributions(run, volume_folds.network, run.loader()(scan), run.target.encode(row.group))
    np.testing.assert_allclose(nib.load(out / row.saliency).get_fdata(), wanted["saliency"], atol=1e-4)


def test_a_known_volume_gets_its_folds_map_and_a_new_one_the_mean(volume_folds, tmp_path, capsys):
    write_synthetic_volumes(tmp_path / "other", count=2, size=16, seed=5)
    known, (new, *_) = volume_folds.folds["1"].predictions.iloc[0], (tmp_path / "other").rglob("*_T1w.nii.gz")
    rows = {"participant_id": ["renamed", "new"], "image": [known.image, new], "group": "planted"}
    settings = {"dataset_dir": tmp_path, "participants": pd.DataFrame(rows), "output_dir": tmp_path / "out"}
    out = ntx.saliency("minit", bundle_root=volume_folds, **settings).path
    assert table(out / "saliency.tsv").fold.fillna("none").tolist() == ["1", "none"]
    assert "1 scans get the mean of the maps of all 2 folds.\nStability" in capsys.readouterr().out

    def map_by(fold, path):
        run, scan = Run.open(volume_folds.folds[fold].path), scan_at(path)
        return attributions(run, run.network(), run.loader()(scan), 1)["saliency"]

    wanted = {"renamed": map_by("1", known.image), "new": (map_by("0", new) + map_by("1", new)) / 2}
    for who, volume in wanted.items():
        np.testing.assert_allclose(nib.load(out / f"{who}_saliency.nii.gz").get_fdata(), volume, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"split": "train"}, "split cannot be train"), ({"network_def#bundle": "minit"}, "network_def cannot")],
)
def test_what_cannot_apply_to_folds_is_refused(series_folds, tmp_path, settings, message):
    with pytest.raises(ntx.InputError, match=message):
        ntx.saliency("mhatc", bundle_root=series_folds, output_dir=tmp_path, **settings)
