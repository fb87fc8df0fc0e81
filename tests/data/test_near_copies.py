import shutil

import numpy as np
import pandas as pd
import pytest

from monai_neurotx.bundle.study import check_study, prepare_study
from monai_neurotx.utils.settings import Settings


@pytest.fixture
def folder(series_cohort, tmp_path):
    """The second participant has the first one's series, with some noise. They are of one family."""
    shutil.copytree(series_cohort, folder := tmp_path / "cohort")
    table = pd.read_table(folder / "participants.tsv")
    series = np.load(folder / table.image[0])
    noise = np.random.default_rng(0).normal(size=series.shape) * series.std(0)
    np.save(folder / table.image[1], series + 0.2 * noise)
    table.assign(kin=[0, *range(len(table) - 1)]).to_csv(folder / "participants.tsv", sep="\t", index=False)
    return folder


def settings(folder, **more):
    return Settings(bundle="mhatc", job="train", dataset_dir=folder, target="group", **more)


def test_a_near_copy_is_named_on_the_screen_and_counted_in_the_results(folder):
    first, second = pd.read_table(folder / "participants.tsv").participant_id[:2]
    study = prepare_study(settings(folder))
    assert f"These participants have nearly the same scan: {first} and {second}." in study.describe()
    (warning,) = study.warnings()
    assert "1 pair of participants" in warning and first not in warning


def test_distinct_scans_and_a_pair_in_one_group_raise_no_alarm(folder, series_cohort):
    assert not prepare_study(settings(series_cohort)).warnings()
    assert not prepare_study(settings(folder, group_by="kin")).warnings()


def test_raw_brains_that_merely_lie_alike_raise_no_alarm(real_data):
    if not (folder := real_data / "ds002748").is_dir():
        pytest.skip("needs ds002748")
    own = Settings(bundle="minit", job="train", dataset_dir=folder, target="sex")
    assert not check_study(own, read_scans=True).warnings()
