"""Files are written by nibabel, pynrrd and pydicom, and checked in world coordinates."""

import gzip
import time
import warnings
from contextlib import contextmanager

import h5py
import nibabel as nib
import nrrd
import numpy as np
import psutil
import pydicom
import pytest
import torch
from nibabel.affines import from_matvec
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from scipy.io import netcdf_file
from scipy.spatial.transform import Rotation

from monai_neurotx.data.study.cohort import read_cohort
from monai_neurotx.data.t1_pipeline import T1Pipeline
from monai_neurotx.io.volumes import check_orientation, lacks_sides, read_volume, volume_grid, write_volume
from monai_neurotx.modalities.volumes.dicom import kind_of_series
from monai_neurotx.modalities.volumes.discovery import find_volumes
from monai_neurotx.modalities.volumes.modality import Volumes
from monai_neurotx.utils.errors import InputError

VOXELS = np.random.default_rng(0).integers(1, 1000, (14, 16, 9)).astype(np.int16)
ROTATION = Rotation.from_euler("xyz", [10, -5, 20], degrees=True).as_matrix()
AFFINE = from_matvec(ROTATION * [1.0, 1.5, 3.0], [-30, 12, 7])
LPS = np.diag([-1, -1, 1, 1]) @ AFFINE


def save(path, voxels=VOXELS, affine=AFFINE):
    nib.save(nib.Nifti1Image(voxels, affine), path)
    return path


def save_with_header(path, voxels=VOXELS, **fields):
    """A .nii whose header holds `fields` as given, which nibabel would mend on saving."""
    content = save(path, voxels).read_bytes()
    header = nib.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def save_nrrd(path, voxels=VOXELS, space="left-posterior-superior", affine=LPS):
    header = {"space": space, "space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}
    nrrd.write(str(path), voxels, header)
    return path


def save_dicom(folder, lps=LPS, slope=1, intercept=0, **tags):
    """One file a slice, with names that do not follow their positions."""
    folder.mkdir(parents=True, exist_ok=True)
    series, spacing, files = pydicom.uid.generate_uid(), np.linalg.norm(lps[:3, :3], axis=0), []
    for k in range(VOXELS.shape[2]):
        item = pydicom.Dataset()
        item.SOPClassUID, item.SOPInstanceUID = pydicom.uid.MRImageStorage, pydicom.uid.generate_uid()
        item.Modality, item.SeriesInstanceUID = "MR", series
        item.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(8).tolist()
        item.ImagePositionPatient = (lps @ [0, 0, k, 1])[:3].round(6).tolist()
        item.PixelSpacing = spacing[1::-1].round(6).tolist()
        item.RescaleSlope, item.RescaleIntercept = slope, intercept
        item.Columns, item.Rows = VOXELS.shape[:2]
        item.SamplesPerPixel, item.PhotometricInterpretation = 1, "MONOCHROME2"
        item.BitsAllocated, item.BitsStored, item.HighBit, item.PixelRepresentation = 16, 16, 15, 1
        item.PixelData = VOXELS[:, :, k].T.astype("<i2").tobytes()
        item.update(tags)
        item.file_meta = pydicom.dataset.FileMetaDataset()
        item.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        item.is_little_endian, item.is_implicit_VR = True, False
        files.append(folder / f"{item.SOPInstanceUID}.dcm")
        item.save_as(files[-1], write_like_original=False)
    return files


def assert_reads_as(path, voxels=VOXELS, affine=AFFINE):
    volume_grid(path)
    image = read_volume(path)
    assert image.dtype == torch.float32
    np.testing.assert_array_equal(image.numpy(), voxels[None])
    np.testing.assert_allclose(image.affine, affine, atol=1e-4)


def assert_refused(path, cause, readers=(volume_grid, read_volume)):
    for reader in readers:
        with pytest.raises(InputError, match=cause) as caught:
            reader(path)
        assert str(path) in str(caught.value)
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "A.NII.GZ"])
def test_nifti_and_mgz_are_read(tmp_path, name):
    assert_reads_as(save(tmp_path / name))


@pytest.mark.parametrize("space, affine", [("left-posterior-superior", LPS), ("RAS", AFFINE)])
def test_nrrd_is_read_into_the_ras_world(tmp_path, space, affine):
    assert_reads_as(save_nrrd(tmp_path / "a.nrrd", space=space, affine=affine))


