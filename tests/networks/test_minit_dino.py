"""MINiTDino, and its DINOv2 layers beside those of `transformers`."""

import io
import json
import shutil

import huggingface_hub
import pytest
import torch
import torch.nn.functional as F
from monai.data import MetaTensor

from monai_neurotx.networks import create_network
from monai_neurotx.networks.blocks.dino import load_dino
from monai_neurotx.networks.export import OnnxNetwork, export_onnx
from monai_neurotx.networks.nets.minit_dino import MINiTDino

NARROW = {"backbone": None, "num_layers": 2, "hidden_size": 16, "mlp_dim": 8, "num_heads": 2, "patch_size": 4}
CLASSES_AND_NUMBER = pytest.mark.parametrize("outputs", [2, 1])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def narrow(**overrides):
    return MINiTDino(**{"img_size": 32, **NARROW, **overrides})


def fitted(images, **overrides):
    """A network in eval mode in which both paths count."""
    network = narrow(in_channels=images.shape[1], img_size=images.shape[2:], **overrides).eval()
    network.fit_statistics(images)
    network.readout.fit_statistics(network.embed(images))
    network.readout.head.load_state_dict(
        {"weight": torch.randn_like(network.readout.head.weight), "bias": network.bias + 1}
    )
    network.set_linear(0.01 * torch.randn_like(network.weight), network.bias + 1)
    return network


def planted(count):
    """Synthetic volumes, every other one with a bright cube on one side."""
    images, labels = 1 + 0.2 * torch.randn(count, 1, 32, 32, 32), torch.arange(count) % 2
    images[labels == 1, :, 8:16, 8:16, 16:24] += 0.5
    return images, labels


@pytest.mark.parametrize("gradients", [False, True])  # without them, other kernels run
def test_tokens_are_those_of_transformers(dinov2, gradients):
    model, folder = dinov2
    pictures = torch.rand(2, 3, 56, 56)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = model((pictures - mean) / spread, output_hidden_states=True).hidden_states[2][:, 1:]
    with torch.set_grad_enabled(gradients):
        tokens = load_dino(str(folder), 4, 2).eval()(pictures)
    torch.testing.assert_close(tokens, expected, atol=1e-4, rtol=1e-4)


def test_sizes_rebuild_the_network_without_its_backbone(dinov2):
    trained, images = MINiTDino(img_size=32, backbone=str(dinov2[1]), num_layers=2).eval(), planted(2)[0]
    trained.readout.fit_statistics(trained.embed(images))
    rebuilt = MINiTDino(img_size=32, backbone=None, **json.loads(json.dumps(trained.encoder.sizes))).eval()
    rebuilt.load_state_dict(trained.state_dict())
    assert torch.equal(rebuilt(images), trained(images))


def test_with_no_network_the_error_says_what_to_fetch(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match=r"model\.safetensors.*hf download facebook/dinov2-small"):
        MINiTDino()


def test_refuses_a_folder_that_is_not_a_whole_dinov2(dinov2, tmp_path):
    with pytest.raises(OSError, match=r"has no config\.json or model\.safetensors"):
        MINiTDino(backbone=str(tmp_path))
    with pytest.raises(ValueError, match="has 3 layers"):
        MINiTDino(backbone=str(dinov2[1]), num_layers=4)
    shutil.copy(dinov2[1] / "config.json", tmp_path)
    (tmp_path / "model.safetensors").write_bytes((dinov2[1] / "model.safetensors").read_bytes()[:999])
    with pytest.raises(ValueError, match="whole copy"):
        MINiTDino(backbone=str(tmp_path), num_layers=2)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(ValueError, match="bert"):
        MINiTDino(backbone=str(tmp_path))


