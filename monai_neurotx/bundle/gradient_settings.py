"""The settings that only gradient descent uses."""

from collections.abc import Iterable

from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.settings import Settings

RECIPE_SETTINGS = ("epochs", "batch_size", "learning_rate", "weight_decay", "optimizer")
GRADIENT_SETTINGS = (*RECIPE_SETTINGS, "pretrained", "amp", "compile", "accumulation", "checkpointing")


def refuse_gradient_settings(settings: Settings, model: str, others: Iterable[str] = ()) -> None:
    given = settings.changed(GRADIENT_SETTINGS)
    if unused := [*given, *others]:
        raise InputError(
            f"{model} is fitted by ridge regression, with no gradient descent. Leave {some(unused)} unset."
        )