@pytest.mark.parametrize("name", ["a.img", "a.hdr", "A.IMG", "a.img.gz"])
def test_a_nifti_pair_is_read_by_either_of_its_files(tmp_path, name):
    nib.Nifti1Pair(VOXELS, AFFINE).to_filename(tmp_path / name)
    assert_reads_as(tmp_path / name)
    assert not lacks_sides(tmp_path / name)


def test_an_analyze_pair_is_read_and_flagged_and_its_header_is_part_of_the_cache_key(tmp_path):
    nib.AnalyzeImage(VOXELS, np.diag([1, 1.5, 3, 1])).to_filename(tmp_path / "a.hdr")
    image, cohort = read_volume(tmp_path / "a.hdr"), read_cohort(tmp_path / "a.hdr", None, find_volumes)
    np.testing.assert_array_equal(image.numpy(), VOXELS[None])
    assert nib.affines.voxel_sizes(image.affine.numpy()).tolist() == [1, 1.5, 3]
    assert Volumes(None).prepare(cohort, tmp_path, 1) == {}
    (scan,) = cohort.scans
    assert (scan.source.name, scan.qc["flags"]) == ("a.img", ["Analyze holds no left and right"])
    assert [path.name for path in T1Pipeline().inputs(scan.source)] == ["a.img", "a.hdr"]
    scan.source.write_bytes(scan.source.read_bytes()[:-100])
    assert_refused(scan.source, "damaged or cut short")
    (tmp_path / "a.hdr").unlink()
    assert_refused(scan.source, r"a\.hdr is missing")


def minc_axes():
    """Each axis's name and attributes, in the stored order, which is from z to x."""
    steps = np.linalg.norm(AFFINE[:3, :3], axis=0)
    starts = ROTATION.T @ AFFINE[:3, 3]
    for at in (2, 1, 0):
        fields = {"step": steps[at], "start": starts[at], "direction_cosines": ROTATION[:, at]}
        yield f"{'xyz'[at]}space", fields | {"length": VOXELS.shape[at]}


def save_minc1(path):
    with netcdf_file(path, "w") as file:
        for name, fields in minc_axes():
            file.createDimension(name, fields["length"])
            axis = file.createVariable(name, "d", ())
            for key, value in (fields | {"spacing": b"regular__"}).items():
                setattr(axis, key, value)
        file.createVariable("image", "f", ("zspace", "yspace", "xspace"))[:] = VOXELS.T
        for name in ("image-min", "image-max"):
            file.createVariable(name, "d", ())
    return path


def save_minc2(path, shape=VOXELS.T.shape):
    with h5py.File(path, "w") as file:
        for name, fields in minc_axes():
            axis = file.create_dataset(f"minc-2.0/dimensions/{name}", data=0)
            axis.attrs.update(fields, spacing=np.bytes_(b"regular__"))
        image = file.create_dataset("minc-2.0/image/0/image", shape, "f4", chunks=True)
        image[:9, :16, :14], image.attrs["dimorder"] = VOXELS.T, np.bytes_(b"zspace,yspace,xspace")
        file["minc-2.0/image/0/image-min"], file["minc-2.0/image/0/image-max"] = 0.0, 1000.0
    return path


@pytest.mark.parametrize("write", [save_minc1, save_minc2])
def test_minc_is_read_into_the_ras_world(tmp_path, write):
    assert_reads_as(path := write(tmp_path / "a.mnc"), VOXELS.T, AFFINE[:, [2, 1, 0, 3]])
    path.write_bytes(path.read_bytes()[:-900])
    assert_refused(path, "damaged or cut short", [read_volume])


def test_dicom_slices_are_sorted_by_position_and_rescaled(tmp_path):
    save_dicom(tmp_path, slope=2, intercept=5)
    assert_reads_as(tmp_path, 2 * VOXELS + 5)


def test_dicom_from_a_tilted_gantry_keeps_its_shear(tmp_path):
    shear = from_matvec(np.array([[1, 0, 0], [0, 1, 0.5], [0, 0, 1]]))
    save_dicom(tmp_path, LPS @ shear)
    assert_reads_as(tmp_path, affine=AFFINE @ shear)


