import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from monai.utils import set_determinism
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation

from monai_neurotx.data import AugmentSeries, AugmentVolumes, MixBatch
from monai_neurotx.transforms import RandPatchSwap, RandPatchSwapd
from monai_neurotx.transforms.batch import resample

NUMBERED = torch.arange(8 * 5 * 9.0).reshape(1, 8, 5, 9)


@pytest.mark.parametrize("seed", range(10))
def test_a_patch_swap_exchanges_two_whole_patches(seed):
    swapped = RandPatchSwap(4, prob=1).set_random_state(seed)(NUMBERED).flatten().long()
    assert (swapped != NUMBERED.flatten()).sum() == 2 * 4**3
    assert swapped[swapped].tolist() == NUMBERED.flatten().tolist()


def test_the_dictionary_swap_treats_keys_alike_keeps_the_affine_and_obeys_set_determinism():
    image = MetaTensor(NUMBERED, affine=torch.diag(torch.tensor([2.0, 3, 4, 1])))
    results = []
    for _ in range(2):
        set_determinism(1)
        results.append(Compose([RandPatchSwapd(["a", "b"], patch_size=3, prob=1)])({"a": image, "b": -image}))
    set_determinism(None)
    assert (
        results[0]["a"].tolist() == results[1]["a"].tolist() == (-results[0]["b"]).tolist() != image.tolist()
    )
    assert torch.equal(results[0]["a"].affine, image.affine)


def test_patches_that_cannot_fit_twice_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        RandPatchSwap(5)(NUMBERED)


@pytest.mark.parametrize(("shape", "error"), [((8, 10, 12), 1e-5), ((64, 64, 64), 1e-3)])
def test_batch_resampling_equals_scipys_also_far_outside_the_volume(shape, error):
    volumes = np.random.default_rng(0).random((3, 2, *shape), dtype=np.float32)
    linear = Rotation.from_rotvec([[0.2, -0.1, 0.3], [1, 2, 0], [0, 0, 0]]).as_matrix() * [1.1, 0.9, 1]
    shifts, centre = np.array([[1, -0.5, 2], [-4, 6, 0], [5, -7, -3.5]]), (np.array(shape) - 1) / 2
    wanted = [
        [affine_transform(c, m, centre + s - m @ centre, order=1, mode="grid-constant") for c in volume]
        for volume, m, s in zip(volumes, linear, shifts, strict=True)
    ]
    found = resample(*(torch.tensor(array).float() for array in (volumes, linear, shifts)))
    np.testing.assert_allclose(found, wanted, atol=error)


def test_volume_augmentation_flips_left_and_right_and_leaves_its_input_alone():
    images = NUMBERED[None].clone()
    only_flips = AugmentVolumes(prob=1, rotate=0, scale=0, translate=0, noise=0, patch_size=0)
    assert torch.equal(only_flips(images, None)[0], images.flip(2))
    assert AugmentVolumes(prob=1, contrast=0.3)(images, None)[0].isfinite().all()
    assert torch.equal(images[0], NUMBERED)


def test_batch_augmentation_swaps_other_patches_in_each_volume():
    torch.manual_seed(0)
    images = NUMBERED.expand(3, -1, -1, -1, -1)
    only_swaps = AugmentVolumes(1, (), rotate=0, scale=0, translate=0, noise=0, patch_size=2)
    swapped = only_swaps(images, None)[0].flatten(1)
    assert (swapped != NUMBERED.flatten()).sum(1).tolist() == [2 * 2**3] * 3
    assert torch.equal(swapped.sort().values, images.flatten(1))
    assert len(swapped.unique(dim=0)) == 3


@pytest.mark.parametrize("batch", [1, 3, 4])
@pytest.mark.parametrize("mix", [MixBatch(mixup_prob=1), MixBatch(cutmix_prob=1)], ids=["mixup", "cutmix"])
def test_a_soft_label_is_each_classs_share_of_the_voxels(mix, batch):
    torch.manual_seed(batch)
    targets = torch.eye(4)[:batch]
    images = targets[:, :, None, None, None].expand(-1, -1, 6, 7, 8)  # a channel marks each class
    for _ in range(5):
        mixed, soft = mix(images, targets)
        torch.testing.assert_close(soft, mixed.mean((2, 3, 4)))
        torch.testing.assert_close(soft.sum(1), torch.ones(batch))
    assert batch == 1 or not torch.equal(soft, targets)


def test_negating_crops_keeps_their_covariance_and_their_padding():
    torch.manual_seed(0)
    series = torch.nn.functional.pad(torch.randn(8, 3, 20) + 2, (0, 5))
    flipped, _ = AugmentSeries()(series, None)
    assert set((flipped * series).sum((1, 2)).sign().tolist()) == {-1, 1}
    assert not flipped[..., 20:].any()
    torch.testing.assert_close(flipped @ flipped.mT / 19, torch.stack([one[:, :20].cov() for one in series]))
