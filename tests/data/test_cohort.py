import pytest

from monai_neurotx.data.phenotypes.columns import Column
from monai_neurotx.data.phenotypes.target import choose_target
from monai_neurotx.data.study.cohort import ABIDE_TABLE, read_cohort
from monai_neurotx.modalities.series.discovery import find_series
from monai_neurotx.modalities.volumes.discovery import find_volumes
from monai_neurotx.utils.errors import InputError


def cohort_of(folder, table, files, find=find_volumes):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    if table:
        (folder / "participants.tsv").write_text(table)
    return read_cohort(folder, None, find)


def pairs(cohort):
    return [(scan.participant, scan.source.name) for scan in cohort.scans]


def labelled(folder, cells, task="classification", positive=None):
    table = "participant_id\ty\n" + "".join(f"p{number}\t{cell}\n" for number, cell in enumerate(cells))
    cohort = cohort_of(folder, table, [f"p{number}.nii" for number in range(len(cells))])
    return cohort, choose_target(cohort, "Y", task, positive)


def test_a_bids_folder_gives_each_sessions_t1w_and_nothing_else(tmp_path):
    wanted = ["sub-01/ses-a/anat/sub-01_ses-a_T1w.nii.gz", "sub-01/ses-b/anat/sub-01_ses-b_T1w.nii.gz"]
    others = [
        "sub-01/ses-a/anat/sub-01_ses-a_T2w.nii.gz",
        "sub-01/ses-a/anat/sub-01_ses-a_angio.nii.gz",
        "sub-01/ses-a/anat/._sub-01_ses-a_T1w.nii.gz",
        "sub-01/ses-a/func/sub-01_ses-a_task-rest_bold.nii.gz",
        "derivatives/sub-01/anat/sub-01_T1w.nii.gz",
    ]
    cohort = cohort_of(tmp_path, "participant_id\n01\n", wanted + others)
    assert [scan.source for scan in cohort.scans] == [tmp_path / name for name in wanted]
    assert {scan.participant for scan in cohort.scans} == {"01"}


def test_a_session_column_gives_each_row_its_own_scan(tmp_path):
    table = "participant_id\tsession_id\ty\nsub-1\tses-2\tb\n1\t1\ta\n"
    cohort = cohort_of(tmp_path, table, ["sub-1_ses-1_T1w.nii", "sub-1_ses-2_T1w.nii"])
    assert [(scan.key, scan.row["y"], scan.source.name[6:11]) for scan in cohort.scans] == [
        ("1", "b", "ses-2"),
        ("1", "a", "ses-1"),
    ]


def test_ids_match_whole_names_only(tmp_path):
    files = ["007.nii", "7_T1.mgz", "70.nii", "7-b_T1.nrrd", "7_brainmask.nii", "8/mprage/0001.dcm"]
    cohort = cohort_of(tmp_path, "participant_id\n007\nsub-7\n7-b\n8\n9\n", files)
    assert pairs(cohort) == [
        ("007", "007.nii"),
        ("sub-7", "7_T1.mgz"),
        ("7-b", "7-b_T1.nrrd"),
        ("8", "mprage"),
    ]
    assert cohort.excluded == [("9", "no file found"), ("70.nii", "not in the table")]


def test_all_problems_are_gathered(tmp_path):
    table = "participant_id\timage\na\tx.nii\nb\t./x.nii\nc\tgone.nii\n\ty.nii\n"
    problems = "\n".join(cohort_of(tmp_path, table, ["x.nii", "y.nii"]).problems)
    assert "x.nii is listed 2 times, for a, b" in problems
    assert "gone.nii does not exist" in problems
    assert "Line 5" in problems


def test_a_row_of_units_below_the_header_is_nobody(tmp_path):
    cohort = cohort_of(tmp_path, "participant_id\tage\n\tyears\na\t30\n", ["a.nii"])
    assert (pairs(cohort), cohort.problems) == ([("a", "a.nii")], [])


def test_a_folder_with_no_listed_scan_is_a_problem(tmp_path):
    assert "named like other.nii" in cohort_of(tmp_path, "participant_id\na\n", ["other.nii"]).problems[0]


def test_two_abide_pipelines_are_not_taken_for_sessions(tmp_path):
    files = [f"cpac/{kind}/A_1_rois_cc200.1D" for kind in ("filt_global", "nofilt_noglobal")]
    assert "several versions" in cohort_of(tmp_path, "participant_id\nA_1\n", files, find_series).problems[0]


def test_fmriprep_gives_its_preprocessed_mni_image(tmp_path):
    ends = ["space-MNI152_desc-preproc_bold", "space-T1w_desc-preproc_bold", "space-MNI152_boldref"]
    files = [f"sub-1/func/sub-1_task-rest_{end}.nii.gz" for end in ends]
    assert [scan.source for scan in cohort_of(tmp_path, None, files, find_series).scans] == [
        tmp_path / files[0]
    ]