@pytest.mark.parametrize("axes", ["RAS", "LPS", "LIA", "PSR"])
def test_every_voxel_keeps_its_place_in_the_world_in_any_stored_order(tmp_path, axes):
    turn = ornt_transform(io_orientation(AFFINE), axcodes2ornt(axes))
    nib.save(nib.Nifti1Image(VOXELS, AFFINE).as_reoriented(turn), tmp_path / "a.nii")
    image = read_volume(tmp_path / "a.nii")
    index = np.linalg.solve(image.affine.numpy(), AFFINE @ [3, 5, 7, 1]).round().astype(int)
    assert image.numpy()[0][tuple(index[:3])] == VOXELS[3, 5, 7]


def test_a_fourth_axis_of_one_is_dropped(tmp_path):
    assert_reads_as(save(tmp_path / "a.nii.gz", VOXELS[..., None]))


@pytest.mark.parametrize("slope, expected", [(2, 25), (0, 10)])
def test_scaling_is_applied_unless_the_slope_is_zero(tmp_path, slope, expected):
    path = save_with_header(tmp_path / "a.nii", VOXELS.clip(max=10), scl_slope=slope, scl_inter=5)
    assert read_volume(path).max() == expected


def test_the_sform_wins_over_the_qform_with_a_warning(tmp_path):
    image = nib.Nifti1Image(VOXELS, AFFINE)
    image.header.set_qform(np.diag([-1, 1.5, 3, 1]), code=1)
    nib.save(image, tmp_path / "a.nii")
    with pytest.warns(UserWarning, match=r"qform and sform of .*a\.nii disagree"):
        assert_reads_as(tmp_path / "a.nii")


def test_a_slightly_sheared_sform_is_read_without_a_warning(tmp_path):
    sheared = AFFINE + 0.01 * np.eye(4, k=1) * [0, 1, 0, 0]
    image = nib.Nifti1Image(VOXELS, sheared)
    image.header.set_qform(AFFINE, code=1)
    nib.save(image, tmp_path / "a.nii")
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_reads_as(tmp_path / "a.nii", affine=sheared)


def test_a_header_without_orientation_is_refused_for_registration(tmp_path):
    check_orientation(save(tmp_path / "b.nii"))
    path = save_with_header(tmp_path / "a.nii", sform_code=0, qform_code=0)
    assert_refused(path, "orientation is not known", [check_orientation])
    np.testing.assert_array_equal(read_volume(path)[0], VOXELS)


def test_metres_become_millimetres(tmp_path):
    image = nib.Nifti1Image(VOXELS, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter", "sec")
    nib.save(image, tmp_path / "a.nii")
    assert_reads_as(tmp_path / "a.nii")


@pytest.mark.parametrize("offset", [0, -500])
def test_nan_and_infinite_voxels_become_background_and_are_counted(tmp_path, offset):
    voxels = VOXELS.astype(np.float32) + offset
    voxels[0, 0, :3] = np.nan, np.inf, -np.inf
    image = read_volume(save(tmp_path / "a.nii", voxels))
    assert image.meta["nan_voxels"] == 3
    assert image.numpy()[0, 0, 0, :3].tolist() == [VOXELS.min() + offset if offset else 0] * 3
    np.testing.assert_array_equal(image.numpy()[0, 1:], voxels[1:])


@pytest.mark.parametrize("shape", [(8, 9, 10, 5), (8, 9), (8, 9, 1)])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_anything_but_one_volume_is_refused_with_its_shape(tmp_path, shape, suffix):
    path, voxels = tmp_path / f"a{suffix}", np.ones(shape, np.int16)
    nrrd.write(str(path), voxels) if suffix == ".nrrd" else save(path, voxels)
    assert_refused(path, rf"3D volume: its shape is \({str(shape)[1:-1]}\)")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz"])
@pytest.mark.parametrize("kept", [0.01, 0.8])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    content = save(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    assert_refused(tmp_path / name, "damaged or cut short")


def test_a_truncated_nrrd_is_refused_on_reading(tmp_path):
    path = save_nrrd(tmp_path / "a.nrrd")
    path.write_bytes(path.read_bytes()[:-500])
    assert_refused(path, "damaged or cut short", [read_volume])


def test_a_gzip_file_of_several_members_is_not_taken_for_a_truncated_one(tmp_path):
    content = save(tmp_path / "a.nii").read_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:1000]) + gzip.compress(content[1000:]))
    assert_reads_as(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.nii.gz", b"", "empty file"),
        ("a.nii.gz", b"<html>" * 100, "damaged"),
        ("a.mgz", gzip.compress(b"<html>" * 100), "damaged"),
        ("a.nrrd", b"<html>" * 100, "damaged"),
        ("a.png", b"picture", "known format"),
    ],
    ids=["empty", "nifti", "mgz", "nrrd", "png"],
)
def test_a_file_that_is_no_volume_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, cause)


