"""`minit_dino` through the jobs, on a tiny DINOv2 in a local folder."""

import json
import shutil

import numpy as np
import pytest
import torch
from monai.bundle import load
from safetensors.torch import load_file

import monai_neurotx as ntx
from monai_neurotx.networks.blocks.dino import Dino

FIRST = "encoder.layers.0.fc1.weight"
LAST = "encoder.layers.1.fc1.weight"


def weights(run):
    return torch.load(run.path / "models" / "model.pt", weights_only=True)


@pytest.fixture(scope="module")
def checkpoint(dinov2):
    return dinov2[1]


@pytest.fixture(scope="module")
def settings(checkpoint, volume_cohort):
    small = {"network_def#num_layers": 2, "epochs": 1}
    return {
        "dataset_dir": volume_cohort,
        "target": "group",
        "model": "minit_dino",
        "backbone": checkpoint,
        **small,
    }


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    """Its backbone is gone once it is trained."""
    folder = tmp_path_factory.mktemp("dino")
    backbone = shutil.copytree(settings["backbone"], folder / "backbone")
    run = ntx.train("minit", **settings | {"backbone": backbone}, output_dir=folder / "run")
    shutil.rmtree(backbone)
    return run


def test_a_run_holds_the_backbones_weights_and_needs_no_copy_of_it(run, checkpoint, tmp_path):
    given = load_file(checkpoint / "model.safetensors")
    assert torch.equal(weights(run)[FIRST], given["encoder.layer.0.mlp.fc1.weight"])
    assert run.metrics["test"]["auc"] == 1
    assert torch.equal(
        load("run", bundle_dir=run.path.parent, device="cpu").state_dict()[LAST], weights(run)[LAST]
    )
    # Inference computes the embeddings that training looked up.
    assert run.predict(run.predictions.image[0]).prob_planted[0] == pytest.approx(
        run.predictions.prob_planted[0], abs=1e-4
    )
    for runtime in ("torch", "onnx"):
        again = ntx.evaluate("minit", bundle_root=run, runtime=runtime, output_dir=tmp_path / runtime)
        np.testing.assert_allclose(again.predictions.prob_planted, run.predictions.prob_planted, atol=1e-4)
    maps = ntx.saliency("minit", bundle_root=run, output_dir=tmp_path / "maps")
    assert len(list(maps.path.glob("*_saliency.nii.gz"))) == 4


def test_the_methods_say_what_was_frozen_refitted_and_mixed(run, checkpoint):
    text, stored = (run.path / "methods.md").read_text(), weights(run)
    layers = {name.split(".")[2] for name in stored if name.startswith("encoder.layers.")}
    assert f"the first {len(layers)} layers of DINOv2" in text and "which were frozen" in text
    given = load_file(checkpoint / "model.safetensors")
    assert torch.equal(stored[LAST], given["encoder.layer.1.mlp.fc1.weight"])
    assert f"into {len(stored['readout.relevance'])} instances" in text
    assert (
        "A linear readout, with a weight for each instance, was trained for up to 1 epoch with AdamW" in text
    )
    assert "refitted as a ridge regression" in text and "It was trained" not in text
    assert f"fixed mix of {stored['share'].item():.0%} from DINOv2's readout" in text
    assert "<th>augment</th><td>false" in (run.path / "report.html").read_text()


def test_its_own_config_trains_from_the_backbone_and_not_from_random_weights(run, checkpoint, tmp_path):
    with pytest.raises(ntx.InputError, match="backbone"):
        ntx.train(run.path, output_dir=tmp_path / "gone")
    again = ntx.train(run.path, backbone=checkpoint, output_dir=tmp_path / "run")
    assert torch.equal(weights(again)[FIRST], weights(run)[FIRST])


def test_folds_embed_each_scan_once_and_shuffled_labels_score_at_chance(settings, tmp_path, monkeypatch):
    forward, calls = Dino.forward, []
    monkeypatch.setattr(Dino, "forward", lambda net, x: calls.append(x.requires_grad) or forward(net, x))
    own = {"folds": 2, "shuffle_labels": True, "cache_dir": tmp_path / "cache"}
    found = [
        ntx.crossval("minit", **settings, **own, split_seed=seed, output_dir=tmp_path / str(seed)).metrics
        for seed in range(3)
    ]
    assert calls.count(False) == (40 + 6) * 3  # three axes; each fold first tries its network on a scan
    assert np.mean([summary["test"]["auc"] for summary in found]) == pytest.approx(0.5, abs=0.15)


def test_applying_five_folds_embeds_each_scan_once(settings, volume_cohort, tmp_path, monkeypatch):
    folds = ntx.crossval("minit", **settings, folds=5, output_dir=tmp_path / "folds")
    scans = sorted((volume_cohort / "images").iterdir())[:3]
    wanted = np.mean([fold.predict(scans).prob_planted for fold in folds.folds.values()], axis=0)
    forward, pictures = Dino.forward, []
    monkeypatch.setattr(Dino, "forward", lambda net, x: pictures.append(len(x)) or forward(net, x))
    for apply in (
        lambda: folds.predict(scans, cache_dir=tmp_path / "predicted"),
        lambda: folds.embed(scans, cache_dir=tmp_path / "embedded"),
        lambda: folds.network(torch.rand(3, 1, 32, 32, 32)),
    ):
        pictures.clear()
        apply()
        assert sum(pictures) == 3 * 3 * 8  # scans, axes and slices
    np.testing.assert_allclose(folds.predict(scans).prob_planted, wanted, atol=1e-6)


def test_only_the_last_layer_is_fine_tuned_and_a_number_is_predicted(run, settings, tmp_path):
    own = {"target": "severity", "task": "regression", "network_def#finetune_layers": 1}
    tuned = ntx.train("minit", **settings | own, output_dir=tmp_path)
    assert [torch.equal(weights(tuned)[name], weights(run)[name]) for name in (FIRST, LAST)] == [True, False]
    assert tuned.metrics["test"]["mae"] < 0.5 * tuned.metrics["baselines"]["median"]["mae"]
    for own, is_number in ((tuned, True), (run, False)):
        text = (own.path / "methods.md").read_text()
        assert "without augmentation" in text and ("Jacobian" in text) == is_number
        assert ("the last 1 were fine-tuned" in text) == ("rescaled by a factor" in text) == is_number


def test_starting_from_a_run_keeps_its_backbone_frozen(run, volume_cohort, tmp_path):
    own = {"dataset_dir": volume_cohort, "target": "group", "epochs": 1, "splits": run.path / "splits.tsv"}
    again = ntx.train("minit", **own, pretrained=run, output_dir=tmp_path)
    assert torch.equal(weights(again)[LAST], weights(run)[LAST])


def test_the_random_control_is_recorded_and_a_backbone_that_has_no_effect_is_refused(run, settings, tmp_path):
    narrow = {"backbone": "none", "network_def#hidden_size": 12, "network_def#mlp_dim": 8}
    control = ntx.train("minit", **settings | narrow, output_dir=tmp_path / "control")
    assert json.loads((control.path / "configs" / "train.json").read_text())["backbone"] == "none"
    for change, message in [
        ({"model": "minit_small"}, "minit_small has no backbone"),
        ({"network_def#hidden_size": 12}, "The backbone decides hidden_size"),
        ({"backbone": tmp_path}, "has no config.json"),
    ]:
        with pytest.raises(ntx.InputError, match=message):
            ntx.train("minit", **settings | change, output_dir=tmp_path / "run")
