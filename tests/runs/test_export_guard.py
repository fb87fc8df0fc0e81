"""What is made from an export knows who it has learnt from since, and says that it knows no more."""

import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import write_synthetic_series


@pytest.fixture(scope="module")
def lab(series_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_synthetic_series(folder / "scans", count=30, regions=12, seed=3)
    return ntx.export("mhatc", bundle_root=series_run, output_dir=folder / "export"), folder / "scans"


def test_an_adapted_export_wins_nothing_on_those_that_it_was_adapted_on(lab, tmp_path):
    export, scans = lab
    adapted = ntx.adapt("mhatc", bundle_root=export, dataset_dir=scans, output_dir=tmp_path / "adapted")
    results = [
        ntx.evaluate("mhatc", bundle_root=run, dataset_dir=scans, allow_seen=True, output_dir=tmp_path / name)
        for name, run in (("before", export), ("after", adapted))
    ]
    page = (ntx.compare(*results, output_dir=tmp_path / "compared").path / "report.html").read_text()
    assert "after was scored on participants that it learnt from, so no difference counts" in page
    assert [result.metrics["seen_participants"] for result in results] == [None, 30]


def test_fine_tuning_from_an_export_is_in_every_report(lab, tmp_path):
    export, scans = lab
    settings = {"dataset_dir": scans, "target": "group", "epochs": 1}
    tuned = ntx.train("mhatc", **settings, pretrained=export, output_dir=tmp_path / "tuned")
    again = ntx.evaluate("mhatc", bundle_root=tuned, output_dir=tmp_path / "again")
    for result in (tuned, again):
        for name in ("report.html", "methods.md"):
            assert "started from an exported run" in (result.path / name).read_text()
        assert result.metrics["seen_participants"] is None and "unseen" not in result.metrics["scored"]