def test_a_missing_file_is_refused(tmp_path):
    assert_refused(tmp_path / "a.nii", "does not exist")


@pytest.mark.parametrize("value, shown", [(0, "0"), (7, "7"), (np.nan, "NaN")])
def test_a_blank_image_is_refused_on_reading(tmp_path, value, shown):
    path = save(tmp_path / "a.nii", np.full((4, 4, 4), value, np.float32))
    assert_refused(path, f"every voxel is {shown}", [read_volume])


def test_complex_voxels_and_a_singular_affine_are_refused(tmp_path):
    assert_refused(save(tmp_path / "a.nii", VOXELS.astype(np.complex64)), "complex")
    assert_refused(save_with_header(tmp_path / "b.nii", srow_x=[0, 0, 0, 0]), "singular")


@contextmanager
def capped(spare_bytes=200 * 2**20, seconds=5):
    """Taking more memory fails within the block, and taking more CPU time at its end."""
    resource = pytest.importorskip("resource")
    limits, start = resource.getrlimit(resource.RLIMIT_AS), time.process_time()
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + spare_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert time.process_time() - start < seconds


def patched(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    return path


def save_oversized(folder, kind):
    """A small file whose header claims 2,000 voxels a side."""
    sides = {order: np.array([VOXELS.shape, [2000] * 3], order) for order in ("<i2", ">i4")}
    if kind == "nrrd":
        return patched(save_nrrd(folder / "a.nrrd"), b"sizes: 14 16 9", b"sizes: 2000 2000 2000")
    if kind == "minc2":
        return save_minc2(folder / "a.mnc", (2000,) * 3)
    if kind == "dicom":
        save_dicom(folder / "a", Rows=20000, Columns=20000)
        return folder / "a"
    path = save(folder / f"a.{kind}")
    return patched(path, *map(np.ndarray.tobytes, sides[">i4" if kind == "mgh" else "<i2"]))


@pytest.mark.parametrize("kind", ["nii", "hdr", "mgh", "nrrd", "minc2", "dicom"])
def test_a_header_that_claims_too_many_voxels_is_refused_before_memory_is_taken(tmp_path, kind):
    read_volume(save_nrrd(tmp_path / "loads_itk.nrrd"))
    path = save_oversized(tmp_path, kind)
    with capped():
        assert_refused(path, "over the limit of 134,217,728 voxels")


def test_a_dicom_folder_must_hold_one_series(tmp_path):
    assert_refused(tmp_path, "holds 0 DICOM series")
    save_dicom(tmp_path, SeriesDescription="Scout"), save_dicom(tmp_path, SeriesDescription="BRAVO")
    assert_refused(tmp_path, r"holds 2 DICOM series \(BRAVO, Scout\)")


def save_study(folder, patient, descriptions):
    study = pydicom.uid.generate_uid()
    for number, text in enumerate(descriptions, 1):
        save_dicom(folder / f"{number:03}", PatientID=patient, StudyInstanceUID=study, SeriesDescription=text)


@pytest.mark.parametrize("table", ["participant_id\n001\n002\n", None])
def test_each_dicom_study_gives_the_series_that_its_header_calls_t1w(tmp_path, table):
    save_study(tmp_path / "001" / "2019", "a", ["AAHead_Scout", "Sag 3D T1 FSPGR", "Ax Cube"])
    save_study(tmp_path / "001" / "2021", "a", ["MPRAGE", "t2_tse_tra"])
    save_study(tmp_path / "002", "b", ["t1_localizer", "Study protocol 7"])
    if table:
        (tmp_path / "participants.tsv").write_text(table)
    cohort = read_cohort(tmp_path, None, find_volumes)
    found = [(scan.participant, scan.source.relative_to(tmp_path).as_posix()) for scan in cohort.scans]
    assert found == [("001", "001/2019/002"), ("001", "001/2021/001"), ("002", "002/002")]
    assert cohort.found["passed_over"]["localisers"] == 2


@pytest.mark.parametrize(
    ("description", "image_type", "is_t1w"),
    [
        ("Accelerated Sagittal MPRAGE Phase A-P", "M", True),
        ("MPRAGE phase 2", "M", True),
        ("T1w_MPR_vNav", "M", True),
        ("MPRAGE", "P", False),
        ("tfl_b1map", "M", False),
        ("T1w_MPR_vNav_setter", "M", False),
        ("T1w_MPR_vNav", "M\\MOSAIC", False),
    ],
)
def test_the_image_type_and_the_description_together_tell_a_t1w_series(description, image_type, is_t1w):
    tags = {"description": description, "type": f"ORIGINAL\\PRIMARY\\{image_type}\\ND"}
    assert kind_of_series(tags) is not None
    assert (kind_of_series(tags) == "T1w images") == is_t1w


def test_two_t1w_series_of_one_study_are_the_users_choice(tmp_path):
    save_study(tmp_path / "sub-1", "a", ["t1_mprage", "t1_mprage_ND"])
    (problem,) = read_cohort(tmp_path, None, find_volumes).problems
    assert "sub-1/001, sub-1/002" in problem
    (scan,) = read_cohort(tmp_path, None, find_volumes, files=problem.split("'")[-2]).scans
    assert scan.source.name == "002"


def save_frames(path, patient):
    """A whole series in one file, as enhanced DICOM has it."""
    slices = [pydicom.dcmread(file) for file in save_dicom(path.parent / ".slices", PatientID=patient)]
    item = slices[0]
    item.SOPClassUID = item.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedMRImageStorage
    item.NumberOfFrames = len(slices)

    def group(**sequences):
        groups = pydicom.Dataset()
        for name, tags in sequences.items():
            inner = pydicom.Dataset()
            inner.update(tags)
            setattr(groups, name, [inner])
        return groups

    item.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientationSequence={"ImageOrientationPatient": item.ImageOrientationPatient},
            PixelMeasuresSequence={"PixelSpacing": item.PixelSpacing, "SliceThickness": 3},
        )
    ]
    item.PerFrameFunctionalGroupsSequence = [
        group(PlanePositionSequence={"ImagePositionPatient": one.ImagePositionPatient}) for one in slices
    ]
    item.PixelData = b"".join(one.PixelData for one in slices)
    item.save_as(path)


