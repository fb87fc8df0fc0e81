import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.transforms import Compose
from monai.utils import set_determinism
from scipy.stats import zscore

from monai_neurotx.io.series import read_series
from monai_neurotx.transforms import LoadTimeSeries, LoadTimeSeriesd, RandTimeCropd, StandardizeRegions
from monai_neurotx.utils.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(10, 3)).round(4)
NAMED = pd.DataFrame(VALUES, columns=["Left V1", "PCC, dorsal", "insula"])
WIDE = np.random.default_rng(1).normal(size=(40, 12)).round(4)
NAMES = [f"area {letter}" for letter in "abcdefghijkl"]
LABELS = [17, 53, 18, 54, 1035, 2035, 10, 49, 1002, 2002, 26, 58]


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
        ("a.csv", pd.DataFrame(VALUES, columns=[53, 17, 18]).to_csv(index_label="time")),
        ("a.csv", pd.DataFrame(VALUES, columns=[53, 17, "stem"]).to_csv(index=False)),
        ("a.csv", "Resting state,,\n,,\n" + NAMED.to_csv(index=False) + "Exported on Monday\n"),
        ("a.csv", NAMED.assign(notes="checked").to_csv(index=False).replace("\n", "\na.u.,a.u.,a.u.,\n", 1)),
        ("a.csv", NAMED[:4].to_csv(index=False) + NAMED[4:].to_csv(index=False)),
        ("a.tsv", NAMED.to_csv(sep="\t", decimal=",", index=False).replace("-", "\N{MINUS SIGN}")),
        ("a.txt", NAMED.rename(str).to_csv(sep=" ", index_label=False, quoting=2)),  # R's write.table
    ],
)
def test_a_text_file_gives_all_its_time_points(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    np.testing.assert_allclose(LoadTimeSeries()(tmp_path / name), VALUES.T, atol=1e-6)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_series_that_excel_saved_keeps_its_accents(tmp_path, encoding):
    names = ["précunéus", "île", "V1"]
    pd.DataFrame(VALUES, columns=names).to_csv(tmp_path / "a.txt", sep="\t", index=False, encoding=encoding)
    assert read(tmp_path / "a.txt", VALUES) == names


def read(path, wanted, **options):
    """The regions' names, provided that the values are those wanted."""
    series = read_series(path, **options)
    np.testing.assert_allclose(series.numpy().T, wanted, rtol=1e-6)
    return series.meta["region_names"].split("\t")


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:.18e}", '"{}"', "{:05d}", "#{}"])
@pytest.mark.parametrize("values", [WIDE, (WIDE * 20).round(), (700 + 10 * WIDE).round()])
def test_label_numbers_in_any_order_are_names(tmp_path, spelling, values):
    header = ",".join(map(spelling.format, LABELS))
    np.savetxt(tmp_path / "a.csv", values, "%g", ",", header=header, comments="")
    assert list(map(int, read(tmp_path / "a.csv", values))) == LABELS


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.integers(6, 30),
    st.sampled_from([0, 1, 3]),
    st.sampled_from([0, 900]),
    st.booleans(),
)
def test_measurements_are_never_taken_for_labels_times_or_a_matrix(
    tmp_path_factory, seed, size, digits, level, bright
):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "plain.txt"
    values = level * random.uniform(0.7, 1.3, size) + 9 * random.normal(size=(size + seed % 3, size))
    values[0] *= 1 + 0.3 * bright  # as before the steady state
    np.savetxt(path, values := values.round(digits), "%.9g")
    assert read(path, values) == [""]


@pytest.mark.parametrize(
    "columns",
    [
        {"seconds": 0.72 * np.arange(40)},
        {"Zeit": (np.arange(40) / 1.5).round(1)},
        {"x": np.delete(np.arange(1, 44), [3, 4, 20])},
        {"at": [np.nan, *range(2, 80, 2)]},
        {"n": np.tile(np.arange(20), 2)},
        {"Unnamed: 0": np.arange(40), "onset": 2.5 * np.arange(40)},
        {"clock": [f"00:{number:02}" for number in range(40)]},
        {"participant_id": ["sub-1"] * 40, "scan": np.arange(40)},
    ],
)
def test_times_and_row_numbers_are_no_region(tmp_path, columns):
    table = pd.concat([pd.DataFrame(columns), pd.DataFrame(WIDE, columns=NAMES)], axis=1)
    table.to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv", WIDE) == NAMES
    if "participant_id" not in columns:
        table.to_csv(tmp_path / "a.csv", index=False, header=False)
        assert read(tmp_path / "a.csv", WIDE) == [""]


@pytest.mark.parametrize("marks", [",.", ".,", "\xa0,", "'."])
def test_thousands_are_read_where_the_decimal_mark_leaves_no_doubt(tmp_path, marks):
    values = (1000 + 50 * WIDE).round(2)
    rows = [
        "\t".join(f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in row) for row in values
    ]
    (tmp_path / "a.tsv").write_text("\n".join(["\t".join(NAMES), *rows]), encoding="utf-8")
    assert read(tmp_path / "a.tsv", values) == NAMES


