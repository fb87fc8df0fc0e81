"""Series and BOLD images that are not what they seem, from the files to the prepared scans."""

import json
import os
import resource
import shutil
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.series_pipeline import SeriesPipeline
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.io.volumes import volume_grid
from monai_neurotx.modalities import Series
from monai_neurotx.transforms import ExtractTimeSeries, LoadTimeSeries
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.utils.errors import InputError

SIGNALS = np.random.default_rng(0).normal(size=(60, 4)).round(4)
SLABS = np.broadcast_to(np.arange(1, 5, dtype=np.int16)[:, None, None], (4, 4, 4)).copy()
NAMES = ["7Net_LH_Vis", "7Net_RH_Vis", "Left-Amygdala", "Right Amygdala"]
RUN = "sub-1_task-rest"
IN_MNI = f"{RUN}_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz"


@pytest.fixture
def prepare(tmp_path):
    """Gives the first of some files as a scan, and why it fails or None."""

    def prepare(*paths, run=None, **options):
        cohort = Cohort(tmp_path, scans=[Scan(path.name, path) for path in paths])
        failures = Series(SeriesPipeline(**options)).prepare_alike(cohort, tmp_path / "cache", 1, run)
        return cohort.scans[0], failures.get(paths[0])

    return prepare


def image(path, voxels, code="aligned", affine=None):
    made = nib.Nifti1Image(voxels, None)
    made.set_sform(np.eye(4) if affine is None else affine, code)
    made.to_filename(path)
    return path


def bold(path, signals=SIGNALS, **options):
    return image(path, signals.T[SLABS - 1].astype(np.float32), **options)


def confounds(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / f"{RUN}_desc-confounds_timeseries.tsv", sep="\t", index=False)


def table(path, names, values=SIGNALS, **options):
    pd.DataFrame(values, columns=names).to_csv(path, index=False, **options)
    return path


@pytest.fixture
def atlas(tmp_path):
    return image(tmp_path / "slabs.nii.gz", SLABS, "mni")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_confounds_are_regressed_out_and_a_changed_table_is_not_served_from_the_cache(
    prepare, atlas, tmp_path, suffix
):
    path = bold(tmp_path / IN_MNI.replace(".nii.gz", suffix))
    for csf, white in np.random.default_rng(1).normal(size=(2, 2, 60)):
        confounds(tmp_path, csf=csf, white_matter=white)
        design = np.column_stack([csf - csf.mean(), white - white.mean()])
        scan, _ = prepare(path, atlas=atlas, confounds=("wm_csf",))
        wanted = SIGNALS - design @ np.linalg.lstsq(design, SIGNALS)[0]
        np.testing.assert_allclose(np.load(scan.image), wanted, atol=1e-5)


def test_the_cache_follows_the_json_that_chooses_compcors_components(prepare, atlas, tmp_path):
    path, random = bold(tmp_path / IN_MNI), np.random.default_rng(1)
    confounds(
        tmp_path, **{name: random.normal(size=60) for name in ("a_comp_cor_00", "a_comp_cor_01", "cosine00")}
    )
    for second, count in [("combined", 3), ("CSF", 2)]:
        masks = {"a_comp_cor_00": {"Mask": "combined"}, "a_comp_cor_01": {"Mask": second}}
        (tmp_path / f"{RUN}_desc-confounds_timeseries.json").write_text(json.dumps(masks))
        assert prepare(path, atlas=atlas, confounds=("high_pass", "compcor"))[0].qc["confounds"] == count


def test_volumes_before_the_steady_state_go_without_confounds_too_except_for_a_run_of_version_1(
    prepare, atlas, tmp_path
):
    path, marks = bold(tmp_path / IN_MNI), np.eye(60, dtype=int)
    confounds(
        tmp_path,
        non_steady_state_outlier00=marks[0],
        non_steady_state_outlier01=marks[1],
        motion_outlier00=marks[9],
    )
    scan, _ = prepare(path, atlas=atlas, confounds=())
    np.testing.assert_allclose(np.load(scan.image), SIGNALS[2:], atol=1e-5)
    assert scan.qc["dropped_volumes"] == 2
    assert prepare(path, atlas=atlas, confounds=(), version=1)[0].qc["time_points"] == 60
    assert prepare(bold(path, SIGNALS[2:]), atlas=atlas, confounds=())[0].qc["time_points"] == 58
    assert "60 rows" in prepare(bold(path, SIGNALS[5:]), atlas=atlas, confounds=())[1]


def test_as_many_confounds_as_volumes_are_refused_and_nearly_as_many_flagged(prepare, atlas, tmp_path):
    path, options = bold(tmp_path / IN_MNI), {"atlas": atlas, "confounds": ("high_pass",)}
    cosines = {f"cosine{k:02}": np.cos(np.pi * (k + 1) * (np.arange(60) + 0.5) / 60) for k in range(59)}
    confounds(tmp_path, **cosines)
    assert "60 usable volumes and 59 confounds" in prepare(path, **options)[1]
    confounds(tmp_path, **dict(list(cosines.items())[:55]))
    assert prepare(path, **options)[0].qc["flags"] == ["nearly as many confounds as volumes"]


