"""A real MONAI Label server on loopback, driven over HTTP. The tests share it, and run in order."""

import gzip
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import requests

from monai_neurotx.data.demo import write_synthetic_volumes
from monai_neurotx.utils.files import file_digest

pytest.importorskip("monailabel")
CLASSES = ("control", "planted")
IDS = [f"sub-{number:03d}_T1w" for number in range(10)]


def contents(folder):
    return {path: file_digest(path) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def server(volume_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("label")
    run, scans = shutil.copytree(volume_run, folder / "run"), folder / "scans"
    write_synthetic_volumes(scans, count=len(IDS), size=32, seed=1)
    (scans / "participants.tsv").unlink()
    (scans / "broken.nii.gz").write_bytes((scans / "images" / f"{IDS[0]}.nii.gz").read_bytes()[:3000])
    before, log = contents(folder), folder / "log.txt"
    words = ["label", "--bundle_root", "run", "--dataset_dir", "scans", "--port", "0"]
    with log.open("w") as stream:
        process = subprocess.Popen(
            [sys.executable, "-m", "monai_neurotx", *words], cwd=folder, stdout=stream, stderr=stream
        )
    try:
        while " at http://" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.2)
        url = "http://" + log.read_text().split(" at http://")[1].split()[0]
        session = requests.Session()
        session.trust_env = False  # no proxy

        def ask(method, path, status=200, **options):
            headers = {"Connection": "close", "Origin": "http://localhost:1"}
            response = session.request(method, url + path, headers=headers, timeout=600, **options)
            assert response.status_code == status, response.text + log.read_text()
            return response

        yield SimpleNamespace(ask=ask, url=url, run=run, scans=scans, before=before, process=process, log=log)
    finally:
        process.kill()
        process.wait()


def classify(server, image):
    return server.ask("POST", f"/infer/classify?image={image}").json()


def label(server, image, name, status=200):
    return server.ask("PUT", f"/datastore/label?image={image}", status, files={"label": ("a.txt", name)})


def predictions(run_bundle, run, scans, folder):
    run_bundle(run, "inference", dataset_dir=scans, output_dir=folder)
    return pd.read_csv(folder / "predictions.tsv", sep="\t")


def test_it_listens_on_loopback_for_no_other_web_page_and_lists_its_tasks(server):
    assert server.url.startswith("http://127.0.0.1:")
    response = server.ask("GET", "/info/")
    assert "access-control-allow-origin" not in response.headers
    info = response.json()
    assert (info["labels"], list(info["models"])) == (list(CLASSES), ["classify", "saliency"])
    assert (info["datastore"]["total"], info["datastore"]["completed"]) == (11, 0)


def test_a_broken_or_unknown_scan_fails_only_its_own_request(server):
    assert "broken.nii.gz is damaged" in server.ask("POST", "/infer/classify?image=broken", 400).text
    assert "no image output" in server.ask("POST", "/infer/classify?image=broken&output=image", 400).text
    assert "no scan 'scans'" in server.ask("POST", "/infer/classify?image=scans", 400).text
    assert "no model 'other'" in server.ask("POST", f"/infer/other?image={IDS[0]}", 400).text
    assert classify(server, IDS[0])["prediction"] in CLASSES


def test_a_raw_head_is_classified_as_by_inference_json_and_explained_on_its_grid(
    server, real_data, run_bundle, tmp_path
):
    head = real_data / "ixi" / "t1" / "IXI012-HH-1211_T1.nii.gz"
    server.ask("PUT", "/datastore/image?image=head", files={"file": (head.name, head.read_bytes())})
    answer = classify(server, "head")
    expected = predictions(run_bundle, server.run, head, tmp_path).iloc[0]
    assert answer["prediction"] == expected.prediction
    assert answer["probabilities"] == pytest.approx({c: expected[f"prob_{c}"] for c in CLASSES}, rel=1e-4)

    sent = server.ask("POST", "/infer/saliency?image=head&output=image").content
    saliency, raw = nib.Nifti1Image.from_bytes(gzip.decompress(sent)), nib.load(head)
    assert saliency.shape == raw.shape
    np.testing.assert_allclose(saliency.affine, raw.affine, atol=1e-4)
    values = saliency.get_fdata()
    assert 0 <= values.min() < values.max() <= 1
    brain = nib.load(next((real_data / "ixi" / "masks").glob("IXI012*"))).get_fdata() > 0
    assert values[brain].mean() > 3 * values[~brain].mean()
    server.ask("DELETE", "/datastore/image?id=head")


def test_scans_are_offered_from_the_most_uncertain_until_all_are_labelled(server, run_bundle, tmp_path):
    assert "needs 3 labelled participants" in server.ask("POST", "/train/finetune", 400, json={}).text
    assert "one of control, planted, not 'x'" in label(server, IDS[0], "x", 400).text
    expected = predictions(run_bundle, server.run, server.scans / "images", tmp_path).prob_planted
    for number in (expected - 0.5).abs().argsort():
        sample = server.ask("POST", "/activelearning/uncertain").json()
        assert (sample["id"], sample["name"]) == (IDS[number], f"{IDS[number]}.nii.gz")
        found = classify(server, sample["id"])["probabilities"]["planted"]
        assert found == pytest.approx(expected[number], abs=1e-5)
        # The opposite of what the run has learnt, so that training must turn its predictions round.
        label(server, sample["id"], CLASSES[1 - number % 2].upper() + "\n")
    assert server.ask("POST", "/activelearning/uncertain").json() == {}


def test_training_makes_a_new_run_whose_weights_are_served(server, run_bundle, tmp_path):
    for number, image in enumerate(IDS):
        label(server, image, CLASSES[1 - number % 2])
    before = np.array([classify(server, image)["probabilities"]["planted"] for image in IDS])
    server.ask("POST", "/train/finetune", json={"epochs": 2})
    while (task := server.ask("GET", "/train/").json())["status"] in ("SUBMITTED", "RUNNING"):
        time.sleep(1)
    assert task["status"] == "DONE", server.log.read_text()
    new = server.run.with_name("run_label") / "run_1"
    answers = [classify(server, image) for image in IDS]
    assert {answer["run"] for answer in answers} == {str(new)}
    after = np.array([answer["probabilities"]["planted"] for answer in answers])
    assert after[1::2].mean() < before[1::2].mean() - 0.1
    assert after[::2].mean() > before[::2].mean() + 0.1
    expected = predictions(run_bundle, new, server.scans / "images", tmp_path).prob_planted
    np.testing.assert_allclose(after, expected, atol=1e-5)


def test_it_stops_plainly_and_leaves_the_scans_and_the_old_run_untouched(server):
    server.ask("DELETE", f"/datastore/image?id={IDS[0]}")
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert "Traceback" not in server.log.read_text()
    assert contents(server.run) | contents(server.scans) == server.before
