import numpy as np
import pandas as pd
import pytest
import torch
from monai.transforms import Compose
from monai.utils import set_determinism
from scipy.stats import zscore

from monai_neurotx.transforms import LoadTimeSeries, LoadTimeSeriesd, RandTimeCropd, StandardizeRegions
from monai_neurotx.utils.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(10, 3)).round(4)
NAMED = pd.DataFrame(VALUES, columns=["Left V1", "PCC, dorsal", "insula"])


def body(delimiter):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in VALUES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.1D", body(" ")),
        ("a.1D", "#1\t#2\t#3\n" + body("\t")),
        ("a.1D", "# made by\n# hand, twice\n#\n" + body("   ") + "\n"),
        ("a.txt", "\ufeff" + body("\t").replace("\n", "\t\r\n")),
        ("a.tsv", NAMED.to_csv(sep="\t", index=False)),
        ("a.csv", NAMED.to_csv(index=False)),
        ("a.csv", NAMED.to_csv()),
        ("a.csv", NAMED.to_csv(index_label="Time")),
        ("a.csv", NAMED.to_csv(sep=";", decimal=",", index=False)),
        ("a.csv", pd.DataFrame(VALUES).to_csv(index=False)),
        ("a.csv", pd.DataFrame(VALUES).to_csv(sep=";", decimal=",", index=False)),
        ("a.csv", pd.DataFrame(VALUES, columns=[2001, 2002, 2101]).to_csv()),
    ],
)
def test_a_text_file_gives_all_its_time_points(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    np.testing.assert_allclose(LoadTimeSeries()(tmp_path / name), VALUES.T, atol=1e-6)


def test_the_transpose_is_a_setting(tmp_path):
    np.save(tmp_path / "a.npy", VALUES.T)
    assert LoadTimeSeries()(tmp_path / "a.npy").shape == (10, 3)
    loaded = LoadTimeSeriesd("x", transpose=True)({"x": tmp_path / "a.npy"})["x"]
    np.testing.assert_allclose(loaded, VALUES.T, atol=1e-6)


def test_empty_regions_become_zeros_and_a_gap_its_regions_mean(tmp_path):
    (tmp_path / "a.tsv").write_text("n/a\t5\tn/a\t1\n2\t5\tn/a\t2\n4\t5\tn/a\t6\n")
    series = LoadTimeSeries()(tmp_path / "a.tsv")
    assert series.tolist() == [[3, 2, 4], [0, 0, 0], [0, 0, 0], [1, 2, 6]]
    assert (series.meta["empty_regions"], series.meta["missing_values"]) == (2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("1.5 2.5 3.5\n1 2\n", "line 1 has 3 columns"),
        ("1.5 2.5\n1 x\n", "line 2 holds 'x'"),
        ("1,5\t2,5\n1,1\t2,2\n3,1\t4,2\n", "holds '1,1'.*decimals with a point"),
        ("1.5,2.5\n#DIV/0!,1\n3,4\n", "line 2 holds '#DIV/0!'"),
        ("0 0\n0 0\n", "no signal"),
        ("1\n2\n", "shape"),
        (body(" "), "has 3 regions, but 2 are expected"),
    ],
)
def test_an_unusable_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    (tmp_path / "a.1D").write_text(text)
    with pytest.raises(InputError, match=f"a.1D.*{cause}"):
        LoadTimeSeries(num_regions=2)(tmp_path / "a.1D")


def test_abides_original_files_read_as_numpy_reads_them(real_data):
    loaded = {path: LoadTimeSeries()(path) for path in (real_data / "abide" / "original_files").iterdir()}
    for path, series in loaded.items():
        np.testing.assert_allclose(series, np.loadtxt(path).T, rtol=1e-6)
        assert StandardizeRegions()(series).isfinite().all()
    assert min(series.shape[1] for series in loaded.values()) == 78
    assert max(series.meta["empty_regions"] for series in loaded.values()) == 118


def test_standardising_is_a_z_score_that_leaves_constant_regions_at_zero():
    series = StandardizeRegions()(np.vstack([VALUES.T * 1e-3 + 900, np.full(10, 0.1)]))
    np.testing.assert_allclose(series[:3], zscore(VALUES).T, atol=1e-5)
    assert not series[3].any()


@pytest.mark.parametrize("scatter", [0.0, 1.0])
def test_crops_are_shared_by_keys_and_obey_set_determinism(scatter):
    times = torch.arange(50.0)[None]
    crops = []
    for _ in range(2):
        set_determinism(3)
        crop = Compose([RandTimeCropd(["a", "b"], 8, scatter)])
        crops.append(crop({"a": times, "b": -times}))
    set_determinism(None)
    assert crops[0]["a"].tolist() == crops[1]["a"].tolist() == (-crops[0]["b"]).tolist()
    steps = crops[0]["a"].diff()
    assert (steps.shape, steps.min() >= 1, steps.max() > 1) == ((1, 7), True, bool(scatter))
    assert crop({"a": times[:, :5], "b": times[:, :5]})["a"].tolist() == [[0, 1, 2, 3, 4]]