SHIFTED = nib.affines.from_matvec(np.eye(3), [0, 0.2, 0])
TILTED = nib.affines.from_matvec(nib.eulerangles.euler2mat(x=0.1))


@pytest.mark.parametrize(
    ("name", "code", "affine", "atlas_name", "refused"),
    [
        (f"{RUN}_space-T1w_desc-preproc_bold", "aligned", None, "MNI_slabs", True),
        (f"{RUN}_space-anat_bold", "aligned", SHIFTED, "slabs", True),
        (f"{RUN}_space-NKI_bold", "aligned", SHIFTED, "MNI_slabs", True),
        (f"{RUN}_desc-preproc_bold", "aligned", SHIFTED, "slabs", True),
        (f"{RUN}_bold", "aligned", None, "MNI_slabs", True),
        ("rest", "scanner", TILTED, "slabs", True),
        (f"{RUN}_space-MNI152Lin_bold", "mni", SHIFTED, "sub-1_space-T1w_dseg", True),
        (f"{RUN}_space-MNI152Lin_bold", "scanner", SHIFTED, "MNI_slabs", False),
        (f"{RUN}_space-T1w_desc-preproc_bold", "scanner", SHIFTED, "sub-1_space-T1w_dseg", False),
        (f"{RUN}_bold", "mni", SHIFTED, "MNI_slabs", False),
        (f"sw{RUN}_bold", "aligned", SHIFTED, "MNI_slabs", False),
    ],
)
def test_an_image_in_another_space_than_the_atlas_is_refused(
    prepare, tmp_path, name, code, affine, atlas_name, refused
):
    # A run keeps its atlas under a name of its own.
    Series(SeriesPipeline(image(tmp_path / f"{atlas_name}.nii", SLABS))).keep(tmp_path / "run")
    path = bold(tmp_path / f"{name}.nii", code=code, affine=affine)
    _, failure = prepare(path, atlas=tmp_path / "run" / "atlas.nii.gz")
    assert ("the atlas's space" in failure) if refused else failure is None


def test_a_header_that_says_scanner_space_is_flagged_and_a_renamed_image_is_not_served_from_the_cache(
    prepare, atlas, tmp_path
):
    path = bold(tmp_path / "warped.nii", code="scanner", affine=SHIFTED)
    assert prepare(path, atlas=atlas, confounds=())[0].qc["flags"] == ["its header says scanner space"]
    native = path.rename(tmp_path / f"{RUN}_space-T1w_bold.nii")
    assert "is in space-T1w" in prepare(native, atlas=atlas, confounds=())[1]
    with pytest.raises(InputError, match="is in space-T1w"):
        ExtractTimeSeries(atlas)(native)


def test_an_atlas_of_other_regions_is_refused_and_the_runs_own_on_another_grid_is_not(
    prepare, atlas, tmp_path
):
    run, path = (
        SimpleNamespace(atlas=atlas, record=SimpleNamespace(shape=[4], found={}, facts={"region_names": ""})),
        bold(tmp_path / IN_MNI),
    )
    halves = nib.affines.from_matvec(np.diag([0.5, 1, 1]), [-0.25, 0, 0])
    assert (
        prepare(path, run=run, atlas=image(tmp_path / "fine.nii", SLABS.repeat(2, 0), affine=halves))[1]
        is None
    )
    with pytest.raises(InputError, match=r"across\.nii has other regions"):
        prepare(path, run=run, atlas=image(tmp_path / "across.nii", SLABS.T.copy()))


@pytest.mark.parametrize(
    ("names", "fault"),
    [
        (["X7Net_LH_Vis", "X7Net_RH_Vis", "left.amygdala", "Right.Amygdala"], None),
        (["V1", "V2", "V3", "V4"], None),
        ([0, 1, 2, 3], None),
        (NAMES[::-1], "in another order"),
        ([*NAMES[:3], "Brain-Stem"], "region 4 is 'Brain-Stem', not 'Right Amygdala'"),
        (["ROI_1", "ROI_2", "ROI_3", "ROI_4"], "has other regions"),
    ],
)
def test_regions_are_held_to_the_names_of_the_run_or_else_of_the_others(prepare, tmp_path, names, fault):
    path, others = table(tmp_path / "a.csv", names), [table(tmp_path / f"{n}.csv", NAMES) for n in "bc"]
    run = SimpleNamespace(
        atlas=None, record=SimpleNamespace(shape=[4], found={}, facts={"region_names": "\t".join(NAMES)})
    )
    for _, failure in (prepare(path, run=run), prepare(path, *others)):
        assert fault in failure if fault else failure is None


