"""The template and the four preprocessing transforms, against planted faults and reference masks."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from nibabel.affines import apply_affine, from_matvec
from nilearn.datasets import load_mni152_template
from nilearn.image import resample_img, smooth_img
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_neurotx.io.volumes import read_volume
from monai_neurotx.transforms import (
    Denoise,
    Denoised,
    N4BiasCorrection,
    N4BiasCorrectiond,
    RegisterToTemplate,
    RegisterToTemplated,
    SkullStrip,
    SkullStripd,
)
from monai_neurotx.transforms.template import load_template, template_grid
from monai_neurotx.utils.errors import InputError

AFFINE = from_matvec(np.array([[0, 0, 4.0], [-3.0, 0, 0], [0, 3.5, 0]]), [5, -9, 20])
X, Y, Z = np.meshgrid(*(np.linspace(-1, 1, n) for n in (48, 44, 40)), indexing="ij")
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
# A ball of two tissues in a coarse check, on a background of 0.
PHANTOM = np.where(np.sin(7 * X) * np.sin(7 * Y) * np.sin(7 * Z) > 0, 100.0, 60.0) * (RADIUS < 0.9)
BALL = PHANTOM > 0
NOISE = np.random.default_rng(0).normal(size=PHANTOM.shape) * BALL


def as_image(volume, affine=AFFINE):
    return MetaTensor(torch.as_tensor(volume, dtype=torch.float32)[None], affine=affine, meta={"site": "A"})


def assert_on_the_same_grid(result, image):
    assert result.shape == image.shape
    assert torch.equal(result.affine, image.affine)
    assert result.meta["site"] == "A"


@pytest.fixture(scope="module")
def mni():
    return load_mni152_template(resolution=1)


@pytest.mark.parametrize("size", [33, 64])
def test_flipping_axis_0_of_the_grid_mirrors_the_world(size):
    voxel, flipped = apply_affine(template_grid(size), [[3, 5, 7], [size - 1 - 3, 5, 7]])
    np.testing.assert_allclose(flipped, voxel * [-1, 1, 1])
    assert nib.aff2axcodes(template_grid(size)) == ("R", "A", "S")


def test_the_grid_holds_the_whole_template_with_little_to_spare():
    template, mask = load_template()
    filled = np.argwhere(mask)
    assert all(1 <= gap <= 4 for gap in [*filled.min(axis=0), *(63 - filled.max(axis=0))])
    np.testing.assert_allclose(template, template[::-1], atol=0.01)


def test_the_template_agrees_with_nilearn_in_world_coordinates(mni):
    template, mask = load_template()
    expected = resample_img(smooth_img(mni, fwhm=2.4), template_grid(), (64, 64, 64), "linear").get_fdata()
    assert np.corrcoef(template[mask], expected[mask])[0, 1] > 0.995


def test_denoising_removes_noise_and_keeps_edges_and_background():
    image = as_image(PHANTOM + 4 * NOISE)
    result = Denoise()(image)
    error = result.numpy()[0] - PHANTOM
    at_edges = ndimage.morphological_gradient(PHANTOM, size=3) > 0
    assert error[BALL & ~at_edges].std() < 0.65 * 4
    assert error[BALL & at_edges].std() < 4
    assert not result.numpy()[0][~BALL].any()
    assert_on_the_same_grid(result, image)


def test_n4_removes_a_planted_field_and_keeps_the_brightness():
    field = np.exp(0.25 * X - 0.15 * Z + 0.15 * Y**2)
    image = as_image((PHANTOM + NOISE) * field)
    result = N4BiasCorrection()(image)
    left = np.log(result.numpy()[0][BALL] / (PHANTOM + NOISE)[BALL])
    assert left.std() < 0.2 * np.log(field[BALL]).std()
    assert left.mean() == pytest.approx(np.log(field[BALL]).mean(), abs=0.01)
    assert not result.numpy()[0][~BALL].any()
    assert_on_the_same_grid(result, image)


def test_n4_fits_only_inside_the_mask():
    brain, mask = (PHANTOM + NOISE) * np.exp(0.2 * X), as_image(BALL)
    correct = N4BiasCorrectiond("image", mask_key="mask", iterations=3)
    alone = correct({"image": as_image(brain), "mask": mask})["image"]
    with_scalp = correct({"image": as_image(brain + 300 * (Y + 1) * ~BALL), "mask": mask})["image"]
    np.testing.assert_array_equal(with_scalp.numpy()[0][BALL], alone.numpy()[0][BALL])


@pytest.mark.parametrize(
    "transform, twin", [(Denoise, Denoised), (N4BiasCorrection, N4BiasCorrectiond)], ids=["denoise", "n4"]
)
def test_twins_agree_and_the_intensity_range_does_not_matter(transform, twin):
    volume = (PHANTOM + NOISE) * np.exp(0.2 * X)
    expected = transform(iterations=3)(as_image(volume))
    result = twin("image", iterations=3)({"image": as_image(volume * 1e25), "label": 1})
    np.testing.assert_allclose(result["image"].numpy() / 1e25, expected.numpy(), rtol=1e-3)
    assert result["label"] == 1


def test_registration_recovers_a_known_affine_and_repeats_it(mni):
    rotation = Rotation.from_euler("xyz", [20, -8, 10], degrees=True).as_matrix()
    to_scanner = from_matvec(rotation @ [[0.85, 0.03, 0], [0, 0.95, 0], [0, 0, 0.8]], [60, -150, 35])
    image = as_image(700 * mni.get_fdata()[::2, ::2, ::2], to_scanner @ mni.affine @ np.diag([2, 2, 2, 1]))
    result = RegisterToTemplate(size=40)(image)

    template, mask = load_template(40)
    points = apply_affine(template_grid(40), np.argwhere(mask))
    returned = apply_affine(result.meta["to_template"].numpy() @ to_scanner, points)
    assert np.linalg.norm(returned - points, axis=1).max() < 1
    assert np.corrcoef(result.numpy()[0][mask], template[mask])[0, 1] > 0.98
    assert not result.numpy()[0][~ndimage.binary_dilation(mask, iterations=2)].any()
    np.testing.assert_array_equal(result.affine, template_grid(40))
    assert "to_template" not in image.meta
    again = RegisterToTemplated("image", size=40)({"image": image})["image"]
    assert torch.equal(again.meta["to_template"], result.meta["to_template"])
    assert torch.equal(again, result)


def test_registration_refuses_an_image_without_a_brain():
    with pytest.raises(InputError, match="no brain"):
        RegisterToTemplate()(as_image(-PHANTOM))


def test_skull_stripping_matches_the_reference_mask(real_data):
    head = read_volume(real_data / "ixi/t1/IXI034-HH-1260_T1.nii.gz")
    reference = nib.load(real_data / "ixi/masks/IXI034-HH-1260_mask.nii.gz").get_fdata() > 0
    result = SkullStripd("image", mask_postfix="mask")({"image": head})
    mask = result["image_mask"].numpy()[0] > 0
    assert 2 * (mask & reference).sum() / (mask.sum() + reference.sum()) > 0.97
    np.testing.assert_array_equal(result["image"].numpy(), head.numpy() * mask)
    assert torch.equal(result["image"].affine, head.affine)


def test_skull_stripping_says_when_there_is_no_brain():
    with pytest.raises(InputError, match="No brain was found"):
        SkullStrip()(as_image(np.zeros((8, 8, 8))))


@pytest.mark.parametrize("transform", [Denoise, N4BiasCorrection, SkullStrip, RegisterToTemplate])
def test_a_volume_needs_an_affine_one_channel_and_finite_voxels(transform):
    with pytest.raises(TypeError, match="MetaTensor"):
        transform()(torch.ones(1, 4, 4, 4))
    with pytest.raises(ValueError, match=r"\(2, 4, 4, 4\)"):
        transform()(MetaTensor(torch.ones(2, 4, 4, 4)))
    with pytest.raises(ValueError, match="NaN"):
        transform()(MetaTensor(torch.full((1, 4, 4, 4), torch.nan)))
