"""As a script, this is one of two processes that embed a cohort."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.engines.distributed import join
from monai_neurotx.members.restoring import trainable
from monai_neurotx.networks.nets.minit_dino import MINiTDino
from monai_neurotx.utils.errors import InputError
from monai_neurotx.views.subjects import Subjects

IMAGES = torch.rand(5, 1, 16, 16, 16, generator=torch.Generator().manual_seed(0))
SCANS = [Scan(str(number), Path()) for number in range(5)]


def counting_network():
    """A network, and a list that grows by three with each scan that its backbone sees."""
    torch.manual_seed(0)
    sizes = {"num_layers": 1, "hidden_size": 8, "mlp_dim": 8, "num_heads": 1}
    network, calls = MINiTDino(img_size=16, backbone=None, **sizes).eval(), []
    network.encoder.patches.register_forward_hook(lambda *_: calls.append(1))
    return network, calls


def load(scan):
    return IMAGES[int(scan.participant)]


def embed_once(network, scans, load, cache):
    """Returns a function that gives the network's tokens for a batch, as an engine would get them."""
    member = trainable(network)
    member.before_training(Subjects.of(scans, load, cache), None)
    return lambda images: Subjects(cache=cache).with_inputs(image=images).view(member.tokens)


def as_one_of_two(folder):
    join("cpu")
    rank, (network, calls) = torch.distributed.get_rank(), counting_network()
    tokens = embed_once(network, SCANS, load, folder)
    torch.save([tokens(IMAGES), len(calls)], folder / f"{rank}.pt")

    def damaged_in_the_second(scan):
        if rank:
            raise InputError("damaged")
        return load(scan)

    with pytest.raises(InputError, match="damaged"):
        embed_once(network, SCANS, damaged_in_the_second, folder)


def test_two_processes_share_the_scans_and_both_get_the_embeddings_of_one(tmp_path):
    meeting = ["--nnodes", "1", "--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0"]
    torchrun = ["-m", "torch.distributed.run", *meeting, "--local_addr", "127.0.0.1", "--nproc_per_node", "2"]
    subprocess.run([sys.executable, *torchrun, __file__, tmp_path], check=True, timeout=400)
    alone = torch.cat([counting_network()[0].embed(image[None]) for image in IMAGES])
    for rank, share in enumerate((3, 2)):
        found, calls = torch.load(tmp_path / f"{rank}.pt", weights_only=True)
        torch.testing.assert_close(found, alone, atol=1e-6, rtol=0)
        assert calls == 3 * share


def test_a_network_in_training_uses_the_cache_survives_its_damage_and_adds_nothing_to_it(tmp_path):
    network, calls = counting_network()
    wanted = network(IMAGES)
    calls.clear()
    embed_once(network, SCANS, load, tmp_path)
    torch.testing.assert_close(network(IMAGES), wanted)
    assert len(calls) == 3 * 5
    network(IMAGES.flip(2))  # as if augmented
    files = list(tmp_path.rglob("*.npz"))
    assert len(files) == 5
    for path in files:
        path.write_bytes(b"damaged")
    torch.testing.assert_close(network(IMAGES), wanted)


def test_a_network_that_uses_the_cache_can_be_pickled(tmp_path):
    network = MINiTDino(
        img_size=16, backbone=None, num_layers=1, hidden_size=8, mlp_dim=8, num_heads=1
    ).eval()
    embed_once(network, SCANS, load, tmp_path)
    torch.testing.assert_close(pickle.loads(pickle.dumps(network))(IMAGES), network(IMAGES))


if __name__ == "__main__":
    as_one_of_two(Path(sys.argv[1]))
