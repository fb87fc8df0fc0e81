"""The notebooks run as they are shipped, on their synthetic data, in this process."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from matplotlib import pyplot
from monai.utils import set_determinism

TUTORIALS = Path(__file__).parents[1] / "tutorials"


def code_cells(path):
    return [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pyplot.switch_backend("agg")
    variables = {}

    def execute(name):
        for number, cell in enumerate(code_cells(TUTORIALS / f"{name}.ipynb"), 1):
            exec(compile("".join(cell["source"]), f"{name}, code cell {number}", "exec"), variables)
        return variables

    yield execute
    if "server" in variables:
        variables["server"].kill()
        variables["server"].wait()
    pyplot.close("all")
    set_determinism(None)


@pytest.mark.parametrize("path", sorted(TUTORIALS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_begins_with_its_parameters_and_stores_no_output(path):
    cells = code_cells(path)
    assert cells[0]["metadata"]["tags"] == ["parameters"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
    assert "**synthetic data**" in path.read_text(encoding="utf-8")


def test_the_t1w_tutorial_ends_with_a_map_on_the_raw_grid(execute):
    found = execute("1_t1w_to_saliency")
    assert found["saliency"].shape == nib.load(found["head"]).shape
    assert found["saliency"].get_fdata().max() > 0.2  # what the figure shows


def test_the_abide_tutorial_tests_everyone_once_and_ends_with_the_methods(execute):
    found = execute("2_abide_crossval")
    predictions = found["predictions"]
    assert "who are alike in site" in found["methods"]
    assert (len(predictions), predictions.participant_id.nunique(), predictions.fold.nunique()) == (40, 40, 2)


def test_the_plain_loop_trains_and_gives_embeddings(execute):
    found = execute("3_plain_monai_loop")
    assert np.isfinite(found["loss"].item())
    assert found["features"].ndim == 2


def test_the_pretrained_tutorial_tells_the_groups_apart_and_fine_tunes(execute):
    found = execute("8_pretrained_minit")
    assert found["readout_accuracy"] == 1 and np.isfinite(found["loss"].item())


def test_the_fine_tuning_tutorial_compares_validation_scores(execute):
    found = execute("4_fine_tuning")
    assert 0 < found["validation"]["everything"]["mae"] != found["validation"]["head"]["mae"]


def test_the_label_tutorial_ends_by_serving_a_new_run(execute):
    pytest.importorskip("monailabel")
    found = execute("5_monai_label")
    assert found["after"]["run"].endswith("run_1")
    assert found["after"]["probabilities"] != found["before"]["probabilities"]


def test_the_site_tutorial_notices_a_shift_and_mends_the_accuracy(execute):
    found = execute("6_new_site")
    assert found["before"]["shift"]["detected"]
    assert found["after"]["test"]["accuracy"] > found["before"]["test"]["accuracy"] + 0.15


def test_the_multimodal_tutorial_reports_each_input_and_compares_with_combat(execute):
    found = execute("7_abide_multimodal")
    assert found["each"].index.tolist() == ["t1", "rest"] and found["each"].alone.max() > 0.6
    assert list(found["harmonised"].metrics["harmonisation"]["site_prediction"]) == ["input t1", "input rest"]