def test_spellings_of_a_class_are_one_class_and_only_missing_values_are_left_out(tmp_path):
    cohort, target = labelled(tmp_path, ["M", "m", " M", "None", "NA", "n/a", "", "-9999"])
    assert target.classes == ("M", "NA", "None")
    assert [scan.label for scan in cohort.scans] == ["M", "M", "M", "None", "NA"]
    assert cohort.exclusions() == ["Left out 3 (no y): p5, p6, p7"]


def test_an_accent_typed_in_two_ways_is_one_class(tmp_path):
    assert len(labelled(tmp_path, ["témoin", "te\u0301moin", "cas"])[1].classes) == 2


def test_numbered_classes_sort_by_value(tmp_path):
    _, target = labelled(tmp_path, ["10", "2", "2.0", "2"], positive="2.0")
    assert (target.classes, target.positive) == (("2", "10"), "2")


def test_a_decimal_comma_is_read_unless_it_could_be_thousands(tmp_path):
    cohort, target = labelled(tmp_path, ["31,5", "40.25", "1,234", "old", "NA"], "regression")
    assert target.values(scan.label for scan in cohort.scans).tolist() == [31.5, 40.25]
    assert "'1,234' for p2, 'old' for p3" in cohort.problems[0]


def test_one_class_and_an_unknown_target_are_named(tmp_path):
    cohort, _ = labelled(tmp_path, ["a", "A"])
    assert "only the class A" in cohort.problems[0]
    with pytest.raises(InputError, match=r"no column 'sex'.*participant_id, y"):
        choose_target(cohort, "sex", "classification", None)


@pytest.mark.parametrize("present", [1035, 871])
def test_abides_table_needs_no_editing(tmp_path, real_data, present):
    import pandas as pd

    folder = tmp_path / "ABIDE_pcp"
    table = pd.read_csv(real_data / "abide" / ABIDE_TABLE).query("FILE_ID != 'no_filename'")[:present]
    cohort_of(folder, None, [f"cpac/filt_global/{name}_rois_cc200.1D" for name in table.FILE_ID])
    (folder / ABIDE_TABLE).symlink_to(real_data / "abide" / ABIDE_TABLE)
    cohort = read_cohort(tmp_path, None, find_series)
    target = choose_target(cohort, None, "classification", None)
    assert (len(cohort.scans), target.positive, cohort.problems) == (present, "1", [])
    assert sum(scan.label == "1" for scan in cohort.scans) == (table.DX_GROUP == 1).sum()
    assert sum(reason == "no file found" for _, reason in cohort.excluded) == 1035 - present


@pytest.mark.parametrize(
    "word", ["NaN", ".", "?", "NULL", "-", "Unknown", "#VALUE!", "1e999", "-999", "999.0"]
)
@pytest.mark.parametrize(
    ("task", "known"),
    [("classification", ["a", "b"]), ("classification", ["1", "2"]), ("regression", ["19", "45.5", "83"])],
)
def test_a_word_or_code_for_unknown_is_never_a_class_or_a_value(tmp_path, word, task, known):
    cohort, target = labelled(tmp_path, [word, *known], task)
    assert ([scan.label for scan in cohort.scans], cohort.problems) == (known, [])
    assert word not in target.classes
    assert cohort.exclusions()[0].startswith("Left out 1 (no y")


@pytest.mark.parametrize(
    ("others", "code", "is_code"),
    [
        ("6 12 18", "99", True),
        ("20 50 80", "-1", True),
        ("0 1", "-9", True),
        ("0 450 2000", "-99", True),
        ("20 80 99 -999", "9999", True),
        ("55 70 91", "99", False),
        ("85 100 130", "99", False),
        ("400 650 800", "999", False),
        ("-12 0 30", "-9", False),
        ("0 1", "-1", False),
        ("1", "-1", False),
        ("+", "-", False),
    ],
)
def test_a_number_is_a_code_only_far_from_the_others(cohort_with, others, code, is_code):
    assert (code in Column.read(cohort_with(y=[*others.split(), code]), "y").codes) == is_code


@pytest.mark.parametrize("saved", ["100000.0", "100000.00", "100000,0", "1e+05", "1.00E+05"])
def test_an_id_that_was_saved_as_a_float_is_the_whole_number(tmp_path, saved):
    cohort = cohort_of(tmp_path, f"participant_id\tx\n{saved}\n1.5\n", ["100000.nii", "1.5.nii", "1.nii"])
    assert pairs(cohort) == [("100000", "100000.nii"), ("1.5", "1.5.nii")]


def test_two_columns_of_one_name_matter_only_if_one_is_used(tmp_path):
    table = "participant_id,note,y,Note,y\na,1,x,2,x\nb,3,z,3,z\n"
    cohort = cohort_of(tmp_path, table, ["a.nii", "b.nii"])
    assert choose_target(cohort, "y", "classification", None).classes == ("x", "z")
    with pytest.raises(InputError, match="two columns named 'note'"):
        choose_target(cohort, "note", "regression", None)
