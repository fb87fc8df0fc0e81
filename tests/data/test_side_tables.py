import pytest

from monai_neurotx.data.phenotypes.selection import select
from monai_neurotx.data.phenotypes.target import choose_target
from monai_neurotx.data.study.cohort import read_cohort
from monai_neurotx.modalities.volumes.discovery import find_volumes
from monai_neurotx.utils.errors import InputError

SCANS = {f"sub-{p}/ses-{s}/anat/sub-{p}_ses-{s}_T1w.nii": "" for p in (1, 2) for s in ("01", "02")}
TABLES = {
    "participants.tsv": "participant_id\tage\tsex\nsub-1\t20\tF\nsub-2\t30\tM",
    "sub-1/sub-1_sessions.tsv": "session_id\tage\tcoil\nses-02\t22\tb\nses-01\t21\ta",
    "sub-2/sub-2_sessions.tsv": "session_id\tage\nses-01\tn/a\nses-02\t33",
    "phenotype/iq.tsv": "participant_id\tiq\ttotal\tsex\n2\t110\t5\tx\n1\t90\t6\tx\n3\t100\t7\tx",
    "phenotype/mood.tsv": "participant_id\tsession_id\tmood\nsub-1\tses-01\tlow\nsub-1\tses-02\thigh",
    "phenotype/sleep.tsv": "participant_id\ttotal\tnights\nsub-1\t8\t1\nsub-1\t8\t2",
}


@pytest.fixture
def cohort_of(tmp_path, lay_out):
    return lambda files: read_cohort(lay_out(tmp_path, files), None, find_volumes)


def cells(cohort, column):
    return [scan.cell(column) for scan in cohort.scans]


def test_every_column_joins_the_scans_row_and_a_session_has_its_own_value_or_none(cohort_of):
    cohort = cohort_of(SCANS | TABLES)
    assert cells(cohort, "age") == ["21", "22", None, "33"]
    assert cells(cohort, "coil") == ["a", "b", None, None]
    assert cells(cohort, "sex") == ["F", "F", "M", "M"]
    assert cells(cohort, "IQ") == ["90", "90", "110", "110"]
    assert choose_target(cohort, "mood", "classification", None).classes == ("high", "low")
    assert [scan.label for scan in cohort.scans] == ["low", "high"]


def test_select_takes_a_column_of_a_sessions_file(cohort_of):
    select(cohort := cohort_of(SCANS | TABLES), "coil = b; iq < 100")
    assert cells(cohort, "age") == ["22"]


def test_a_column_with_two_meanings_is_refused_only_when_it_is_used(cohort_of):
    cohort = cohort_of(SCANS | TABLES | {"phenotype/key.tsv": "item\tmeaning"})
    assert (cohort.problems, cells(cohort, "iq.total")) == ([], ["6", "6", "5", "5"])
    assert "key.tsv has no participant_id" in cohort.notes[0]
    with pytest.raises(InputError, match=r"Name one of: iq\.total, sleep\.total"):
        choose_target(cohort, "total", "regression", None)
    with pytest.raises(InputError, match=r"sleep\.tsv has several values of nights for 1"):
        choose_target(cohort, "nights", "regression", None)


def test_without_participants_tsv_they_give_labels_and_leave_nobody_out(cohort_of):
    name = "sub-1/sub-1_sessions.tsv"
    assert cells(cohort_of(SCANS | {name: TABLES[name]}), "age") == ["21", "22", None, None]


def test_a_row_that_names_its_scan_keeps_its_own_values(cohort_of):
    table = f"participant_id\tage\timage\n1\t50\t{next(iter(SCANS))}"
    (scan,) = cohort_of(SCANS | TABLES | {"participants.tsv": table}).scans
    assert (scan.cell("age"), scan.cell("coil")) == ("50", "a")


@pytest.mark.parametrize(
    ("column", "visits", "names"),
    [
        ("session_id", ["1.0", "2.0"], ["sub-2_ses-01_T1w.nii", "sub-2_ses-02_T1w.nii"]),
        ("session", ["pre", "post"], ["2_pre.nii", "2_post.nii"]),
        ("visit", ["1", "2"], ["2_visit1.nii", "2_visit2.nii"]),
        ("Timepoint", ["m00", "m12"], ["m00/2.nii", "m12/2.nii"]),
    ],
)
def test_a_label_may_change_between_sessions(cohort_of, tmp_path, column, visits, names):
    table = f"participant_id,{column},state\n2,{visits[0]},well\n2,{visits[1]},ill"
    cohort = cohort_of(dict.fromkeys(names, "") | {"participants.csv": table})
    choose_target(cohort, "state", "classification", None)
    found = [(scan.key, scan.label, scan.source) for scan in cohort.scans]
    assert found == [("2", "well", tmp_path / names[0]), ("2", "ill", tmp_path / names[1])]
    assert cohort.problems == []


