"""Transformers for brain MRI and fMRI, as a MONAI extension. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monai_neurotx.api.comparing import compare
from monai_neurotx.api.jobs import (
    adapt,
    check,
    crossval,
    embed,
    evaluate,
    export,
    inference,
    preprocess,
    pretrain,
    saliency,
    train,
)
from monai_neurotx.api.outputs import open_run
from monai_neurotx.utils.errors import InputError

if TYPE_CHECKING:
    from monai_neurotx.api.estimators import ScanClassifier, ScanRegressor

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "ScanClassifier",
    "ScanRegressor",
    "adapt",
    "check",
    "compare",
    "crossval",
    "embed",
    "evaluate",
    "export",
    "inference",
    "open_run",
    "preprocess",
    "pretrain",
    "saliency",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators need scikit-learn and torch, which take seconds to import."""
    if name not in ("ScanClassifier", "ScanRegressor"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("monai_neurotx.api.estimators"), name)