def test_one_multi_frame_file_for_each_participant_is_a_cohort(tmp_path):
    for name in ("sub-01", "sub-02"):
        save_frames(tmp_path / f"{name}.dcm", name)
    scans = read_cohort(tmp_path, None, find_volumes).scans
    assert [scan.participant for scan in scans] == ["sub-01", "sub-02"]
    assert_reads_as(scans[1].source)


def test_a_missing_dicom_slice_is_refused_on_reading(tmp_path):
    save_dicom(tmp_path)[4].unlink()
    assert_refused(tmp_path, "missing or repeated", [read_volume])


def test_a_lone_dicom_slice_is_refused(tmp_path):
    for file in save_dicom(tmp_path)[1:]:
        file.unlink()
    assert_refused(tmp_path, "not a 3D volume")


@pytest.mark.parametrize(
    "volume, dtype", [(VOXELS / 8, np.float32), (torch.as_tensor(VOXELS > 500)[None], np.uint8)]
)
def test_a_written_volume_is_read_back_by_nibabel(tmp_path, volume, dtype):
    write_volume(volume, torch.as_tensor(AFFINE), tmp_path / "a.nii.gz")
    image = nib.load(tmp_path / "a.nii.gz")
    assert image.get_data_dtype() == dtype
    np.testing.assert_array_equal(image.dataobj, np.asarray(volume).squeeze())
    np.testing.assert_allclose(image.affine, AFFINE, atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["a.nii.gz"]