@pytest.mark.parametrize(("gap", "spelling"), [(np.nan, "n/a"), (np.nan, ""), (0, "")])
def test_a_mostly_missing_scan_is_flagged_and_a_few_gaps_are_not(prepare, tmp_path, gap, spelling):
    for kept, flags in [(100, ["many missing values"]), (290, [])]:
        values = np.random.default_rng(0).normal(size=(300, 4))
        values[np.random.default_rng(0).permutation(300)[kept:]] = gap
        assert prepare(table(tmp_path / "a.csv", NAMES, values, na_rep=spelling))[0].qc["flags"] == flags


def test_a_run_of_version_1_keeps_the_column_of_times_that_it_was_trained_with(prepare, tmp_path):
    path = table(tmp_path / "a.csv", ["seconds", *NAMES], np.column_stack([np.arange(60), SIGNALS]))
    assert prepare(path)[0].shape == (4,)
    scan, _ = prepare(path, version=1)
    assert scan.shape == LoadTimeSeries()(scan.image).shape[:1] == (5,)


@pytest.mark.parametrize(
    ("names", "header"),
    [(NAMES, NAMES), (["53", "17", "9", "2"], ["53", "17", "9", "2"]), (["=1+1", *"bcd"], ["'=1+1", *"bcd"])],
)
def test_a_prepared_dataset_keeps_the_regions_names(prepare, tmp_path, names, header):
    (tmp_path / "raw").mkdir()
    table(tmp_path / "raw" / "sub-1_timeseries.csv", names)
    folder = ntx.preprocess("mhatc", dataset_dir=tmp_path / "raw", output_dir=tmp_path / "out").path
    (path,) = folder.glob("series/*.tsv")
    assert list(pd.read_csv(path, sep="\t")) == header
    scan, _ = prepare(path)
    assert scan.qc["region_names"].split("\t") == names
    np.testing.assert_allclose(np.load(scan.image), SIGNALS, atol=1e-6)


@contextmanager
def capped(megabytes=150, seconds=3):
    """Little more memory than this process has, and little processor time."""
    before, started = resource.getrlimit(resource.RLIMIT_AS), time.process_time()
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 2**20, before[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert time.process_time() - started < seconds


def hollow(path: Path, start: bytes) -> Path:
    """A file of 2 GiB that takes no room on the disk."""
    path.write_bytes(start)
    os.truncate(path, 2**31)
    return path


def claiming(path, shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_sform(np.eye(4), "mni")
    header["vox_offset"] = 352
    return hollow(path, header.binaryblock)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the cap")
def test_an_oversized_input_is_refused_with_little_memory_and_time(atlas, tmp_path):
    def array(shape):
        np.lib.format.open_memmap(tmp_path / f"{shape[0]}.npy", "w+", np.float16, shape).flush()
        return tmp_path / f"{shape[0]}.npy"

    vertices = nib.cifti2.BrainModelAxis.from_surface(np.arange(32492), 32492, "CortexLeft")
    dense = nib.Cifti2Image(np.zeros((2, 32492), np.uint8), (nib.cifti2.SeriesAxis(0, 1, 2), vertices))
    dense.to_filename(tmp_path / "a.dtseries.nii")
    voxels = image(tmp_path / "voxels.nii", np.arange(16**3, dtype=np.int16).reshape(16, 16, 16))
    for read, path, limit in [
        (LoadTimeSeries(), array((1200, 32492)), "32,492 regions, over the limit of 2,048"),
        (LoadTimeSeries(transpose=True), array((32492, 1200)), "32,492 regions"),
        (LoadTimeSeries(), array((91282, 400)), "limit of 30,000 time points"),
        (LoadTimeSeries(), hollow(tmp_path / "a.tsv", (b"0.5\t" * 32492 + b"\n") * 4), "32,492 regions"),
        (LoadTimeSeries(), hollow(tmp_path / "b.tsv", b"0.5\t1.5\n" * 40000), "30,000 time points"),
        (LoadTimeSeries(), tmp_path / "a.dtseries.nii", "no time series of regions"),
        (load_atlas, voxels, "4,095 regions"),
        (load_atlas, claiming(tmp_path / "a.nii", (800, 800, 800)), "over the limit"),
        (ExtractTimeSeries(atlas), claiming(tmp_path / "b.nii", (200, 200, 200, 900)), "over the limit"),
        (volume_grid, claiming(tmp_path / "c.nii", (800, 800, 800)), "over the limit"),
    ]:
        with capped(), pytest.raises(InputError, match=f"{path.name}.*{limit}"):
            read(path)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(("cell", "cause"), [("inf", "infinity"), ("1,5", "a cell is not a number")])
def test_a_confound_that_is_no_finite_number_is_named(prepare, tmp_path, cell, cause):
    confounds(tmp_path, csf=[*SIGNALS[1:, 0], cell], white_matter=SIGNALS[:, 1])
    atlas = image(tmp_path / "atlas.nii.gz", SLABS)
    _, failure = prepare(bold(tmp_path / IN_MNI), atlas=atlas, confounds=("wm_csf",))
    assert cause in failure
    assert "desc-confounds" in failure
