"""The head of a network whose readout is fitted by ridge regression."""

from torch import Tensor, nn


class Readout(nn.Linear):
    """A linear layer as a sum, which int8 quantisation leaves alone: features vary too little for that."""

    def forward(self, features: Tensor) -> Tensor:
        return (features[:, None] * self.weight).sum(2) + self.bias


def check_copies(copies: int) -> int:
    if not isinstance(copies, int) or copies < 0:
        raise ValueError(f"copies must be a whole number from 0, got {copies!r}.")
    return copies
