"""What every preset promises."""

import io

import pytest
import torch
from monai.data import MetaTensor

from monai_neurotx.networks import create_network, list_networks
from monai_neurotx.networks.export import OnnxNetwork, export_onnx
from monai_neurotx.transforms.template import load_template

VOLUME = (2, 32, 16, 48)  # two channels and three different sides, so that no swapped axis goes unseen
SERIES = (12, 40)


def narrow(name, **overrides):
    if name in list_networks("mhatc"):
        arguments = {"num_regions": SERIES[0], "num_layers": 1}
    else:
        arguments = {"in_channels": VOLUME[0], "img_size": VOLUME[1:]}
        if "cnn" not in name:
            # The last attention computes the class token alone, so it takes two to meet every code path.
            arguments |= {"num_layers": 1 if "axile" in name else 2, "hidden_size": 16, "mlp_dim": 8}
        if name == "minit_pretrained":
            arguments |= {"in_channels": 1, "weights": None, "num_heads": 1, "num_layers": 1}
        if name == "minit_dino":
            arguments |= {"backbone": None, "num_heads": 2, "finetune_layers": 2}
        if name == "minit_robust":  # thawed, for the tests of gradients
            arguments |= {"backbone": None, "num_heads": 2}
            network = create_network(name, **{"num_classes": 3, **arguments, **overrides})
            network.set_template(torch.rand(8, 8, 8))
            return network.requires_grad_()
    if name.endswith("_ridge"):
        arguments = {
            key: arguments[key] for key in arguments.keys() & {"num_regions", "in_channels", "img_size"}
        }
    network = create_network(name, **{"num_classes": 3, **arguments, **overrides})
    if name == "anatomy_ridge":
        network.set_template(torch.from_numpy(load_template()[0]))
    return network


def batch(name, size):
    if name == "minit_pretrained":
        return torch.rand(size, 1, *VOLUME[1:])
    return torch.randn(size, *(SERIES if name in list_networks("mhatc") else VOLUME))


@pytest.fixture(params=list_networks())
def name(request):
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("num_classes", [1, 3])
def test_gives_one_row_of_logits_and_of_features_a_sample(name, num_classes):
    network, inputs = narrow(name, num_classes=num_classes), batch(name, 2)
    assert network(inputs).shape == (2, num_classes)
    features = network.forward_features(inputs)
    assert features.ndim == 2 and len(features) == 2


def test_every_parameter_gets_a_gradient(name):
    network = narrow(name)
    network(batch(name, 2)).square().sum().backward()
    assert [key for key, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_a_prediction_does_not_depend_on_the_rest_of_the_batch(name):
    network, inputs = narrow(name).eval(), batch(name, 3)
    torch.testing.assert_close(network(inputs)[1:2], network(inputs[1:2]), atol=1e-5, rtol=0)


def test_the_state_dict_holds_the_whole_network(name):
    trained, fresh, inputs = narrow(name), narrow(name), batch(name, 2)
    trained(inputs)  # moves any running statistics
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh.eval()(inputs), trained.eval()(inputs))


def test_head_names_are_the_modules_that_depend_on_the_classes(name):
    network, other = narrow(name), narrow(name, num_classes=5).state_dict()
    changed = [key for key, value in network.named_parameters() if value.shape != other[key].shape]
    assert {key.rpartition(".")[0] for key in changed} == set(network.head_names)


def test_takes_a_meta_tensor(name):
    network, inputs = narrow(name).eval(), batch(name, 2)
    assert torch.equal(network(MetaTensor(inputs)), network(inputs))


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_trains_under_autocast(name, device):
    network, inputs = narrow(name).eval(), batch(name, 2)
    expected = network(inputs)
    network, inputs = network.to(device), inputs.to(device)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(network(inputs).float().cpu(), expected, atol=0.1, rtol=0.05)
        loss = network.train()(inputs).float().square().sum()
    loss.backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())


def test_gradients_in_bfloat16_follow_those_in_float32(name):
    network, inputs, gradients = narrow(name).eval(), batch(name, 4), []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            loss = network(inputs).float().square().sum()
        # A kernel that reads memory it has not written then finds large numbers there.
        junk = [torch.full((2**power,), 1e6) for power in range(8, 21)]
        del junk
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, network.parameters())]))
    assert (gradients[1] - gradients[0]).norm() < 0.2 * gradients[0].norm()


def test_torchscript_agrees_after_saving(name):
    network, inputs, file = narrow(name).eval(), batch(name, 3), io.BytesIO()
    torch.jit.save(torch.jit.script(network), file)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(inputs), network(inputs), atol=1e-4, rtol=0)


def test_onnx_runtime_agrees_at_another_batch_size(name, tmp_path):
    pytest.importorskip("onnxruntime")
    network, inputs = narrow(name).eval(), batch(name, 3)
    export_onnx(network, inputs[:1], tmp_path / "model.onnx")
    exported, expected = OnnxNetwork(tmp_path / "model.onnx"), network(inputs)
    (whole_batch,) = exported.session.run(["pred"], {"image": inputs.numpy()})
    torch.testing.assert_close(torch.from_numpy(whole_batch), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(exported(inputs), expected, atol=1e-4, rtol=0)
