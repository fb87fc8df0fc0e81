"""Tables of features: whose the rows are, what leaks, and what a run makes of new numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monai_neurotx.bundle.features import as_trained, table_readers
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.members.combinations import split_folds
from monai_neurotx.members.features import TableRidge
from monai_neurotx.runs import upgrading
from monai_neurotx.utils.errors import InputError
from monai_neurotx.views.subjects import Subjects

COUNT = 30
RANDOM = np.random.default_rng(0)
NOISE, AGE = RANDOM.normal(2.5, 0.1, COUNT).round(2), RANDOM.uniform(20, 80, COUNT).round(1)
IQ, VOLUME = RANDOM.normal(100, 15, COUNT).round(), RANDOM.normal(9000, 3500, COUNT).round()
CLASS = np.arange(COUNT) // 15
CLASSES = Target("y", ("0", "1"), "1")


def scans_of(labels):
    return [Scan(f"sub-{number}", Path(), label=str(label)) for number, label in enumerate(labels, 1)]


@pytest.fixture
def tables_of(tmp_path):
    def tables_of(trained=None, **columns):
        count = len(next(iter(columns.values())))
        frame = pd.DataFrame({"participant_id": range(1, count + 1), **columns})
        frame.to_csv(tmp_path / "f.csv")  # with its index, as pandas does unless told otherwise
        return FeatureTables.read([tmp_path / "f.csv"], scans_of(range(count)), "y", trained)

    return tables_of


def checked(tables, scans, target=None):
    """The problems, and then the other findings."""
    cohort = Cohort(Path())
    tables.check(cohort, scans, target)
    return cohort.problems + [finding.text for finding in cohort.findings]


def upgraded(arrays):
    """As a run of an earlier release is opened."""
    return split_folds(upgrading._features(arrays, []))[0]


def learnt(tables):
    subjects = Subjects.of(scans_of(CLASS), None, **table_readers(None, tables))
    return TableRidge(tables.columns).fit(subjects, CLASSES)


@pytest.mark.parametrize("name", ["participant_id", "ID", "SubjNr"])
def test_a_saved_index_is_not_taken_for_numbered_ids(tmp_path, name):
    pd.DataFrame({name: range(1, COUNT + 1), "a": NOISE}).to_csv(tmp_path / "f.csv")
    scans = scans_of(CLASS[:20])
    tables = FeatureTables.read([tmp_path / "f.csv"], scans, "y")
    assert (tables.columns, checked(tables, scans)) == (["a"], [])
    assert tables.rows(scans, ["a"])[:, 0].tolist() == NOISE[:20].tolist()


@pytest.mark.parametrize(
    ("frame", "message"),
    [({"a": NOISE}, "row numbers, not ids"), ({"id": ["01", "02", "10"], "a": [5, 6, 7]}, "zeros.*01 for 1")],
)
def test_ids_that_would_pair_wrongly_are_refused(tmp_path, frame, message):
    pd.DataFrame(frame).to_csv(tmp_path / "f.csv")
    with pytest.raises(InputError, match=message):
        FeatureTables.read([tmp_path / "f.csv"], scans_of(CLASS), "y")


def test_each_session_takes_its_own_row_and_a_table_without_sessions_serves_all(tmp_path):
    (tmp_path / "a.csv").write_text(
        "participant_id,session_id,a\n1,ses-01,10\n1,ses-02,20\n2,ses-01,25\n3,ses-01,30\n"
    )
    (tmp_path / "b.csv").write_text("participant_id,b\n1,7\n2,8\n3,8\n")
    (tmp_path / "c.tsv").write_text("Measure:volume\tc\nsub-1_ses-2\t5\n")
    scans = [
        Scan("1", Path("sub-1/ses-02/sub-1_T1w.nii")),
        Scan("1", Path("first.nii"), {"Session": "1"}),
        Scan("3", Path("only.nii")),
        Scan("2", Path("sub-2_ses-02_T1w.nii")),
    ]
    assert [scan.session for scan in scans] == ["02", "1", None, "02"]
    tables = FeatureTables.read(sorted(tmp_path.iterdir()), scans, "y")
    wanted = [[20, 7, 5], [10, 7, np.nan], [30, 8, np.nan], [np.nan, 8, np.nan]]
    np.testing.assert_array_equal(tables.rows(scans, tables.columns), wanted)
    with pytest.raises(InputError, match=r"was 10 before.*session_id"):
        FeatureTables.read([tmp_path / "a.csv"], [Scan("1", Path("which.nii"))], "y")


@pytest.mark.parametrize(
    ("counter", "used"),
    [
        (np.arange(COUNT), False),
        (RANDOM.permutation(COUNT) + 1, False),
        (np.arange(COUNT) % 15, False),
        (50000 + 3 * np.arange(COUNT), True),
    ],
)
def test_a_column_that_counts_the_rows_is_named_whatever_it_is_called(tables_of, counter, used):
    tables = tables_of(a=NOISE, Lfd=counter)
    (warning,) = checked(tables, scans_of(CLASS))
    assert "rows" in warning and ": Lfd." in warning
    assert ("lfd" in tables.columns) == used


@pytest.mark.parametrize(
    ("labels", "target", "column"),
    [
        (CLASS, CLASSES, 2 - CLASS),
        (CLASS, CLASSES, np.where(np.arange(COUNT) == 3, 1, CLASS)),
        (CLASS, CLASSES, np.where(np.arange(COUNT) % 5, CLASS + NOISE, np.nan)),
        (np.arange(COUNT) % 3, Target("y", tuple("012")), np.array([2, 1, 3] * 10)),
        (AGE, Target("y"), (12 * AGE).round()),
        (AGE, Target("y"), 2020 - AGE.round()),
        (AGE, Target("y"), (AGE > 50) + 1),
        (AGE, Target("y"), AGE // 20),
        (np.arange(COUNT) % 3, Target("y"), np.array([20, 10, 30] * 10)),
    ],
)
def test_a_column_that_gives_away_the_target_is_refused(tables_of, labels, target, column):
    (problem,) = checked(tables_of(a=NOISE, Other_Name=column), scans_of(labels), target)
    assert "give away the target almost without error: Other_Name." in problem
    assert "allow to leaking_feature" in problem


def test_a_strong_marker_is_used_and_noted(tables_of):
    marker = np.linspace(1, 2, COUNT)[[*range(12), 15, 16, 17, 12, 13, 14, *range(18, COUNT)]]  # AUC 0.96
    cohort = Cohort(Path())
    tables_of(marker=marker).check(cohort, scans_of(CLASS), CLASSES)
    assert (cohort.problems, [finding.outcome for finding in cohort.findings]) == ([], ["noted"])


@pytest.mark.parametrize(("labels", "target"), [(CLASS, CLASSES), (AGE, Target("y"))])
def test_noise_and_an_honest_marker_draw_no_warning(tables_of, labels, target):
    random = np.random.default_rng(1)
    columns = {f"c{number}": random.normal(size=COUNT) for number in range(300)}
    tables = tables_of(marker=0.7 * labels / labels.std() + random.normal(size=COUNT), **columns)
    for chosen in (slice(None), slice(11, 19)):
        scans = scans_of(labels)[chosen]
        assert checked(tables, scans, target) == []


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("others", [[], [120, 121], [120, 121, 60, 140, 100]])
def test_a_number_is_a_code_by_what_training_learnt_whoever_else_is_in_the_table(tables_of, others, released):
    ridge = learnt(tables_of(iq=IQ))
    if released:
        del ridge.arrays["code_limits"]
        ridge.arrays = upgraded(ridge.arrays)
    for cell, value in [(88, 88), (99, 99), (999, np.nan), (-9, np.nan), (-818, np.nan)]:
        scans = scans_of([cell, *others])
        found = as_trained(tables_of(["iq"], iq=[cell, *others]), ridge, Cohort(Path()), scans)
        np.testing.assert_array_equal(found.rows(scans, ["iq"])[0], [value])


@pytest.mark.parametrize(
    ("column", "words", "flagged"),
    [
        (VOLUME, None, 0),
        (np.where(np.arange(COUNT) < 20, np.nan, VOLUME), "missing for most", 20),
        (VOLUME / 1000, "another unit", COUNT),
        (np.where(np.arange(COUNT) < 10, 1000, 1) * VOLUME, "another unit", 10),
        (np.where(np.arange(COUNT) < 1, 1000, 1) * VOLUME, None, 1),
    ],
)
def test_a_column_unlike_its_training_values_is_named_and_its_scans_are_flagged(
    tables_of, column, words, flagged
):
    ridge, scans = learnt(tables_of(a=NOISE, Ventricle=VOLUME)), scans_of(CLASS)
    tables = tables_of(["a", "ventricle"], a=NOISE, Ventricle=column)
    cohort = Cohort(Path(), allow=("feature_units",))
    as_trained(tables, ridge, cohort, scans)
    assert [words in found.text and ": Ventricle." in found.text for found in cohort.findings] == [
        True
    ] * bool(words)
    assert [scan.qc.get("flags") for scan in scans].count(["doubtful features (Ventricle)"]) == flagged


@pytest.mark.parametrize("count", [1, COUNT])
@pytest.mark.parametrize("factor", [0.001, 0.05, 1000])
def test_a_feature_in_another_unit_is_refused(tables_of, factor, count):
    ridge = learnt(tables_of(Volume=VOLUME))
    with pytest.raises(InputError, match=r"another unit: Volume.*feature_units"):
        tables = tables_of(["volume"], Volume=factor * VOLUME[:count])
        as_trained(tables, ridge, Cohort(Path()), scans_of(CLASS[:count]))


def test_one_patient_far_from_everyone_is_scored(tables_of):
    ridge = learnt(tables_of(Volume=VOLUME))
    scans = scans_of([1])
    tables = as_trained(tables_of(["volume"], Volume=[40000]), ridge, Cohort(Path()), scans)
    assert tables.rows(scans, ["volume"]).tolist() == [[40000]]


def test_training_refuses_likely_codes_and_names_a_mostly_missing_column(tables_of):
    tables = tables_of(
        a=NOISE, Rare=[*IQ[:5], *[None] * 25], Days=[*RANDOM.integers(0, 8, 26), -1, -3, -1, -3]
    )
    codes, sparse = checked(tables, scans_of(CLASS))
    assert "no answer: Days." in codes and "missing for most" in sparse and "Rare" in sparse


def test_freesurfers_0_for_an_absent_region_is_missing_in_training_and_later(tables_of):
    lesions = np.where(CLASS, 0, RANDOM.lognormal(size=COUNT))
    tables = tables_of(entorhinal=[0, 0, *NOISE[2:]], lesions=lesions)
    scans = scans_of(CLASS)
    wanted = np.column_stack([[np.nan, np.nan, *NOISE[2:]], lesions])
    np.testing.assert_allclose(tables.rows(scans, tables.columns), wanted)
    assert ["absent region" in text and "entorhinal." in text for text in checked(tables, scans)] == [True]
    ridge = learnt(tables)
    later = as_trained(
        tables_of(tables.columns, entorhinal=[0], lesions=[0]), ridge, Cohort(Path()), scans[:1]
    )
    np.testing.assert_array_equal(later.rows(scans[:1], later.columns), [[np.nan, 0]])


@pytest.mark.parametrize("delimiter", ["\t", " ", "   ", ","])
@pytest.mark.parametrize(
    "name", ["sub-{0}_ses-{1}.long.sub-{0}", "subjects/{0}_tp{1}.long.{0}_base/", "sub-{0}_ses-0{1}"]
)
def test_freesurfers_longitudinal_rows_reach_their_sessions(tmp_path, delimiter, name):
    rows = [["Measure:volume", "Left-Amygdala"], ["sub-1", "5"], ["sub-2", "5"]]  # the templates
    rows += [["sub-1_ses-1", "6"]] * (".long." in name)  # the first pass
    rows += [[name.format(*pair), "{}{}".format(*pair)] for pair in [(1, 2), (1, 1), (2, 1)]]
    (tmp_path / "aseg.txt").write_text("\n".join(delimiter.join(row) for row in rows))
    scans = [Scan(person, Path(f"sub-{person}_ses-{visit}_T1w.nii")) for person in "12" for visit in "12"]
    tables = FeatureTables.read([tmp_path / "aseg.txt"], scans, "y")
    np.testing.assert_array_equal(tables.rows(scans, tables.columns)[:, 0], [11, 12, 21, np.nan])


def test_an_id_may_hold_a_slash(tmp_path):
    (tmp_path / "f.csv").write_text("id,a\n17/2019,4\n18/2019,5\n2019,6\n")
    scans = [Scan(name, Path()) for name in ("18/2019", "17/2019")]
    assert FeatureTables.read([tmp_path / "f.csv"], scans, "y").rows(scans, ["a"]).tolist() == [[5], [4]]


@pytest.mark.parametrize("usual", [np.nan, 0])
@pytest.mark.parametrize("own", [[731.25], [731.25, 640.5]])
def test_nothing_is_stored_of_a_value_that_hardly_anybody_has(tables_of, own, usual):
    state = learnt(tables_of(a=NOISE, rare=[*own, *[usual] * (COUNT - len(own))])).state()
    assert (state["mean"][1], state["spread"][1]) == (0, np.inf)
    assert not state["features_ridge_weight"][:, 1].any()


def test_the_single_value_that_an_earlier_release_stored_is_dropped():
    stored = {"mean": np.array([2.5, 731.25]), "spread": np.array([0.1, np.inf])}
    assert upgraded(stored)["mean"].tolist() == [2.5, 0]
