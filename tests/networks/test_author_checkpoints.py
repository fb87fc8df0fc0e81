import json
from pathlib import Path

import numpy as np
import pytest
import torch

from monai_neurotx.networks import load_author_checkpoint


def normal(seed, shape, scale=1.0):
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape) * scale).float()


@pytest.mark.parametrize(
    ("name", "prefix", "key"), [("nit", "", "logits"), ("minit", "module.", "logits_layers_0_2_3_4")]
)
def test_imported_weights_give_the_authors_logits(real_data, tmp_path, name, prefix, key):
    record = json.loads((real_data / "author_checkpoints.json").read_text())[name]
    state = {
        prefix + tensor: normal(index, shape, 0.06 if len(shape) > 1 else 1)
        for index, (tensor, shape) in enumerate(record["tensors"])
    }
    torch.save({"model_state_dict": state, "epoch": 3}, tmp_path / "weights.pt")
    with torch.no_grad():
        logits = load_author_checkpoint(tmp_path / "weights.pt")(normal(1000, (2, 1, 64, 64, 64)))
    torch.testing.assert_close(logits, torch.tensor(record[key]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "cannot be read"),
        (b"participant_id\tsex\n", "cannot be read"),
        ({"model_state_dict": Path("an object")}, "cannot be read"),
        (torch.zeros(3), "no 'model_state_dict'"),
        ({"head.weight": torch.zeros(2, 256)}, "no 'model_state_dict'"),
        ({"model_state_dict": {}}, "no tensor 'patch_to_embedding.weight'"),
        ({"model_state_dict": {"block_embeddings": torch.zeros(8)}}, r"\(8,\) instead of \(64, 65, 256\)"),
    ],
)
def test_another_file_is_refused_by_name(tmp_path, content, reason):
    path = tmp_path / "other.pt"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        torch.save(content, path)
    with pytest.raises(ValueError, match=rf"other\.pt is not .*{reason}"):
        load_author_checkpoint(path)


def test_a_missing_file_is_reported_as_missing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nit\.pt"):
        load_author_checkpoint(tmp_path / "nit.pt")
