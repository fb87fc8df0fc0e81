"""A third kind of scan needs no change to the package, and no other package tells the kinds apart."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import monai_neurotx as ntx
from monai_neurotx import modalities
from monai_neurotx.bundle.wiring import bundle_files, write_bundle
from monai_neurotx.modalities import Modality, Wiring
from monai_neurotx.networks.presets import PRESETS, Preset, Recipe
from monai_neurotx.utils.configs import SHIPPED
from monai_neurotx.utils.files import file_digest

PACKAGE = Path(ntx.__file__).parent


class Readout(nn.Linear):
    def __init__(self, bands=1, num_classes=2):
        super().__init__(bands, num_classes)


class Spectra(Modality):
    """A row of numbers in a text file."""

    bundle, default_model = "spectra", "readout"
    presets = {"readout": Preset("spectra", Readout, {}, Recipe(learning_rate=0.1, epochs=5))}  # noqa: RUF012
    wiring = Wiring(
        [
            {
                "_target_": "Lambdad",
                "keys": "image",
                "func": "$lambda p: torch.Tensor(np.loadtxt(p))",
                "track_meta": False,
            }
        ]
    )

    def find(self, folder):
        return sorted(folder.glob("*.spectrum"))

    def prepare(self, cohort, cache_dir, workers):
        for scan in cohort.scans:
            scan.image, scan.shape, scan.digests = (
                scan.source,
                np.loadtxt(scan.source).shape,
                (file_digest(scan.source),) * 2,
            )
        return {}

    def network_arguments(self, shape):
        return {"bands": shape[0]}


@pytest.fixture
def bundle(tmp_path):
    write_bundle(modalities.register(Spectra), tmp_path / "bundle")
    yield tmp_path / "bundle"
    del modalities.MODALITIES["spectra"], PRESETS["readout"]


def test_a_toy_modality_trains_scores_and_predicts(bundle, run_bundle, tmp_path):
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    for number, label in enumerate(labels):
        np.savetxt(tmp_path / f"{number}.spectrum", random.normal(size=7) + 8 * label * np.eye(7)[2])
    pd.DataFrame({"participant_id": range(60), "peak": labels}).to_csv(tmp_path / "participants.tsv")
    data = {"dataset_dir": tmp_path, "target": "peak"}
    run = ntx.open_run(run_bundle(bundle, "train", **data, output_dir=tmp_path / "run"))
    assert (run.metrics["model"], run.metrics["test"]["auc"], run.metrics["baselines"]["ridge"]["auc"]) == (
        "readout",
        1,
        1,
    )
    assert run.network.weight[1, 2] > run.network.weight[0, 2]
    assert run.predict(tmp_path / "7.spectrum").prediction.tolist() == ["1"]
    assert ntx.crossval(bundle, **data, folds=2, output_dir=tmp_path / "cv").metrics["test"]["auc"] > 0.95
    assert (
        ntx.evaluate(bundle, bundle_root=run, output_dir=tmp_path / "out").metrics["test"]
        == run.metrics["test"]
    )


def sources(*but):
    paths = (path for path in PACKAGE.rglob("*.py") if not set(path.relative_to(PACKAGE).parts) & set(but))
    return {str(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8") for path in paths}


def test_no_condition_outside_modalities_asks_for_the_kind_of_scan():
    asks = re.compile(r"'(minit|mhatc)'|\b(Volumes|Series)\b|(?<!weight\.)(ndim|dim\(\)|dimensions) [=<>]")
    found = [
        f"{name}: {ast.unparse(node.test)}"
        for name, text in sources("modalities").items()
        for node in ast.walk(ast.parse(text))
        # A layer or a reader may check its own input.
        if isinstance(node, ast.If | ast.IfExp) and not name.startswith(("io", "transforms", "networks/nets"))
        if asks.search(ast.unparse(node.test))
    ]
    assert found == []


def test_only_the_running_config_is_found_on_the_call_stack():
    stack = re.compile(r"currentframe|_getframe|inspect\.stack|f_back")
    assert [name for name, text in sources().items() if stack.search(text)] == ["bundle/config.py"]


@pytest.mark.parametrize("name", ["minit", "mhatc"])
def test_the_shipped_configs_are_what_make_bundles_writes(name):
    paths = (SHIPPED / name / "configs").iterdir()
    found = {p.name: json.loads(p.read_text()) if p.suffix == ".json" else p.read_text() for p in paths}
    assert found == bundle_files(modalities.kind_of(name))