@pytest.mark.parametrize(
    "wrong", [{"finetune_layers": 3}, {"finetune_layers": -1}, {"num_layers": 0}, {"num_heads": 3}]
)
def test_refuses_impossible_arguments(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        narrow(**wrong)


@pytest.mark.parametrize(
    ("count", "free"), [(0, ("readout",)), (1, ("readout", "encoder.layers.1")), (2, ("readout", "encoder"))]
)
def test_only_the_last_layers_are_fine_tuned(count, free):
    network = narrow(finetune_layers=count)
    network(planted(2)[0]).square().sum().backward()
    for name, weight in network.named_parameters():
        assert (weight.grad is not None and bool(weight.grad.any())) == name.startswith(free), name


def test_the_embedding_depends_on_neither_fitting_nor_the_batch_nor_the_unit():
    images, labels = planted(4)
    network = narrow()
    before = network.embed(images)
    network.fit_statistics(images)
    network.readout.fit_statistics(before)
    F.cross_entropy(network(images), labels).backward()
    torch.optim.AdamW(network.parameters(), 0.1).step()
    torch.testing.assert_close(
        network.eval().embed(MetaTensor(700 * images[1:2])), before[1:2], atol=1e-4, rtol=0
    )


def test_a_given_embedding_stands_in_for_the_backbone():
    images = planted(3)[0]
    network = fitted(images)
    expected, embedding = network(images), network.embed(images)
    del network.encoder
    assert torch.equal(network(images, embedding), expected)


def test_a_change_shows_in_its_own_cell_and_in_the_mirrored_one():
    network, image = narrow().eval(), torch.rand(1, 1, 32, 32, 32)
    changed = image.clone()
    # Moving voxels keeps the brightness, which every instance is measured against.
    changed[..., 1:15, 1:15, 17:31] = image[..., 1:15, 1:15, 17:31].flip(2, 3, 4)
    moves = (network.embed(changed) - network.embed(image)).norm(dim=2).reshape(3, 2, 2, 2)
    for axis, move in enumerate(moves):
        largest = move.movedim(0, axis) >= move.flatten().topk(2).values[1]
        assert largest.nonzero().tolist() == [[0, 0, 1], [1, 0, 1]]


def test_the_linear_features_are_those_of_minit_small():
    images, ours, theirs = planted(3)[0], narrow(), create_network("minit_small", img_size=32)
    ours.fit_statistics(images)
    theirs.fit_statistics(images)
    assert torch.equal(ours.linear_features(images), theirs.linear_features(images))


def test_learns_in_a_plain_loop():
    (images, labels), (new, truth) = planted(16), planted(16)
    network = narrow()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-2)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()
    assert torch.equal(network.eval()(new).argmax(1), truth)


def test_training_weighs_up_the_instances_that_differ():
    embedding, labels, readout = torch.randn(64, 24, 16), torch.arange(64) % 2, narrow().readout
    embedding[labels == 1, 5] += 1
    readout.fit_statistics(embedding)
    optimizer = torch.optim.SGD(readout.parameters(), 1.0)
    for _ in range(30):
        optimizer.zero_grad()
        F.cross_entropy(readout(embedding), labels).backward()
        optimizer.step()
    weights = readout.relevance.softmax(0).flatten().topk(2)
    assert weights.indices[0] == 5 and weights.values[0] > 2 * weights.values[1]


@CLASSES_AND_NUMBER
def test_the_gradient_at_the_input_is_the_slope_of_the_output(outputs):
    images = planted(3)[0]
    network, point = fitted(images, num_classes=outputs).double(), images[:1].double().requires_grad_()
    step = 1e-9 * torch.randn_like(point)
    (gradient,) = torch.autograd.grad(network(point)[0, 0], point)
    slope = (network(point + step) - network(point - step))[0, 0] / 2
    torch.testing.assert_close((gradient * step).sum(), slope, atol=0, rtol=1e-3)


@CLASSES_AND_NUMBER
def test_an_empty_volume_gives_finite_outputs(outputs):
    assert fitted(planted(2)[0], num_classes=outputs)(torch.zeros(1, 1, 32, 32, 32)).isfinite().all()


@CLASSES_AND_NUMBER
def test_torchscript_agrees_after_saving(outputs):
    images, file = torch.rand(3, 2, 32, 16, 48), io.BytesIO()
    network = fitted(images, num_classes=outputs)
    torch.jit.save(torch.jit.script(network), file)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(images), network(images), atol=1e-3, rtol=0)


@CLASSES_AND_NUMBER
def test_onnx_runtime_agrees_at_another_batch_size(tmp_path, outputs):
    pytest.importorskip("onnxruntime")
    images = torch.rand(3, 2, 32, 16, 48)
    network = fitted(images, num_classes=outputs)
    export_onnx(network, images, tmp_path / "model.onnx")
    (found,) = OnnxNetwork(tmp_path / "model.onnx").session.run(["pred"], {"image": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), network(images), atol=1e-3, rtol=0)
