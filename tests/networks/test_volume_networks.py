import re

import pytest
import torch
from einops import rearrange
from monai.bundle import ConfigParser
from torch.nn import functional as F

from monai_neurotx.networks import CNN3D, MICNN, MiGNiT, MINiT, MVNiT, NiT, create_network
from monai_neurotx.networks.blocks import instances

COUNTS = {
    "nit": 1_798_826,
    "nit_rotary": 1_667_498,
    "nit_axile": 5_197_954,
    "nit_dp": 3_434_511,
    "mvnit_axile": 23_346_356,
    "mvnit_dp": 9_273_632,
    "mignit": 6_149_502,
    "minit": 3_632_962,
    "minit_axile": 3_115_908,
    "minit_dp": 3_892_442,
    "cnn3d": 817_714,
    "micnn": 301_876,
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", COUNTS)
def test_parameter_count(name):
    assert sum(p.numel() for p in create_network(name).parameters()) == COUNTS[name]


def plain_minit(network, images, pool):
    """The paper's MINiT with no shortcut: every token through every layer, in one piece."""
    blocks = network.blocks
    pattern = "b c (x p i) (y q j) (z r k) -> b (x y z) (p q r) (i j k c)"
    patches = blocks.patches.project(rearrange(images, pattern, p=4, q=4, r=4, i=4, j=4, k=4))
    tokens = torch.cat([blocks.tokens.class_token.expand(*patches.shape[:2], 1, -1), patches], 2)
    tokens = tokens + blocks.tokens.position + blocks.block_embedding
    for layer in blocks.encoder.layers:
        (attention,) = layer.attentions
        projected = attention.qkv(attention.norm(tokens))
        query, key, value = rearrange(projected, "b m n (s h d) -> s b m h n d", s=3, d=32)
        mixed = (query @ key.mT / 32**0.5).softmax(-1) @ value
        tokens = tokens + attention.out(rearrange(mixed, "b m h n d -> b m n (h d)"))
        tokens = tokens + layer.mlp.linear2(F.gelu(layer.mlp.linear1(layer.norm(tokens))))
    pooled = tokens[:, :, 0] if pool == "cls" else tokens[:, :, 1:].mean(2)
    return network.head(network.block_head(network.norm(pooled)).flatten(1))


def logits_and_gradients(network, logits):
    return logits, torch.autograd.grad(logits.square().sum(), list(network.parameters()))


@pytest.mark.parametrize("pool", ["cls", "mean"])
def test_minit_equals_the_plain_computation_in_logits_and_gradients(pool, monkeypatch):
    monkeypatch.setattr(instances, "CHUNK_VALUES", 2 * 2 * 65 * 256)  # two blocks, then one
    network = create_network("minit", img_size=(16, 48, 16), pool=pool).eval()
    images = torch.randn(2, 1, 16, 48, 16)
    expected = logits_and_gradients(network, plain_minit(network, images, pool))
    torch.testing.assert_close(logits_and_gradients(network, network(images)), expected, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(network(images), expected[0], atol=1e-4, rtol=0)


def test_inference_shortcuts_leave_hooks_replaced_layers_and_monte_carlo_dropout_working():
    network, images = create_network("minit", img_size=16, num_layers=2).eval(), torch.randn(1, 1, 16, 16, 16)
    layer, seen = network.blocks.encoder.layers[0], []
    layer.mlp.register_forward_hook(lambda module, inputs, output: seen.append(output.shape))
    layer.attentions[0].out = torch.nn.Sequential(layer.attentions[0].out, torch.nn.Tanh())
    expected = network(images)
    with torch.no_grad():
        torch.testing.assert_close(network(images), expected, atol=1e-5, rtol=0)
        assert seen == [(1, 65, 256)] * 2
        network.blocks.encoder.layers[1].mlp.drop1.train()
        assert not torch.equal(network(images), network(images))


def test_checkpointing_stores_less_and_changes_nothing_even_with_dropout():
    network, images = create_network("minit", img_size=16, num_layers=3), torch.randn(2, 1, 16, 16, 16)

    def run(checkpointing):
        network.blocks.encoder.checkpointing, stored = checkpointing, []
        torch.manual_seed(1)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: stored.append(t.numel()) or t, lambda t: t):
            logits = network(images)
        return logits_and_gradients(network, logits), sum(stored)

    (expected, stored_without), (result, stored_with) = run(False), run(True)
    torch.testing.assert_close(result, expected)
    assert stored_with < stored_without / 4


def test_minit_overfits_eight_volumes():
    network = create_network("minit", img_size=16)
    images, labels = torch.randn(8, 1, 16, 16, 16), torch.arange(8) % 2
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()
    logits = network.eval()(images)
    assert torch.equal(logits.argmax(1), labels)
    assert F.cross_entropy(logits, labels) < 0.1


def test_geglu_gates_the_mlp_with_a_second_set_of_weights():
    gelu, geglu = (NiT(1, 16, 8, 16, 10, 1, 1, act=act) for act in ("GELU", "GEGLU"))
    extra = sum(p.numel() for p in geglu.parameters()) - sum(p.numel() for p in gelu.parameters())
    assert extra == 16 * 10 + 10
    assert torch.jit.script(geglu)(torch.randn(2, 1, 16, 16, 16)).shape == (2, 2)


@pytest.mark.parametrize("name", ["NiT", "MVNiT", "MINiT", "MiGNiT", "CNN3D", "MICNN"])
def test_a_monai_config_builds_it_by_target(name):
    config = {"net": {"_target_": f"monai_neurotx.networks.{name}", "img_size": [16, 32, 16]}}
    assert ConfigParser(config).get_parsed_content("net")(torch.randn(2, 1, 16, 32, 16)).shape == (2, 2)


@pytest.mark.parametrize(
    ("network", "arguments", "message"),
    [
        (NiT, {"img_size": (64, 70, 64)}, "(64, 64, 64) and (64, 72, 64)"),
        (MVNiT, {"img_size": 4}, "nearest size that does is (8, 8, 8)"),
        (MINiT, {"img_size": (91, 109, 91)}, "(80, 96, 80) and (96, 112, 96)"),
        (MiGNiT, {"patch_size": 5}, "block_size (16, 16, 16) does not divide by patch_size"),
        (MICNN, {"img_size": 40}, "(32, 32, 32) and (48, 48, 48)"),
        (CNN3D, {"img_size": (8, 64, 64)}, "at least 16"),
        (NiT, {"img_size": (64, 64)}, "one or three positive integers"),
        (NiT, {"patch_size": 0}, "one or three positive integers"),
        (NiT, {"factorisation": "dp", "num_heads": 8}, "multiple of 3, got 8"),
        (NiT, {"factorisation": "axial"}, "'axile'"),
        (NiT, {"position": "rotray"}, "rotary"),
        (NiT, {"num_layers": 0}, "at least 1"),
        (MINiT, {"pool": "max"}, "mean"),
    ],
)
def test_a_bad_argument_is_refused_with_what_would_do(network, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        network(**arguments)


@pytest.mark.parametrize("shape", [(2, 1, 32, 16, 16), (2, 2, 16, 16, 32), (1, 16, 16, 32)])
@pytest.mark.parametrize("network", [NiT, MVNiT, MINiT, MiGNiT, CNN3D, MICNN])
def test_a_wrong_input_is_refused_with_both_shapes(network, shape):
    with pytest.raises(ValueError, match=re.escape(f"(batch, 1, 16, 16, 32), received {shape}")):
        network(img_size=(16, 16, 32))(torch.zeros(shape))


@pytest.mark.parametrize("name", ["nit", "nit_axile", "minit_dp"])
def test_bfloat16_gives_the_gradients_of_float32(name):
    torch.manual_seed(0)
    network, images = create_network(name, img_size=16, num_layers=2).eval(), torch.randn(2, 1, 16, 16, 16)
    projection = next(p for key, p in network.named_parameters() if key.endswith("qkv.weight"))
    gradients = []
    for half in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            gradients += torch.autograd.grad(network(images)[:, 0].float().sum(), projection)
    for full, half in zip(*(gradient.chunk(3) for gradient in gradients), strict=True):  # query, key, value
        assert (full - half).norm() < 0.05 * full.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", [{}, {"act": "GEGLU"}, {"position": "rotary", "factorisation": "axile"}])
def test_inference_mode_gives_the_logits_that_autograd_sees(options, dtype):
    network = create_network("minit", img_size=(16, 32, 16), num_layers=2, **options).to(dtype).eval()
    images = torch.randn(3, 1, 16, 32, 16, dtype=dtype)
    expected = network(images)
    with torch.inference_mode():
        torch.testing.assert_close(network(images), expected, atol=1e-5, rtol=0)
