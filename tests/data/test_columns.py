"""The settings that name columns of the table: select, group_by, covariates and features."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_neurotx.data.checks.relatives import assign_groups
from monai_neurotx.data.phenotypes.covariates import Covariates, fit_design, regressors
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.phenotypes.selection import select
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.sampler import BalancedBatches
from monai_neurotx.data.study.batches import assign_known_batches
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.fitted_group import mark_fitted
from monai_neurotx.data.study.shuffling import shuffle_labels
from monai_neurotx.data.study.splits import make_folds, split_participants
from monai_neurotx.io.tables import Table
from monai_neurotx.utils.errors import InputError

TARGET = Target("y", ("a", "b"), "b")


def cohort_of(**columns):
    count = len(next(iter(columns.values())))
    columns = {"participant_id": [f"sub-{number}" for number in range(count)], **columns}
    rows = [{name: str(cells[number]) for name, cells in columns.items()} for number in range(count)]
    scans = [Scan(row["participant_id"], Path(), row, row.get("y")) for row in rows]
    return Cohort(Path("data"), Table(Path("participants.tsv"), list(columns), rows, [*range(count)]), scans)


def people():
    return cohort_of(
        AGE_AT_SCAN=["9", "18", "18,5", "n/a", "100", "-9999"],
        SITE_ID=["KKI", "kki", "NYU", "NYU", "New York", ""],
        group=["1", "1.0", "2", "3", "2", "1"],
    )


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("age >= 18", "124"),
        ("age_at_scan<18.2;", "01"),
        ("site != KKI", "234"),
        ("site == 'new york'", "4"),
        ("group in 1, 3", "0135"),
        ("group not in [1,3]", "24"),
        ("age = n/a", "35"),
        ("age != n/a; site != KKI; group in 2,7", "24"),
        ("participant_id != 2; age > 9", "14"),
    ],
)
def test_select_keeps_the_rows_that_meet_every_condition_and_lists_the_others(text, kept):
    select(cohort := people(), text)
    assert "".join(scan.key for scan in cohort.scans) == kept
    assert len(cohort.excluded) == 6 - len(kept)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "cannot read"),
        ("age => 18", "cannot read"),
        ("age > 9 and group == 1", "needs a number"),
        ("site != KIK", "no row has that SITE_ID"),
        ("site > 3", "holds 'KKI'"),
        ("weight > 3", "no column 'weight'"),
        ("age > 200", "No participant is left"),
    ],
)
def test_select_refuses_what_it_cannot_follow(text, message):
    with pytest.raises(InputError, match=message):
        select(people(), text)


@pytest.mark.parametrize("other", ["controls", "contorl", "ctrl", "HC", "healthy"])
@pytest.mark.parametrize("choose", [select, mark_fitted])
def test_a_condition_on_a_class_that_is_spelt_twice_is_refused_unless_it_names_both(choose, other):
    cells = ["control", other, "patient", "patients"]
    choose(cohort := cohort_of(group=cells), "group == control")
    assert [other in problem and "patient" not in problem for problem in cohort.problems] == [True]
    choose(cohort := cohort_of(group=cells), f"group in control,{other}")
    assert cohort.problems == []


@pytest.mark.parametrize(
    ("sex", "age", "fault"),
    [
        (["female", "M"], [20, 30], None),
        ([0, 1], [20, 30], "0, 1 for sex"),
        (["F", "M"], ["young", 30], "young"),
    ],
)
def test_a_harmonised_runs_covariates_must_be_coded_as_in_training(sex, age, fault):
    cohort = cohort_of(hospital="AB", sex=sex, age=age)
    run = {
        "column": "site",
        "sites": ["A", "B"],
        "new_sites": [],
        "covariates": [["sex", [*"FM"]], ["age", None]],
    }
    if fault:
        with pytest.raises(InputError, match=f"{fault}.*covariate_coding"):
            assign_known_batches(cohort, run, False)
    else:
        assign_known_batches(cohort, run, False)
        assert [scan.batch for scan in cohort.scans] == [
            ("A", {"sex": "F", "age": 20}),
            ("B", {"sex": "M", "age": 30}),
        ]


@pytest.mark.parametrize("text", ["DX_GROUP == 2", "DX_GROUP == Control", "DX_GROUP not in autism"])
def test_a_levels_name_selects_its_code(text):
    select(cohort := cohort_of(FILE_ID=[*"abcd"], DX_GROUP=[1, 2, 2, 1]), text)
    assert [scan.row["FILE_ID"] for scan in cohort.scans] == ["b", "c"]


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.integers(1, 4), min_size=24, max_size=40), st.sampled_from(["shared", "mixed"]))
def test_no_family_is_parted_by_a_split_or_a_fold(sizes, labels):
    family = np.repeat(np.arange(len(sizes)), sizes)
    cohort = cohort_of(
        family=family, y=np.array(list("ab"))[(family if labels == "shared" else np.arange(len(family))) % 2]
    )
    assign_groups(cohort, "Family")
    folds = make_folds(cohort.scans, TARGET, 0, 3)
    assert sorted(key for fold in folds.values() for key in fold) == sorted(s.key for s in cohort.scans)
    for test in (None, *folds.values()):
        plan = split_participants(cohort.scans, TARGET, 0, test)
        frame = pd.DataFrame([{**scan.row, "split": plan[scan.key]} for scan in cohort.scans])
        assert frame.groupby("family").split.nunique().max() == 1
        assert frame.groupby("split").y.nunique().to_dict() == {"train": 2, "val": 2, "test": 2}


def test_groups_join_through_a_shared_member_and_a_blank_joins_nobody():
    cohort = cohort_of(participant_id=list("aabcde"), family=["1", "x", "1.0", "X", "n/a", "n/a"])
    assign_groups(cohort, "family")
    assert [scan.group for scan in cohort.scans] == list("aaaade")


def test_a_label_that_changes_in_everyone_still_splits_and_shuffles():
    scans = cohort_of(participant_id=np.arange(40) // 2, y="ab" * 20).scans
    assert Counter(split_participants(scans, TARGET, 0).values()) == {"train": 16, "val": 2, "test": 2}
    shuffle_labels(scans, 0)
    assert {scans[k].label + scans[k + 1].label for k in range(0, 40, 2)} == {"ab", "ba"}


def test_a_permutation_moves_whole_families_within_their_site():
    family = np.repeat(np.arange(30), [1, 2, 3] * 10)
    cohort = cohort_of(family=family, site=family // 15, y=np.where((family < 12) | (family > 26), "a", "b"))
    assign_groups(cohort, "family")
    shuffle_labels(cohort.scans, 0, permutation=3)
    frame = pd.DataFrame([{**scan.row, "now": scan.label} for scan in cohort.scans])
    assert frame.groupby("family").now.nunique().max() == 1
    assert (frame.now != frame.y).any()
    assert frame.drop_duplicates("family").query("now == 'a'").site.value_counts().to_dict() == {
        "0": 12,
        "1": 3,
    }


def test_shuffle_labels_moves_them_as_version_0_1_did():
    scans = cohort_of(participant_id=np.arange(10, 40), y=np.arange(30)).scans
    shuffle_labels(scans, 7)
    assert [int(scan.label) for scan in scans] == np.random.default_rng([7, 1]).permutation(30).tolist()


def test_covariates_are_numbers_or_categories_and_a_missing_value_is_a_category():
    cohort = cohort_of(
        age=[10, 20, 30, 40, 50, "n/a"], sex=[1, 2, "1.0", 2, 1, 2], SITE_ID=[1, 2, 3, 4, 5, 6]
    )
    covariates = Covariates.read(cohort, ["AGE", "sex", "site"], "y")
    values = [covariates.of(scan) for scan in cohort.scans]
    assert values[2] == {"age": 30.0, "sex": "1", "SITE_ID": "3"}
    rows = regressors(fit_design(values), values)
    assert rows[[1, 5], :5].tolist() == [[0.75, 0.25, 0, 0, 1], [0, 0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(29), "old"], "also old"),
        ([f"x{n}" for n in range(30)], "30 categories"),
        ([""] * 30, "No scan"),
    ],
)
def test_an_unusable_covariate_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        Covariates.read(cohort_of(age=cells), ["age"], "y")


def test_feature_tables_join_by_id_and_by_column_name(tmp_path):
    (tmp_path / "lh.tsv").write_text(
        "lh.aparc.area\tleft\teTIV\nsubjects/sub-1/\t2\t9\n0\tNaN\t8\nsub-77\tx\t1\n"
    )
    (tmp_path / "rh.csv").write_text("rh.aparc.area,eTIV,Right\nsub-0,8,5\nsub-1,9,6\n")
    scans = cohort_of(y="aba").scans
    tables = FeatureTables.read([tmp_path / "rh.csv", tmp_path / "lh.tsv"], scans, "y")
    wanted = [[np.nan, 5, 8], [2, 6, 9], [np.nan] * 3]
    np.testing.assert_array_equal(tables.rows(scans, ["left", "right", "etiv"]), wanted)
    cohort = Cohort(tmp_path)
    tables.check(cohort, scans)
    assert cohort.findings[0].participants == ("sub-2",)
    with pytest.raises(InputError, match="lack: volume"):
        tables.rows(scans, ["volume"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a\n0,big\n1,2\n", "line 2 has 'big' for a"),
        ("id;a\n0;1,234\n", "decimal or thousands"),
        ("id,a\n0,1\n0,2\n", "was 1 before"),
        ("id,a\nx,1\n", "no numbers for any"),
        ("id,Y\n0,1\n", "is the target"),
    ],
)
def test_an_unusable_feature_table_is_named(tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(InputError, match=f"f.csv.*{message}"):
        FeatureTables.read([tmp_path / "f.csv"], cohort_of(y="ab").scans, "y")


def test_batches_draw_each_scan_as_often_as_its_weight_says():
    data = [{"label": n // 4, "weight": weight} for n, weight in enumerate([1e-6, 1.0, 1.0, 2.0, 3.0, 1.0])]
    drawn = Counter(index for batch in BalancedBatches(data, batch_size=8, repeats=4) for index in batch)
    assert drawn == {1: 3, 2: 3, 3: 6, 4: 9, 5: 3}


@pytest.mark.parametrize("code", ["-999", "999", "NULL", "."])
def test_a_code_for_unknown_is_no_number_in_any_setting(code, tmp_path):
    ages = [*map(str, range(20, 40)), code]
    cohort = cohort_of(age=ages)
    covariates = Covariates.read(cohort, ["age"], "y")
    assert [covariates.of(scan)["age"] for scan in cohort.scans] == [*range(20, 40), None]
    pd.DataFrame(cohort.table.rows).to_csv(tmp_path / "lab.csv", index=False)
    rows = FeatureTables.read([tmp_path / "lab.csv"], cohort.scans, "y").rows(cohort.scans, ["age"])
    np.testing.assert_array_equal(rows[:, 0], [*range(20, 40), np.nan])
    for text in ("age > 0", "age < 50"):
        chosen = cohort_of(age=ages)
        select(chosen, text)
        assert len(chosen.scans) == 20


@pytest.mark.parametrize(
    "text",
    [
        "Volumes and thickness\n\nExported:,Monday\nid,a,b\n0,2.758,10.5\n1,3,7\n",
        "b,a,Measure:volume\n10.5,2.758,sub-0\n7,3,sub-1\n",
        "id;a;b\n0;2,758;10,5\n1;3;7\n",
        "sep=;\n;a;b\n0;2.758;10.5\n1;3;7\n",
        "b\ta\tparticipant_id\tremarks\n10.5\t2.758\t0\tchecked\n7\t3\t1\t\n",
    ],
)
def test_a_feature_table_as_people_save_it_gives_the_same_numbers(tmp_path, text):
    (tmp_path / "f.csv").write_text(text)
    scans = cohort_of(y="ab").scans
    tables = FeatureTables.read([tmp_path / "f.csv"], scans, "y")
    assert tables.rows(scans, tables.columns).tolist() == [[2.758, 10.5], [3, 7]]
    assert tables.columns == ["a", "b"]
