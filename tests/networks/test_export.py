import json
import sys

import pytest
import torch
from monai.bundle import ckpt_export, onnx_export

from monai_neurotx.networks import MINiT
from monai_neurotx.networks.export import OnnxNetwork, export_onnx, quantize

ARGUMENTS = {"img_size": [16, 32, 16], "hidden_size": 64, "mlp_dim": 64, "num_layers": 2, "num_heads": 2}


@pytest.fixture
def network():
    torch.manual_seed(0)
    return MINiT(**ARGUMENTS, dropout_rate=0.1).eval()


@pytest.fixture
def images():
    return torch.randn(3, 1, 16, 32, 16)


@pytest.fixture
def bundle(network, tmp_path):
    config = {"network_def": {"_target_": "monai_neurotx.networks.MINiT", **ARGUMENTS}}
    (tmp_path / "inference.json").write_text(json.dumps(config))
    torch.save(network.state_dict(), tmp_path / "model.pt")
    return {
        "net_id": "network_def",
        "config_file": str(tmp_path / "inference.json"),
        "ckpt_file": str(tmp_path / "model.pt"),
    }


def test_monai_exports_torchscript(network, images, bundle, tmp_path):
    ckpt_export(filepath=str(tmp_path / "model.ts"), **bundle)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(images), network(images))


def test_monai_exports_onnx_with_a_free_batch_size(network, images, bundle, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    names = {"input_names": ["image"], "output_names": ["pred"], "dynamic_axes": {"image": [0]}}
    path = str(tmp_path / "model.onnx")
    onnx_export(filepath=path, input_shape=[2, 1, 16, 32, 16], converter_kwargs=names, **bundle)
    (logits,) = runtime.InferenceSession(path).run(["pred"], {"image": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), network(images), atol=1e-4, rtol=0)


def test_int8_is_smaller_close_and_independent_of_the_batch(network, images, tmp_path):
    pytest.importorskip("onnxruntime")
    full, int8 = tmp_path / "model.onnx", tmp_path / "int8.onnx"
    export_onnx(network.train(), images, full)
    assert network.training
    quantize(full, int8)
    assert sorted(tmp_path.iterdir()) == [int8, full]
    assert int8.stat().st_size < 0.8 * full.stat().st_size
    quantized = OnnxNetwork(int8, batch_size=3)
    torch.testing.assert_close(quantized(images), network.eval()(images), atol=0.02, rtol=0)
    assert torch.equal(quantized(images)[:1], quantized(images[:1]))


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"monai_neurotx\[onnx\]"):
        OnnxNetwork("model.onnx")
