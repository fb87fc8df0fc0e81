import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from monai_neurotx.data.phenotypes.codebook import look_up, wording_of
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.phenotypes.target import choose_target
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.evaluation.group_tests import compare_counts, compare_means
from monai_neurotx.io.tables import read_table
from monai_neurotx.reporting.demographics import table_one
from monai_neurotx.reporting.wording import amount

SIDECAR = {
    "dx": {"Description": "diagnosis", "Levels": {"0": "control", "1.0": {"Description": "epilepsy"}}},
    "Sex": {"Description": "sex of the participant", "Levels": {"M": "male", "F": "female"}},
    "bp": {"LongName": "blood pressure", "Units": "mmHg"},
}


def cohort_of(folder, table, sidecar=SIDECAR):
    table.to_csv(folder / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    (folder / "participants.json").write_text(json.dumps(sidecar))
    read = read_table(folder / "participants.tsv")
    return Cohort(folder, read, [Scan(row["participant_id"], folder, row) for row in read.rows])


def table_for(cohort, column, task):
    target = choose_target(cohort, column, task, None)
    names = dict(zip(target.classes, wording_of(cohort, target)["classes"], strict=True))
    columns = Covariates.read(cohort, ["bp"], column).with_usual(cohort, column)
    rows = table_one(cohort, SimpleNamespace(target=target, class_names=names), columns)
    return pd.DataFrame(rows).set_index("characteristic")


@pytest.fixture
def people():
    random, dx = np.random.default_rng(0), np.repeat([0, 1], [35, 25])
    columns = {"dx": dx, "age": random.normal(40 + 5 * dx, 6 + 3 * dx), "sex": random.choice(["F", "M"], 60)}
    table = pd.DataFrame({"participant_id": [f"p{n}" for n in range(60)], **columns})
    return table.assign(bp=np.where(table.index < 3, np.nan, random.normal(120, 15, 60))).round(2)


def test_classes_are_named_columns_and_each_characteristic_is_tested(people, tmp_path):
    again = people[:5].assign(age=people.age[:5] + 30)  # later visits, which must not count twice
    table = table_for(cohort_of(tmp_path, pd.concat([people, again])), "dx", "classification")
    assert list(table)[:3] == ["all (n = 60)", "control (n = 35)", "epilepsy (n = 25)"]
    assert table.loc["scans"].tolist()[:3] == ["65", "40", "25"]
    controls, patients = (people.age[people.dx == k] for k in (0, 1))
    age, welch = table.loc["age (years), mean (SD)"], stats.ttest_ind(controls, patients, equal_var=False)
    assert age["epilepsy (n = 25)"] == f"{patients.mean():.1f} ({patients.std():.1f})"
    assert age.statistic == f"t = {welch.statistic:.2f}"
    counts = pd.crosstab(people.sex, people.dx)
    assert table.loc["sex: female", "control (n = 35)"] == f"{counts[0].F} ({counts[0].F / 35:.0%})"
    p = stats.chi2_contingency(counts, correction=False).pvalue
    assert float(table.loc["sex, n (%)"].p_value) == pytest.approx(p, abs=0.005)
    assert table.loc["blood pressure (mmHg), missing"].tolist()[:3] == ["3", "3", "0"]


def test_a_number_is_described_and_the_others_are_tested_against_it(people, tmp_path):
    table = table_for(cohort_of(tmp_path, people), "age", "regression")
    assert (
        table.loc["age (years), range", "all (n = 60)"] == f"{people.age.min():.1f} to {people.age.max():.1f}"
    )
    assert table.loc["blood pressure (mmHg), mean (SD)"].statistic == f"r = {people.bp.corr(people.age):.2f}"
    assert table.loc["sex, n (%)"].test == "Welch's t-test"


def test_sparse_counts_get_an_exact_p_value_and_constants_get_no_test():
    # Each of three sites has one class of three alone, as 6 of the 1,680 ways to deal them do.
    assert compare_counts(*[np.repeat([0, 1, 2], 3)] * 2).p_value == pytest.approx(6 / 1680, abs=0.002)
    assert compare_counts(*[np.repeat([0, 1], 3)] * 2).p_value == pytest.approx(2 / 20)
    assert compare_counts(np.zeros(6), np.repeat([0, 1], 3)) is None
    assert compare_means(np.ones(6), np.repeat([0, 1], 3)) is None


@pytest.mark.parametrize(
    ("entry", "ages", "wanted"),
    [
        ({}, [20, 70], ("age", "years")),
        ({}, [240, 840], ("age", None)),
        ({"Units": "Months", "Description": "age of the participant"}, [2, 7], ("age", "months")),
        ({"LongName": ["odd"], "Levels": "none", "Units": 3}, [240, 840], ("age", None)),
    ],
)
def test_a_columns_name_and_unit(entry, ages, wanted, tmp_path):
    cohort = cohort_of(tmp_path, pd.DataFrame({"participant_id": ["a", "b"], "age": ages}), {"age": entry})
    assert look_up(cohort, "age")[:2] == wanted


def test_levels_that_would_read_alike_keep_their_codes(people, tmp_path):
    cohort = cohort_of(tmp_path, people, {"dx": {"Levels": {"0": "patient", "1": "patient"}}})
    assert look_up(cohort, "dx").names_of(["0", "1"]) == {"0": "0", "1": "1"}


@pytest.mark.parametrize(
    ("error", "interval", "unit", "wanted"),
    [
        (6.655, [5.9, 7.5], "years", "6.7 years"),
        (3.214, [3.02, 3.41], None, "3.21"),
        (1234.56, [1100, 1400], "ml", "1235 ml"),
        (0.00012345, [0.0001, 0.00015], None, "0.000123"),
    ],
)
def test_an_error_is_rounded_as_finely_as_it_is_known(error, interval, unit, wanted):
    summary = {"test": {"mae": error}, "intervals": {"mae": interval}, "unit": unit}
    assert amount(summary, "mae", error) == wanted
