import pytest
import torch

from monai_neurotx.networks.blocks.dropout import Dropout


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("rate", [0.016, 0.07, 0.315, 0.9])
def test_drops_independently_at_the_rate_and_scales_the_rest(rate):
    output = Dropout(rate)(torch.ones(1_000_000))
    dropped = output == 0
    torch.testing.assert_close(output[~dropped].unique(), torch.tensor([1 / (1 - rate)]))
    for events, chance in [(dropped, rate), (dropped[::2] & dropped[1::2], rate**2)]:
        error = (chance * (1 - chance) / len(events)) ** 0.5
        assert events.double().mean() == pytest.approx(chance, abs=4 * error)


def test_the_first_and_last_positions_are_dropped_as_often_as_any():
    dropout = Dropout(0.3)
    dropped = torch.stack([dropout(torch.ones(4)) == 0 for _ in range(4000)])
    assert dropped.double().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.03)


def test_the_gradient_passes_the_same_mask_and_the_input_is_untouched():
    inputs = torch.ones(30, 20, requires_grad=True)
    output = Dropout(0.3)(inputs.T)
    output.sum().backward()
    assert torch.equal(inputs.grad.T, output)
    assert inputs.eq(1).all()


def test_the_global_generators_state_decides_the_mask():
    dropout, inputs, state = Dropout(0.3), torch.ones(1000), torch.get_rng_state()
    first, second = dropout(inputs), dropout(inputs)
    torch.set_rng_state(state)
    assert torch.equal(dropout(inputs), first)
    assert not torch.equal(first, second)


def test_keeps_everything_in_eval_mode_and_nothing_at_rate_one():
    assert Dropout(0.5).eval()(torch.ones(100)).eq(1).all()
    assert Dropout(1.0)(torch.ones(100)).eq(0).all()
