import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, confusion_matrix, roc_auc_score

from monai_neurotx.data.demo import PLANTED_CENTRE, planted_ball
from monai_neurotx.reporting.headline import headline

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
)


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def words(page):
    """What a reader sees, on one line."""
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def summary_of(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def folds(run_bundle, series_cohort, tmp_path_factory):
    """Cross-validation of three classes with markup for names, and one participant without a label."""
    data = shutil.copytree(series_cohort, tmp_path_factory.mktemp("marked") / "data")
    rows = pd.read_csv(data / "participants.tsv", sep="\t")
    rows["group"] = np.resize(["<b>", "{{ 1 + 1 }}", '"><script>'], len(rows))
    rows["sex"] = np.resize(["<i>", "F"], len(rows))
    rows.loc[0, ["participant_id", "group"]] = "<u>", "n/a"
    rows.to_csv(data / "participants.tsv", sep="\t", index=False)
    settings = {"target": "group", "folds": 2, "epochs": 1}
    return run_bundle("mhatc", "crossval", dataset_dir=data, output_dir=data.with_name("out"), **settings)


def test_the_page_leads_with_the_headline_and_gives_every_rival_its_interval(series_run):
    shown, summary = words(page_of(series_run)), summary_of(series_run)
    assert " ".join(headline(summary)) in shown.split("Beside the baselines")[0]
    names = {"linear_path": "without the transformer", "tangent_ridge": "tangent_ridge", "site": "site alone"}
    for key, name in names.items():
        figures = (summary["parts"] | summary["baselines"] | summary["confounds"])[key]
        low, high = summary["other_intervals"][key]["auc"]
        difference = summary["differences"][key]["auc"]["value"]
        assert f"{name} {figures['auc']:.3f} ({low:.3f} to {high:.3f}) {difference:+.3f}" in shown
    assert "seed 0" in shown and "scikit-learn" in shown


def texts_of(figure):
    return [element.text for element in ElementTree.parse(figure).findall(".//{*}text")]


def test_the_drawn_curves_and_counts_are_those_of_the_predictions(folds):
    classes, rows = summary_of(folds)["classes"], pd.read_table(folds / "predictions.tsv")
    for name in classes:
        area = roc_auc_score(rows.label == name, rows[f"prob_{name}"])
        assert f"AUC {area:.3f}: {name}" in texts_of(folds / "figures" / "roc_curve.svg")
    counts = [int(text) for text in texts_of(folds / "figures" / "confusion_matrix.svg") if text.isdigit()]
    assert counts == confusion_matrix(rows.label, rows.prediction, labels=classes).ravel().tolist()


def test_the_page_shows_each_file_of_figures_and_a_fold_draws_none(folds):
    drawn = {base64.b64encode(path.read_bytes()).decode() for path in folds.glob("figures/*")}
    assert len(drawn) > 6 and drawn == set(re.findall('base64,([^"]*)', page_of(folds)))
    assert not list(folds.glob("folds/*/figures/*")) and "<img" not in page_of(folds / "folds" / "0")


def test_cross_validation_pools_the_folds_saliency_and_lists_who_was_left_out(folds):
    scans = sum(np.load(path)["count"] for path in folds.glob("folds/*/models/saliency.npz"))
    assert f"group mean over {scans} of" in page_of(folds)
    assert "1 left out: no group <u>" in words(page_of(folds))


def test_the_page_shows_the_figure_of_saliency_with_its_slices_sign_and_scans(volume_run):
    drawn = (volume_run / "figures" / "saliency.svg").read_bytes()
    assert base64.b64encode(drawn).decode() in page_of(volume_run)
    place = [int(re.search(rf">{axis}=(-?\d+)<", drawn.decode())[1]) for axis in "xyz"]
    assert np.linalg.norm(np.subtract(place, PLANTED_CENTRE)) < 20
    assert b"brighter: towards planted" in drawn and b"over 4 scans" in drawn
    signed = np.load(volume_run / "models" / "saliency.npz")["signed"]
    assert signed[planted_ball(32)].mean() < -0.2 * np.abs(signed).max()  # the planted ball is darker


def test_the_legends_give_the_area_under_each_curve_and_the_brier_score(series_run):
    rows, figures = pd.read_table(series_run / "predictions.tsv"), series_run / "figures"
    positive = rows.label == "planted"
    assert f"AUC {roc_auc_score(positive, rows.prob_planted):.3f}" in (figures / "roc_curve.svg").read_text()
    brier = brier_score_loss(positive, rows.prob_planted)
    assert f"Brier score {brier:.3f}" in (figures / "calibration.svg").read_text()


def test_evaluating_one_class_alone_still_gives_a_report(run_bundle, series_run, series_cohort, tmp_path):
    rows = pd.read_csv(series_cohort / "participants.tsv", sep="\t").query("group == 'planted'")
    rows.assign(image=[series_cohort / name for name in rows.image]).to_csv(tmp_path / "one.csv", index=False)
    settings = {"dataset_dir": series_cohort, "participants": tmp_path / "one.csv", "split": "test"}
    out = run_bundle("mhatc", "evaluate", bundle_root=series_run, output_dir=tmp_path / "out", **settings)
    shown = words(page_of(out))
    assert " ".join(headline(summary_of(out))) in shown
    assert "ROC curve" not in shown and "Validation AUC" in shown and "split test" in shown


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_chromium_shows_markup_as_text_with_no_error_and_no_outside_resource(folds, tmp_path):
    command = [
        "chromium",
        *FLAGS.split(),
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    opened = subprocess.run(
        [*command, (folds / "report.html").as_uri()], capture_output=True, text=True, timeout=300, check=True
    )
    # The page's policy forbids scripts and outside resources, so trying one would reach the console.
    assert "default-src 'none'" in opened.stdout and "CONSOLE" not in opened.stderr
    assert not re.search(r"<(b|i|u|script|link)\b", opened.stdout)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', opened.stdout))
    assert all(name in words(opened.stdout) for name in ("<b>", "<i>", "{{ 1 + 1 }}", '"><script>'))
