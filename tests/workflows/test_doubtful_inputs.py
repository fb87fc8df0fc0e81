"""Doubts about the tables reach the user: in `check`, on the screen and in the report."""

import shutil

import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.utils.arrays import load_arrays


@pytest.fixture(scope="module")
def given(series_cohort, tmp_path_factory):
    """Twenty people, whose series are named after an atlas and whose features hold their age."""
    folder, random = tmp_path_factory.mktemp("doubtful"), np.random.default_rng(0)
    sources = sorted(series_cohort.glob("images/*"))
    for name, atlas, numbers in (("old", "Yeo7", range(20)), ("new", "Yeo17", range(18, 26))):
        (folder / name).mkdir()
        for number in numbers:
            shutil.copy(sources[number], folder / name / f"{name}{number}_rois_{atlas}.npy")
    ids = [*(f"old{number}" for number in range(20)), *(f"new{number}" for number in range(18, 26))]
    age = random.uniform(20, 80, len(ids)).round(1)
    table = pd.DataFrame({"participant_id": ids, "age": age * np.repeat([1, 12], [20, 8])})
    table.to_csv(folder / "people.csv", index=False)
    rare = [731.25, *[None] * 27]
    features = table[["participant_id"]].assign(AGE_AT_SCAN=age, rare=rare).reset_index()
    features.to_csv(folder / "features.csv")
    return {
        "dataset_dir": folder / "old",
        "participants": folder / "people.csv",
        "features": folder / "features.csv",
    }


def test_doubts_are_named_from_the_check_to_the_report_and_none_is_exported(given, tmp_path, capsys):
    task = {"target": "age", "task": "regression"}
    with pytest.raises(ntx.InputError, match=r"without error: AGE_AT_SCAN.*leaking_feature"):
        ntx.check("mhatc", **given, **task)
    given = given | {"allow": "leaking_feature,target_units,another_atlas"}
    ntx.check("mhatc", **given, **task)
    checked = capsys.readouterr().out
    run = ntx.train("mhatc", **given, **task, epochs=1, output_dir=tmp_path / "run")
    for text in (checked, capsys.readouterr().out, (run.path / "report.html").read_text(encoding="utf-8")):
        assert "without error: AGE_AT_SCAN." in text and "are not used: index." in text
    assert "No problems found" not in checked

    later = given | {"dataset_dir": given["dataset_dir"].with_name("new")}
    with pytest.raises(ntx.InputError, match=r"new1([89]) \(the run's old1\1\)"):
        ntx.evaluate("mhatc", bundle_root=run, **later, output_dir=tmp_path / "seen")
    exported = ntx.export("mhatc", bundle_root=run, output_dir=tmp_path / "exported")
    assert not any(731.25 in values for values in load_arrays(exported.path / "models/features.npz").values())
    scored = ntx.evaluate("mhatc", bundle_root=exported, **later, output_dir=tmp_path / "scored")
    warnings = " ".join(scored.metrics["warnings"])
    assert "another unit" in warnings and "atlas Yeo17, but those of the run after Yeo7" in warnings
