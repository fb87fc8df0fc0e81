"""Targets, covariates and features read a column's numbers alike."""

import pytest

from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.phenotypes.target import choose_target
from monai_neurotx.utils.errors import InputError, refuse

GERMAN = ["2,5", "2,61", "3", "2,4", "2,75"]
ENGLISH = [cell.replace(",", ".") for cell in GERMAN]
STRAY = ["1,2", "", "", "", ""]


def as_target(cohort):
    cohort.allow = ("target_units",)
    choose_target(cohort, "x", "regression", None)
    refuse(cohort.problems, "Problems")
    return [float(scan.label) for scan in cohort.scans]


def as_covariate(cohort):
    covariates = Covariates.read(cohort, ["x"], "y")
    return [covariates.of(scan)["x"] for scan in cohort.scans]


def as_feature(cohort):
    tables = FeatureTables.read([cohort.table.path], cohort.scans, "y")
    return tables.rows(cohort.scans, ["x"])[:, 0].tolist()


READERS = pytest.mark.parametrize("read", [as_target, as_covariate, as_feature])


@READERS
@pytest.mark.parametrize(
    ("delimiter", "beside", "cells", "values"),
    [
        (";", GERMAN, "2,758 2,301 3,004 1,982 2,115", [2.758, 2.301, 3.004, 1.982, 2.115]),
        ("\t", GERMAN, "2,758 2,3 3 1,982 -2,115", [2.758, 2.3, 3, 1.982, -2.115]),
        (";", GERMAN, "1.170,5 1.200 985 1.001.300 1,5E+03", [1170.5, 1200, 985, 1001300, 1500]),
        (",", ENGLISH, "1,170.5 1,200 985 1,001,300 1'400", [1170.5, 1200, 985, 1001300, 1400]),
        (",", STRAY, "2.758 2.301 3.004 1.982 2.115", [2.758, 2.301, 3.004, 1.982, 2.115]),
        (";", GERMAN, "2.758 2.3 3.004 1.982 2.115", [2.758, 2.3, 3.004, 1.982, 2.115]),
    ],
)
def test_marks_are_read_where_the_table_shows_what_they_mean(
    cohort_with, read, delimiter, beside, cells, values
):
    assert read(cohort_with(delimiter, x=cells.split(), other=beside)) == values


@READERS
@pytest.mark.parametrize(
    ("delimiter", "beside", "cells"),
    [
        (";", GERMAN, "1.170 985 1.203 1.050 940"),
        (";", GERMAN, "1.170 1.385 1.203 1.050 1.940"),
        (";", list("12345"), "1.170 985 1.203 1.050 940"),
        (";", GERMAN, "1,170 985 1,203 1,050 940"),
        (",", STRAY, "1,170 1,385 1,203 1,050 1,940"),
        ("\t", ENGLISH, "1,170 1,2 1,203 1,050 1,940"),
    ],
)
def test_a_mark_that_could_be_either_is_refused_with_its_column(cohort_with, read, delimiter, beside, cells):
    with pytest.raises(InputError, match=r"\bx\b.*decimal or thousands"):
        read(cohort_with(delimiter, x=cells.split(), other=beside))
