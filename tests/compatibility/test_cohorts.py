"""A folder that the release read rightly gives the same cohort. `{}` stands for the id."""

import importlib.util
import sys
from pathlib import Path
from unittest import mock

import pytest

from monai_neurotx.data.study.cohort import read_cohort
from monai_neurotx.io import series, tables, volumes
from monai_neurotx.modalities.series.discovery import find_series
from monai_neurotx.modalities.volumes.discovery import find_volumes

SUBS, NUMBERS, NAMES = ("sub-10", "sub-02", "sub-x"), ("7", "007", "2"), ("Ann", "NYU_0051", "IXI012-HH-1211")
FMRIPREP = "{0}/func/{0}_task-rest_run-"
LAYOUTS = [
    (
        "volumes",
        SUBS,
        "{0}/anat/{0}_T1w.nii.gz {0}/anat/{0}_T2w.nii.gz {0}/func/{0}_bold.nii derivatives/{0}.nii",
    ),
    ("volumes", SUBS, "{0}/ses-a/anat/{0}_ses-a_acq-x_T1w.nii {0}/ses-b/anat/{0}_ses-b_acq-y_T1w.nii"),
    ("volumes", SUBS, "{0}_T1w.nii {0}_run-2_T1w.nii {0}_FLAIR.nii"),
    ("volumes", SUBS, "{0}_visit1.nii {0}_visit2.nii"),
    ("volumes", NUMBERS, "{0}.nii.gz {0}_visit2.mgz {0}_brainmask.nii masks/{0}.nii"),
    ("volumes", NUMBERS, "{0}_baseline.nii {0}_followup.nii"),
    ("volumes", NUMBERS, "{0}_a.nrrd {0}_b.nrrd"),
    ("volumes", NUMBERS, "{0}_T1_2019-03-01.nii {0}_T1_2021-01-03.nii"),
    ("volumes", NUMBERS, "wave1/{0}.nii wave2/{0}.nii"),
    ("volumes", NAMES, "t1/{0}-T1.nii.gz t1/{0}-T2.nii.gz t1/{0}-PD.nii.gz"),
    ("volumes", NAMES, "patients/{0}_brain_mni.nii"),
    ("volumes", NAMES, "{0}_GM.nii"),
    ("series", SUBS, "{0}_timeseries.tsv {0}_events.tsv README.txt"),
    ("series", SUBS, "{0}_ses-1_task-movie_bold.tsv {0}_ses-2_task-movie_bold.tsv"),
    ("series", NAMES, "cpac/filt_global/{0}_rois_cc200.1D"),
    ("series", NAMES, "{0}_schaefer400.npy"),
    ("series", NUMBERS, "{0}_t1.csv {0}_t2.csv"),
    ("series", NUMBERS, "{0}_rest1.txt {0}_rest2.txt"),
    ("series", NUMBERS, "{0}_pre.txt {0}_post.txt"),
    ("bold", NAMES, "{0}_func_preproc.nii.gz"),
    (
        "bold",
        SUBS,
        " ".join(
            f"{FMRIPREP}{run}_{end}"
            for run in (1, 2)
            for end in (
                *(f"space-{space}_desc-preproc_bold.nii.gz" for space in ("MNI152NLin6Asym", "T1w")),
                *("boldref.nii.gz", "desc-confounds_timeseries.tsv"),
            )
        ),
    ),
]


@pytest.fixture(scope="module")
def release(stored):
    """The release's `cohort` module, on its own `discovery`."""

    def load(name):
        spec = importlib.util.spec_from_file_location(
            name, stored.parent / "code" / "monai_neurotx" / "data" / f"{name}.py"
        )
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    moved = {"data.tables": tables, "transforms.series_io": series, "transforms.volume_io": volumes}
    with mock.patch.dict(sys.modules, {f"monai_neurotx.{name}": module for name, module in moved.items()}):
        sys.modules["monai_neurotx.data.discovery"] = load("discovery")
        return load("cohort")


def summary(cohort):
    return (
        [(scan.participant, scan.source, scan.row) for scan in cohort.scans],
        cohort.excluded,
        cohort.problems,
    )


@pytest.mark.parametrize("listed", [True, False], ids=["table", "no table"])
@pytest.mark.parametrize(("kind", "ids", "names"), LAYOUTS, ids=[names[:40] for _, _, names in LAYOUTS])
def test_an_ordinary_folder_gives_the_releases_cohort(release, tmp_path, kind, ids, names, listed):
    for path in (tmp_path / name.format(id_) for id_ in ids for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    if listed:
        (tmp_path / "participants.tsv").write_text(
            f"participant_id\tx\n{ids[0]}\t1\n{ids[1]}\t2\nabsent\t3\n"
        )
    before = release.read_cohort(tmp_path, None, getattr(release.discovery, f"find_{kind}"))
    assert before.scans
    atlas = Path("atlas.nii") if kind == "bold" else None
    find = find_volumes if kind == "volumes" else lambda folder: find_series(folder, atlas)
    assert summary(read_cohort(tmp_path, None, find)) == summary(before)
