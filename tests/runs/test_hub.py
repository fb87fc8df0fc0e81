"""Runs from a hub. The hub is a mock on loopback, which the real client talks to."""

import hashlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pandas as pd
import pytest
import torch

import monai_neurotx as ntx
from monai_neurotx.apps.label.workspace import Workspace
from monai_neurotx.data.demo import write_synthetic_inputs
from monai_neurotx.modalities.multimodal.modality import Multimodal
from monai_neurotx.networks.blocks.dino import REVISIONS
from monai_neurotx.utils.errors import InputError


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.requests = {}, []

    def upload(self, repo, folder, *revisions):
        files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        for revision in (commit, *(revisions or ["main"])):
            self.commits[repo, revision] = revision if len(revision) == 40 else commit, files
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(path := unquote(urlsplit(self.path).path))
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        action, revision, *file = rest or ["revision", "main"]
        commit, files = self.server.commits.get((f"{owner}/{name}", revision), (None, {}))
        if commit is None or (file and "/".join(file) not in files):
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if action == "resolve":
            body = files["/".join(file)]
            return self.answer(200, body, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()})
        tree = [
            {"type": "file", "path": p, "size": len(b), "oid": hashlib.sha1(b).hexdigest()}
            for p, b in files.items()
        ]
        info = {"id": f"{owner}/{name}", "sha": commit, "siblings": [{"rfilename": p} for p in files]}
        self.answer(200, json.dumps(tree if action == "tree" else info).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        url, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("NEUROTX_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def exported(series_run, tmp_path_factory):
    return ntx.export("mhatc", bundle_root=series_run, output_dir=tmp_path_factory.mktemp("exported")).path


@pytest.fixture(scope="module")
def scans(series_cohort):
    return sorted((series_cohort / "images").iterdir())[:3]


def assert_same(found, wanted):
    """An export cannot tell whom it has seen."""
    pd.testing.assert_frame_equal(found.drop(columns="seen"), wanted.drop(columns="seen"))


def edited(exported, folder, **changes):
    shutil.copytree(exported, folder)
    for name, change in changes.items():
        content = json.loads((path := folder / "configs" / f"{name}.json").read_text())
        change(content)
        path.write_text(json.dumps(content))
    return folder


def test_every_job_takes_a_name_on_the_hub(hub, exported, series_cohort, scans, run_bundle, tmp_path):
    commit, name = hub.upload("lab/model", exported), "hf://lab/model"
    expected = ntx.open_run(exported).predict(scans)
    assert_same(ntx.open_run(name).predict(scans), expected)
    run_bundle("mhatc", "inference", bundle_root=name, dataset_dir=scans[0], output_dir=tmp_path / "one")
    assert f"{name}@{commit}" in (tmp_path / "one" / "report.html").read_text()
    given = {"bundle_root": name, "dataset_dir": series_cohort}
    assert ntx.evaluate("mhatc", **given).metrics["test"]["n"] == 50
    assert len(ntx.embed("mhatc", **given).embeddings) == 50
    assert (ntx.saliency("mhatc", bundle_root=name, dataset_dir=scans[0]).path / "saliency.tsv").is_file()
    assert_same(ntx.export("mhatc", bundle_root=name).predict(scans), expected)
    adapted = ntx.adapt("mhatc", **given)
    hub.upload("lab/adapted", ntx.export("mhatc", bundle_root=adapted).path)
    assert_same(ntx.open_run("hf://lab/adapted").predict(scans), adapted.predict(scans))
    tuned = ntx.crossval(
        "mhatc", dataset_dir=series_cohort, target="group", pretrained=name, epochs=1, folds=2
    )
    assert commit in (tuned.folds[0].path / "configs" / "train.json").read_text()
    hub.upload("lab/folds", ntx.export("mhatc", bundle_root=tuned).path)
    assert_same(ntx.open_run("hf://lab/folds").predict(scans), tuned.predict(scans))
    workspace = Workspace({key: str(value) for key, value in given.items()})
    assert workspace.folder == tmp_path / "runs" / "model_label"
    assert Workspace(workspace.texts).source.path.name == commit


def test_a_revision_is_kept_to_and_a_fetched_run_needs_no_network(hub, exported, series_run, monkeypatch):
    first, second = hub.upload("lab/model", exported, "v1"), hub.upload("lab/model", series_run)
    assert [ntx.open_run(f"hf://lab/model{end}").path.name for end in ("@v1", "")] == [first, second]
    hub.requests.clear()
    assert ntx.open_run(f"hf://lab/model@{first}").path.name == first and not hub.requests
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert ntx.open_run("hf://lab/model").path.name == second
    with pytest.raises(InputError, match="no scans of its own"):  # though it names a folder that is here
        ntx.evaluate("mhatc", bundle_root="hf://lab/model")


def test_a_downloaded_runs_configs_and_scripts_never_run(hub, exported, series_cohort, scans, tmp_path):
    marker = tmp_path / "ran"
    code = f"$open({str(marker)!r}, 'w')"

    def change(config):
        config.update(imports=["$import stranger"], initialize=[code], run=[code], evaluator=code, seed=code)
        config.setdefault("preset", {})["recipe"] = {"warmup": code}

    changes = dict.fromkeys(("train", "inference", "embed", "adapt", "metadata", "onnx"), change)
    (folder := edited(exported, tmp_path / "theirs", **changes)).joinpath("scripts").mkdir()
    (folder / "scripts" / "__init__.py").write_text(code[1:])
    hub.upload("lab/model", folder)
    run = ntx.open_run("hf://lab/model")
    pd.testing.assert_frame_equal(run.predict(scans), ntx.open_run(exported).predict(scans))
    adapted = ntx.adapt("mhatc", bundle_root="hf://lab/model", dataset_dir=series_cohort)
    assert len(adapted.embed(scans)) == 3
    assert not marker.exists() and not any("scripts" in path for path in hub.requests)
    for path in (*run.path.glob("configs/*"), *adapted.path.glob("configs/*")):
        assert "stranger" not in path.read_text() and "$open" not in path.read_text()


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("network_def", {"_target_": "stranger.Network"}),
        ("network_def", {"_target_": "monai_neurotx.networks.export.OnnxNetwork"}),
        ("network_def", {"num_classes": "$__import__('stranger')"}),
        ("network_def", {"num_classes": [{"_target_": "stranger.number"}]}),
        ("network_def", {"num_classes": "%other.json::number"}),
        ("network_def", {"_mode_": "debug"}),
        ("network_def", {"backbone": "lab/other"}),
        ("preprocessing", {"transforms": [{"_target_": "stranger.Transform"}]}),
    ],
)
def test_a_run_that_needs_its_own_code_is_refused(part, change, hub, exported, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    hub.upload("lab/model", edited(exported, tmp_path / "theirs", train=lambda c: c[part].update(change)))
    with pytest.raises(InputError, match=f"hf://lab/model.*never evaluated, and its {part}"):
        ntx.open_run("hf://lab/model")
    assert "stranger" not in sys.modules and not list(tmp_path.glob("cache/hub/lab/model/*"))


def test_what_is_not_a_run_gets_a_message(hub, exported, scans, tmp_path):
    hub.upload("lab/docs", exported / "docs")
    hub.upload("lab/odd", edited(exported, tmp_path / "odd", metadata=lambda c: c["neurotx"].pop("target")))
    torch.save(torch.nn.Identity(), edited(exported, tmp_path / "pickled") / "models" / "model.pt")
    hub.upload("lab/pickled", tmp_path / "pickled")
    for name, message in {
        "lab": "Write hf://owner/name",
        "lab/..": "Write hf://owner/name",
        "lab/absent": "Cannot download hf://lab/absent",
        "lab/docs@v2": "Check the name and the revision",
        "lab/docs": "not a run",
        "lab/odd": "not as monai_neurotx writes",
        "lab/pickled": "not a checkpoint of plain tensors",
    }.items():
        with pytest.raises(InputError, match=message):
            ntx.open_run(f"hf://{name}").predict(scans)


def test_the_backbone_is_pinned_and_recorded(hub, dinov2, volume_cohort, tmp_path):
    ((name, commit),) = REVISIONS.items()
    assert commit == "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    hub.upload(name, dinov2[1], commit)  # and there is no main
    run = ntx.train("minit", dataset_dir=volume_cohort, target="group", model="minit_dino", epochs=1)
    shared = ntx.export("minit", bundle_root=run).path
    for path in (run.path / "methods.md", shared / "configs" / "metadata.json", shared / "README.md"):
        assert commit in path.read_text()
    hub.upload("lab/model", shared)
    scan = next((volume_cohort / "images").iterdir())
    assert_same(ntx.open_run("hf://lab/model").predict(scan), run.predict(scan))


@pytest.mark.parametrize("job", [ntx.check, ntx.train, ntx.crossval, ntx.embed])
def test_a_missing_backbone_is_found_before_any_scan_is_prepared(job, hub, volume_cohort, monkeypatch):
    monkeypatch.setattr("monai_neurotx.modalities.Volumes.prepare", lambda *_: pytest.fail("It prepared."))
    settings = {} if job is ntx.embed else {"target": "group", "model": "minit_dino"}
    with pytest.raises(InputError, match="facebook/dinov2-small is not a folder here, and could not be"):
        job("minit", dataset_dir=volume_cohort, **settings)


def test_each_input_of_a_multimodal_run_is_data_too(hub, tmp_path, monkeypatch):
    write_synthetic_inputs(study := tmp_path / "study", count=24, size=16, regions=6)
    given = {"dataset_dir": study, "target": "group", "inputs": "t1=t1; rest=rest"}
    run = ntx.train("multimodal", **given, model="t1=intensity_ridge; rest=connectome_ridge")
    hub.upload("lab/both", shared := ntx.export("multimodal", bundle_root=run).path)
    assert "6 regions" in (shared / "README.md").read_text()
    found = ntx.inference("multimodal", bundle_root="hf://lab/both", dataset_dir=study)
    pd.testing.assert_series_equal(found.predictions.prob_planted, run.predict(study).prob_planted)
    assert (found.path / "report.html").read_text().count("<img") == 2 * 24
    (path := shared / "inputs/rest/configs/train.json").write_text(
        path.read_text().replace("monai_neurotx.networks.create_network", "stranger.Network")
    )
    hub.upload("lab/both", shared)
    with pytest.raises(InputError, match="never evaluated"):
        ntx.open_run("hf://lab/both")
    monkeypatch.setattr(Multimodal, "prepare", lambda *_: pytest.fail("It prepared."))
    for job in (ntx.check, ntx.crossval):
        with pytest.raises(InputError, match="facebook/dinov2-small is not a folder here"):
            job("multimodal", **given)


def test_a_run_in_cache_dir_opens_offline_without_the_hubs_own_cache(hub, exported, tmp_path, monkeypatch):
    commit = hub.upload("lab/model", exported)
    assert ntx.open_run("hf://lab/model").path.name == commit
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert ntx.open_run("hf://lab/model").path.name == commit
    assert not (exported / "LICENSE").exists()
