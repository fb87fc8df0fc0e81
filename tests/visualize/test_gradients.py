import nibabel as nib
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from monai_neurotx.data.demo import planted_ball
from monai_neurotx.networks import create_network
from monai_neurotx.transforms.template import load_template
from monai_neurotx.visualize.saliency import integrated_gradients, volume_saliency

FIRST, SECOND = np.s_[1:4, 1:4, 1:4], np.s_[8:11, 5:8, 2:5]
SHAPE = (12, 10, 6)


def linear(*weights):
    network = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(SHAPE), len(weights)))
    network[1].weight.data = torch.stack(weights).flatten(1)
    return network


def box(where):
    volume = torch.zeros(SHAPE)
    volume[where] = 1
    return volume


def test_integrated_gradients_add_up_to_the_change_in_the_class_score():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(SHAPE), 8), nn.Tanh(), nn.Linear(8, 3))
    image, reference = 2 * torch.randn(2, 1, *SHAPE)
    change = (network(image[None]) - network(reference[None]))[0]
    shares = integrated_gradients(network, image, 1, reference, steps=64)
    assert shares.sum().item() == pytest.approx((change[1] - (change[0] + change[2]) / 2).item(), abs=1e-3)


def test_each_class_shows_its_own_evidence_and_the_default_is_the_predicted_one():
    network, images = linear(box(FIRST), 2 * box(SECOND)), torch.ones(1, 1, *SHAPE)
    first, second, default = (volume_saliency(network, images, k)[0] for k in (0, 1, None))
    assert first[FIRST].min() > 0.5 and first[SECOND].max() == 0
    assert second[SECOND].min() > 0.5 and second[FIRST].max() == 0
    assert torch.equal(default, second)


@pytest.mark.parametrize("direction", [1, -1])
def test_one_output_is_explained_in_the_direction_that_it_moves(direction):
    found = volume_saliency(linear(2 * box(FIRST) - box(SECOND)), direction * torch.ones(1, 1, *SHAPE))[0]
    assert found[FIRST].min() > 0.5 and found[SECOND].max() == 0


def test_a_large_difference_does_not_outshine_a_small_one_of_equal_weight():
    images = (5 * box(FIRST) + box(SECOND))[None, None]
    found = volume_saliency(linear(box(FIRST) + box(SECOND)), images)[0]
    assert found[SECOND].mean().item() == pytest.approx(found[FIRST].mean().item(), rel=0.05)


def test_the_reference_itself_gets_an_empty_map():
    image = torch.rand(1, *SHAPE)
    assert not volume_saliency(linear(box(FIRST), box(SECOND)), image[None], 0, image).any()


def test_a_cnn_is_explained_and_left_as_it_was():
    torch.manual_seed(0)
    network, images = create_network("cnn3d", img_size=16).train(), torch.rand(2, 1, 16, 16, 16)
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    with torch.no_grad():
        maps = volume_saliency(network, images, 1, steps=2)
    assert maps.shape == (2, 16, 16, 16) and maps.amax((1, 2, 3)).tolist() == [1, 1]
    assert network.training and all(parameter.grad is None for parameter in network.parameters())
    assert all(torch.equal(tensor, before[name]) for name, tensor in network.state_dict().items())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"class_index": 2}, "from 0 to 1"), ({"steps": 0}, "steps"), ({"reference": box(FIRST)}, "reference")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        volume_saliency(linear(box(FIRST), box(SECOND)), torch.ones(1, 1, *SHAPE), **options)


def test_a_narrow_minit_shows_the_planted_ball_only_once_it_has_learnt(volume_cohort):
    paths = sorted(volume_cohort.glob("images/*"))
    images = torch.tensor(np.stack([nib.load(path).get_fdata(dtype="f4") for path in paths]))[:, None]
    labels, ball, brain = torch.arange(40) % 2, planted_ball(32), load_template(32)[1]
    shape = {"num_layers": 1, "num_heads": 1, "hidden_size": 32, "mlp_dim": 32, "block_size": 8}

    def narrow(seed):
        torch.manual_seed(seed)
        return create_network("minit", img_size=32, dropout_rate=0.0, embedding_dropout_rate=0.0, **shape)

    def ratio(network):
        maps = [volume_saliency(network, images[32 + k :: 2], k, images[:32].mean(0), 4) for k in (0, 1)]
        mean = torch.cat(maps).mean(0).numpy()
        return mean[ball].mean() / mean[brain & ~ball].mean()

    network = narrow(0)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    for step in range(180):
        batch = slice(step % 4 * 8, step % 4 * 8 + 8)
        optimizer.zero_grad()
        F.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()
    assert ratio(network) > 2 > np.median([ratio(narrow(seed)) for seed in range(3)])
