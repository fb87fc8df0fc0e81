"""The measures of T1w scans, on a head that is made of the template and a shell of scalp."""

from pathlib import Path

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from PIL import Image
from scipy import ndimage

from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.t1_quality import MEASURES, assess, entropy_focus
from monai_neurotx.io.volumes import write_volume
from monai_neurotx.modalities.volumes.review import add_measures, review
from monai_neurotx.transforms.prepare import check_field_of_view
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.errors import InputError

MARGIN = 6
AFFINE = template_grid() @ from_matvec(np.eye(3), [-MARGIN] * 3)
X, Y, Z = np.moveaxis(apply_affine(AFFINE, np.moveaxis(np.indices((64 + 2 * MARGIN,) * 3), 0, -1)), -1, 0)


@pytest.fixture(scope="module")
def phantom():
    template, brain = (np.pad(array, MARGIN) for array in load_template())
    depth = ndimage.distance_transform_edt(~brain)
    return np.where(brain, template, 0.1 * (depth < 3) + 0.7 * (abs(depth - 4) <= 1)).astype(
        np.float32
    ), brain


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    ("kept", "sides"), [(Z < 999, []), (Z < 55, ["top"]), (Y - 0.3 * Z < 40, ["front"]), (X > -48, ["left"])]
)
def test_a_blanked_part_of_the_brain_is_found_with_its_side(phantom, kept, sides, stripped):
    head, brain = phantom
    found = assess(head * kept * (brain if stripped else 1), brain & kept, AFFINE, np.eye(4))
    assert (list(found["cut_at"]), found["flags"]) == (sides, [])


def test_a_cut_by_the_field_of_view_has_its_true_area_in_any_axis_order(phantom):
    head, brain = (array[:, 20:] for array in phantom)
    affine = AFFINE @ from_matvec(np.eye(3), [0, 20, 0])
    found = assess(head.T, brain.T, affine[:, [2, 1, 0, 3]], np.eye(4))
    area = brain[:, 0].sum() * AFFINE[0, 0] * AFFINE[2, 2] / 100
    assert found["cut_at"] == {"back": pytest.approx(area, rel=0.2)}


def test_noise_and_ghosting_move_their_measures_and_shading_and_range_do_not(phantom):
    head, brain = phantom
    noise = np.random.default_rng(0).normal(0, 0.08, head.shape)
    clean, noisy, ghosted, shaded = (
        assess(volume, brain, AFFINE, np.eye(4))
        for volume in (head, abs(head + noise), head + 0.2 * np.roll(head, 30, 1), 900 * head * (1 + Y / 500))
    )
    assert noisy["cjv"] > 1.5 * clean["cjv"] and noisy["snr"] < 0.7 * clean["snr"]
    assert ghosted["efc"] > 1.05 * clean["efc"]
    assert shaded["cjv"] == pytest.approx(clean["cjv"], rel=0.1)


def test_the_entropy_focus_runs_from_one_bright_voxel_to_an_even_image():
    assert [entropy_focus(np.array(v)) for v in ([5.0, 0, 0, 0], [3.0] * 4, [2.0, 2, 0, 0])] == pytest.approx(
        [0, 1, 2**-1.5]
    )


@pytest.mark.parametrize(("size", "spelt"), [(0.001, "0.001 × 0.001"), (0.1, "0.1 × 0.1"), (1000, r"1e\+03")])
def test_voxel_sizes_in_another_unit_are_refused(size, spelt):
    check_field_of_view(Path("a.nii"), (176, 256, 256), np.eye(4))
    with pytest.raises(InputError, match=f"a.nii gives its voxel sizes as {spelt}"):
        check_field_of_view(Path("a.nii"), (176, 256, 256), np.diag([size, size, size, 1]))


def test_voxel_sizes_that_make_no_human_brain_are_flagged(phantom):
    (flag,) = assess(*phantom, np.diag([0.5, 0.5, 0.5, 1]) @ AFFINE, np.diag([2, 2, 2, 1]))["flags"]
    assert flag == "voxel sizes of 1.2 × 1.48 × 1.3 mm make the brain 89 mm long and 235 ml"


def test_a_scan_that_an_earlier_release_cached_gains_its_measures_and_slices(phantom, tmp_path):
    head, brain = (array * (X < 40) for array in phantom)
    write_volume(head, AFFINE, tmp_path / "raw.nii")
    write_volume(brain, AFFINE, tmp_path / "mask.nii.gz")
    qc = {"flags": ["thick slices"], "to_template": np.eye(4).tolist()}
    add_measures([scan := Scan("a", tmp_path / "raw.nii", image=tmp_path / "image.nii.gz", qc=qc)])
    review(Cohort(tmp_path, scans=[scan]))
    assert scan.qc["flags"] == ["thick slices", "part of the brain is cut off at the right"]
    assert (tmp_path / MEASURES).is_file()
    axial = np.asarray(Image.open(tmp_path / "slices.jpg"))[160:, 480:640, 2]
    assert axial[70:90, 35:45].mean() > 100 > 20 > axial[70:90, 116:122].mean()


def test_a_shared_cut_gets_one_note_and_only_the_scans_that_stand_out_are_flagged():
    usual = [
        {"cut_at": {"base": 38 + n / 4}, "cjv": 0.7 + n / 200, "efc": 0.5, "flags": []} for n in range(12)
    ]
    odd = [{"cut_at": {"base": 90}}, {"cut_at": {"base": 40, "top": 30}}, {"cjv": 1.2}, {"efc": 0.51}]
    cohort = Cohort(
        Path(), scans=[Scan("a", Path(), qc=qc) for qc in [*usual, *(usual[0] | own for own in odd)]]
    )
    for _ in range(2):  # as when a prepared dataset is trained on
        review(cohort)
    flags = [" ".join(scan.qc["flags"]) for scan in cohort.scans]
    cut = "part of the brain is cut off at the "
    assert flags == [*[""] * 12, cut + "base", cut + "top", "much noisier than the others", ""]
    assert [line.startswith(f"In 16 of 16 scans, {cut}base.") for line in cohort.warnings] == [True]