def test_an_array_loses_its_times_in_preprocessing_and_never_afterwards(tmp_path):
    np.save(tmp_path / "a.npy", timed := np.column_stack([np.arange(40) * 2, WIDE]))
    read(tmp_path / "a.npy", WIDE)
    np.testing.assert_allclose(LoadTimeSeries()(tmp_path / "a.npy"), timed.T, rtol=1e-6)


@pytest.mark.parametrize("names", [NAMES, LABELS])
@pytest.mark.parametrize("header", [True, False])
def test_a_transposed_table_has_its_names_in_the_first_column(tmp_path, names, header):
    pd.DataFrame(WIDE, 0.8 * np.arange(40), names).T.to_csv(tmp_path / "a.csv", header=header)
    assert read(tmp_path / "a.csv", WIDE, transpose=True) == list(map(str, names))


@pytest.mark.parametrize(
    ("start", "row"),
    [
        ("File\tSub-brick", "rest+tlrc\t{}[?]"),
        ("File\tSub-brick", "rest.nii.gz\t{}"),
        ("name\t\t", "rest.nii_{}[?]\t\t"),  # -1DRformat
        ("#File\tSub-brick\n\t\t#", "#rest.nii\t{}[?]\n\t\t"),  # -1Dformat
    ],
)
@pytest.mark.parametrize("figures", [["Mean"], ["Mean", "NZcount"]])
def test_afnis_region_tables_give_the_means(tmp_path, start, row, figures):
    lines = [start + "".join(f"\t{figure}_{label}  " for label in (3, 7, 8) for figure in figures)]
    for volume, means in enumerate(VALUES):
        lines.append(
            row.format(volume) + "".join(f"\t{mean}" + "\t27" * (len(figures) - 1) for mean in means)
        )
    (tmp_path / "a.1D").write_text("\n".join(lines))
    assert read(tmp_path / "a.1D", VALUES) == ["Mean_3", "Mean_7", "Mean_8"]


def test_cifti_is_read_by_its_axes(tmp_path):
    vertices = nib.cifti2.BrainModelAxis.from_surface(np.arange(12), 12, "CortexRight")
    parcels = nib.cifti2.ParcelsAxis.from_brain_models(
        [(n, vertices[i : i + 1]) for i, n in enumerate(NAMES)]
    )
    times = nib.cifti2.SeriesAxis(0, 0.8, 40)

    def saved(name, values, *axes):
        nib.Cifti2Image(values, axes).to_filename(tmp_path / name)
        return tmp_path / name

    assert read(saved("a.ptseries.nii", WIDE.T, parcels, times), WIDE) == NAMES
    whole = saved("b.ptseries.nii", WIDE, times, parcels)
    assert read(whole, WIDE, transpose=True) == NAMES
    (tmp_path / "cut.ptseries.nii").write_bytes(whole.read_bytes()[:-100])
    for path, cause in [
        (saved("a.dtseries.nii", WIDE, times, vertices), "cifti-parcellate"),
        (saved("a.pconn.nii", np.corrcoef(WIDE.T), parcels, parcels), "connectivity matrix"),
        (tmp_path / "cut.ptseries.nii", "damaged"),
    ]:
        with pytest.raises(InputError, match=f"{path.name}.*{cause}"):
            read_series(path)


PEARSON = np.corrcoef(WIDE.T)


@pytest.mark.parametrize(
    "matrix",
    [
        PEARSON.round(2),
        np.cov(WIDE.T),
        np.where(np.eye(12), np.inf, np.arctanh(0.99 * PEARSON)),
        np.triu(PEARSON, 1),
        np.where(np.tri(12), PEARSON, np.nan),
        np.where(np.eye(12), 0, WIDE[:12]),  # directed
        np.abs(PEARSON * 500).round(),
    ],
)
@pytest.mark.parametrize("names", [NAMES, LABELS])
def test_a_connectivity_matrix_is_refused(tmp_path, matrix, names):
    for header, index in [(True, True), (True, False), (False, True), (False, False)]:
        pd.DataFrame(matrix, names, names).to_csv(
            tmp_path / "a.csv", header=header, index=index, na_rep="NaN"
        )
        with pytest.raises(InputError, match=r"a\.csv: it is a connectivity matrix"):
            read_series(tmp_path / "a.csv")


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
        ("1,500\t2,500\n1,100\t2,200\n", "holds '1,500'.*decimals with a point"),
        ("1.5,2.5\n3.5,4.5\n5.5\n", "line 3 has 1 columns"),
        ("a,b\n", "a header and no rows"),
        ("a,b\n" + body(","), "2 names for 3 columns"),
        ("Sigma_1\tSigma_2\tSigma_3\n" + body("\t"), "Sigma, not its mean"),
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
