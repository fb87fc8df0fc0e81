"""What MONAI gets from a run whose model needs more than a scan."""

from functools import cached_property
from typing import Any, NoReturn

from monai.bundle import ConfigParser
from torch import nn

_TARGET = f"{__name__}.Incomplete"


class Incomplete(nn.Module):
    """Refuses to predict or to take weights, because the network alone would give other predictions.

    Args:
        lacks: what the whole model needs beside the scan.
        target: the `_target_` of the network, whose `arguments` follow. A multimodal run has none.
    """

    def __init__(self, lacks: str, target: Any = None, **arguments: Any) -> None:
        super().__init__()
        self.lacks = lacks
        self.definition = {"_target_": target, **arguments} if target else None

    @cached_property
    def network(self) -> Any:
        return self.definition and ConfigParser({"network": self.definition}).get_parsed_content("network")

    def forward(self, *inputs: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"This run's model also needs {self.lacks}, so its network alone is not that model. Use the "
            "`evaluator` of its inference.json, or monai_neurotx.open_run(RUN).predict."
        )

    load_state_dict = forward


def bare(network: Any) -> Any:
    """The network itself, for code that supplies the rest of the model."""
    return network.network if isinstance(network, Incomplete) else network


def guarded(definition: dict[str, Any], lacks: str | None) -> dict[str, Any]:
    """A config's `network_def`, as `Incomplete` if the model `lacks` anything."""
    if not lacks:
        return definition
    arguments = unguarded(definition)
    return {"lacks": lacks, "target": arguments.pop("_target_", None), **arguments, "_target_": _TARGET}


def unguarded(definition: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(definition)
    if arguments.get("_target_") == _TARGET:
        del arguments["lacks"]
        arguments["_target_"] = arguments.pop("target")
    return arguments
