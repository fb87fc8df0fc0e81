"""A network's arguments in full, so that a later default cannot change what a run rebuilds."""

import inspect
from typing import Any


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(type(part) in (int, float) for part in value)
    return value is None or type(value) in (bool, int, float, str)


def default_arguments(network: type) -> dict[str, Any]:
    """The defaults that JSON can hold, with those of the class that it `passes_options_to`."""
    inner = getattr(network, "passes_options_to", None)
    parameters = inspect.signature(network).parameters.values()
    defaults = {p.name: p.default for p in parameters if _is_plain(p.default)}
    return (default_arguments(inner) if inner else {}) | defaults
