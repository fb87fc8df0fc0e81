import pytest
import torch

from monai_neurotx.explain.rollout import attention_rollout
from monai_neurotx.networks import CNN3D, MiGNiT, MINiT, MVNiT, NiT, create_network, list_networks
from monai_neurotx.networks.blocks import instances
from monai_neurotx.networks.blocks.attention import Attention

# Attention between a class token and two patches. Averaged with the identity, FIRST has the rows
# (.5, .5, 0), (0, .5, .5), (0, 0, 1), and SECOND has (.5, .4, .1), (0, 1, 0), (0, .5, .5).
FIRST = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
SECOND = [[0, 0.8, 0.2], [0, 1, 0], [0, 1, 0]]
# The class token's row of SECOND × FIRST is (.25, .45, .3), so the patches share .6 and .4.
# The patches' rows are (0, .5, .5) and (0, .25, .75), so under mean pooling they share .375 and .625.
TINY = {"patch_size": 1, "hidden_size": 4, "mlp_dim": 4, "num_layers": 2, "num_heads": 1}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fix_attention(encoder, *matrices):
    attentions = [module for module in encoder.modules() if isinstance(module, Attention)]
    for attention, matrix in zip(attentions, matrices, strict=True):
        attention.matrix = lambda tokens, m=matrix: torch.tensor(m).float().expand(len(tokens), -1, -1)


def assert_map(network, expected, **options):
    expected = torch.tensor(expected).float()[None, :, :, None]
    result = attention_rollout(network, torch.randn(1, *expected.shape), **options)
    torch.testing.assert_close(result, expected / expected.max())


def test_nit_equals_a_case_worked_by_hand():
    network = NiT(img_size=(2, 1, 1), **TINY)
    fix_attention(network.encoder, FIRST, SECOND)
    assert_map(network, [[0.6], [0.4]])


def test_mvnit_averages_its_views():
    network = MVNiT(img_size=(2, 1, 1), **TINY | {"num_layers": 1, "num_heads": 2})
    for encoder, matrix in zip(network.encoders, [FIRST, SECOND, SECOND], strict=True):
        fix_attention(encoder, matrix)
    assert_map(network, [[1 + 0.8 + 0.8], [0 + 0.2 + 0.2]])


def test_mignit_multiplies_its_two_levels():
    network = MiGNiT(img_size=(2, 2, 1), block_size=(1, 2, 1), **TINY)
    fix_attention(network.blocks.encoder, FIRST, SECOND)
    fix_attention(network.encoder, FIRST, FIRST)  # the class token's row is (.25, .5, .25)
    assert_map(network, [[0.5 * 0.6, 0.5 * 0.4], [0.25 * 0.6, 0.25 * 0.4]])


@pytest.mark.parametrize(("pool", "shares"), [("cls", (0.6, 0.4)), ("mean", (0.375, 0.625))])
@pytest.mark.parametrize(("class_index", "weights"), [(None, (2, 1)), (0, (2, 0)), (1, (0, 1))])
def test_minit_weights_blocks_by_their_terms_in_the_logit(pool, shares, class_index, weights):
    network = MINiT(img_size=(2, 2, 1), block_size=(1, 2, 1), pool=pool, **TINY)
    fix_attention(network.blocks.encoder, FIRST, SECOND)
    with torch.no_grad():  # the first block adds (5, 1) to the logits, and the second (0, 2)
        network.block_head.weight.zero_()
        network.block_head.bias.copy_(torch.tensor([1, 2]))
        network.head.weight.copy_(torch.tensor([[3, 1, 0, 0], [1, 0, 0, 1]]))
    assert_map(network, [[w * share for share in shares] for w in weights], class_index=class_index)


@pytest.mark.parametrize("num_classes", [1, 2])
def test_the_only_block_that_the_head_reads_shows_where_its_voxels_are(num_classes, monkeypatch):
    monkeypatch.setattr(instances, "CHUNK_VALUES", 1)
    network = MINiT(1, (8, 12, 16), 2, 8, 8, 2, 1, block_size=4, num_classes=num_classes)
    with torch.no_grad():
        network.head.weight.unflatten(1, (24, num_classes))[:, torch.arange(24) != 14] = 0
    images = torch.randn(1, 1, 8, 12, 16, requires_grad=True)
    network(images).sum().backward()
    assert torch.equal(attention_rollout(network, images) > 0, images.grad[:, 0] != 0)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in list_networks("minit")
        if "cnn" not in name
        and "ridge" not in name
        and name not in ("minit_dino", "minit_robust", "minit_pretrained")
    ],
)
def test_every_transformer_gives_each_volume_its_own_map_and_is_left_as_it_was(name):
    network = create_network(name, img_size=(32, 16, 48), num_layers=2, hidden_size=16, mlp_dim=8)
    images = torch.randn(2, 1, 32, 16, 48)
    maps = attention_rollout(network, images)
    assert maps.shape == (2, 32, 16, 48)
    assert maps.min() >= 0 and maps.amax((1, 2, 3)).eq(1).all()
    assert not torch.allclose(maps[0], maps[1])
    torch.testing.assert_close(attention_rollout(network, images[1:]), maps[1:])
    assert network.training
    assert not any(module._forward_pre_hooks for module in network.modules())


def test_a_network_without_attention_and_an_unknown_class_are_refused():
    images = torch.randn(1, 1, 16, 16, 16)
    with pytest.raises(TypeError, match="got CNN3D"):
        attention_rollout(CNN3D(img_size=16), images)
    with pytest.raises(ValueError, match="from 0 to 1, got 2"):
        attention_rollout(MINiT(img_size=16, num_layers=1), images, class_index=2)