def labelled(cohort, column="age"):
    choose_target(cohort, column, "regression", None)
    return {scan.source.name.partition(".")[0]: scan.label for scan in cohort.scans}


def visit_files(column, cells, *, lacking=()):
    """Three people, whose age is ten times their number plus the visit's."""
    rows = [
        f"P0{n},{cell},{n}{visit}"
        for n in (1, 2, 3)
        for visit, cell in enumerate(cells)
        if (n, visit) not in lacking
    ]
    return "\n".join([f"participant_id,{column},age", *rows])


@pytest.mark.parametrize("table", ["participants.csv", "phenotype/visits.csv"])
@pytest.mark.parametrize(
    ("column", "cells", "names"),
    [
        ("session_id", "ses-M00 ses-M48", "sub-{}_ses-M000 sub-{}_ses-M048"),
        ("visit", "1 2", "sub-{}_ses-01 sub-{}_ses-02"),
        ("EVENT_ID", "BL V04", "sub-{}_ses-BL sub-{}_ses-V4"),
        ("VISCODE", "bl m06", "sub-{}_ses-M000 sub-{}_ses-M006"),
        ("redcap_event_name", "baseline_arm_1 year_2_arm_1", "sub-{}_ses-baseline sub-{}_ses-year2"),
        (
            "eventname",
            "baseline_year_1_arm_1 2_year_y_arm_1",
            "sub-{}_ses-baselineYear1Arm1 sub-{}_ses-2YearYArm1",
        ),
        ("Visit Number", "1 2", "{}_1 {}_2"),
        ("wave", "Pre Post", "{}_pre {}_post"),
        ("Image Data ID", "I240811 I371002", "ADNI_{}_MR_S81_I240811 ADNI_{}_MR_S82_I371002"),
        ("scan_date", "2011-03-10 2013-04-02T09:12", "{}_20110310 {}_2013-04-02_09_12_08"),
    ],
)
def test_a_scan_takes_its_own_sessions_row_or_none(cohort_of, table, column, cells, names):
    ages = {
        name.format(f"P0{n}"): f"{n}{visit}" for n in (1, 2, 3) for visit, name in enumerate(names.split())
    }
    files = {"participants.csv": "participant_id,age\nP01,10\nP02,20\nP03,30"}
    files[table] = visit_files(column, cells.split(), lacking=[(2, 1)])
    cohort = cohort_of(files | {f"{name}.nii": "" for name in ages})
    assert labelled(cohort) == {name: age for name, age in ages.items() if age != "21"}
    assert (cohort.problems, len(cohort.excluded)) == ([], 1)


@pytest.mark.parametrize("table", ["participants.csv", "phenotype/visits.csv"])
@pytest.mark.parametrize(
    ("column", "cells", "sessions"),
    [("session_id", "d0000 d1790", "d0031 d1822"), ("visit", "0 1", "1 2"), ("VISCODE", "sc", "1 2")],
)
def test_sessions_that_are_not_the_scans_are_refused(cohort_of, table, column, cells, sessions):
    files = {f"sub-P0{n}_ses-{session}_T1w.nii": "" for n in (1, 2, 3) for session in sessions.split()}
    files["participants.csv"] = "participant_id,age\nP01,10\nP02,20\nP03,30"
    cohort = cohort_of(files | {table: visit_files(column, cells.split())})
    assert labelled(cohort) == {}
    assert f"{table} ({cells.replace(' ', ', ')}) are not those of the scans" in cohort.problems[0]


def test_rows_that_no_session_tells_apart_serve_where_they_agree(cohort_of):
    table = "participant_id,form,age,dose\n1,,30,\n1,drugs,,10\n1,drugs,,20\n2,,40,5"
    cohort = cohort_of({"1.nii": "", "2.nii": "", "participants.csv": table})
    assert (labelled(cohort), cohort.problems, cohort.excluded) == ({"1": "30", "2": "40"}, [], [])
    with pytest.raises(InputError, match=r"several values of dose for 1.*session"):
        labelled(cohort, "dose")


def test_one_row_and_one_scan_need_no_session_in_common(cohort_of):
    table = "participant_id,visit,visit_date,age\n1,bl,2011-01-01,30\n2,bl,2011-01-01,40"
    cohort = cohort_of({"1_2011-03-10.nii": "", "2.nii": "", "participants.csv": table})
    assert labelled(cohort) == {"1_2011-03-10": "30", "2": "40"}
