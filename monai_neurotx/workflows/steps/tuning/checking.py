"""Holding a search space to the model and the cohort, before anything is trained."""

import contextlib
import io
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.preset import CREATE, ChosenPreset
from monai_neurotx.bundle.study import Study
from monai_neurotx.bundle.training_cohort import TrainingCohort
from monai_neurotx.networks.arguments import default_arguments
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.utils.errors import InputError, refuse, unknown_name
from monai_neurotx.workflows.steps.tuning.space import NETWORK, Dimension, Value, parse_space

_NOT_CHOSEN = ("name", "in_channels", "img_size", "num_classes", "num_regions", "backbone")
_AUGMENTING = ("mixup_prob", "cutmix_prob", "mix_alpha", "scatter_prob")


def with_values(config: Config, study: Study, values: Mapping[str, Value], **settings: Any) -> Config:
    """`config` on the prepared `study`, with these values of a search by their ids."""
    return config.again(trial=None, **settings).set(values).with_cohort(study=study)


def preset_of(config: Config) -> ChosenPreset:
    """The config's preset, which needs no scans."""
    settings = replace(config.settings, folds=None, hold_out=None, fold=None, resume=False)
    with contextlib.redirect_stdout(io.StringIO()):  # the job's own preset says the same
        return ChosenPreset(
            settings, TrainingCohort(settings), paper=bool(config.parser["preset"].get("paper"))
        )


def usual_values(preset: ChosenPreset) -> dict[str, Any]:
    """The preset's own value of all that can be tuned, by name."""
    shipped = PRESETS[preset.name]
    given = preset.pretrained.arguments if preset.pretrained else shipped.recipe.arguments
    arguments = {**default_arguments(shipped.network), **shipped.arguments, **given}
    return asdict(shipped.recipe) | {"augment": True} | {NETWORK + name: v for name, v in arguments.items()}


def check_space(config: Config) -> list[Dimension]:
    """The config's space, as far as it can be checked without the scans. Without `tune` it is empty."""
    settings = config.settings
    if settings.tune is None:
        unused = [name for name in ("trials", "trial") if getattr(settings, name) is not None]
        if unused:
            raise InputError(f"{unused[0]} needs tune, the settings to search: learning_rate=1e-5..1e-3.")
        return []
    space = parse_space(settings.tune)
    preset = preset_of(config)
    usual = usual_values(preset)
    space = [d.as_fractions() if type(usual.get(d.name)) is float else d for d in space]
    return _kept(space, lambda dimension: _usable(dimension, config, preset, usual))


def _kept(space: list[Dimension], check: Callable[[Dimension], Dimension]) -> list[Dimension]:
    kept, problems = [], []
    for dimension in space:
        try:
            kept.append(check(dimension))
        except InputError as error:
            if not dimension.optional:
                problems.append(f"Cannot tune {dimension}. {error}")
    refuse(problems, "Cannot use tune")
    if not kept:
        raise InputError("This model has none of the settings that the paper searches. Name others in tune.")
    return kept


def _usable(
    dimension: Dimension, config: Config, preset: ChosenPreset, usual: Mapping[str, Any]
) -> Dimension:
    """Refuse a dimension that would have no effect."""
    name, definition = dimension.name, config.raw()["network_def"]
    if name.startswith(NETWORK):
        if name.removeprefix(NETWORK) in _NOT_CHOSEN or not isinstance(definition, dict):
            raise InputError("The data, the target or another setting decides that.")
        if definition.get("_target_") in (CREATE, "$@preset.create_network") and name not in usual:
            known = [argument for argument in usual if argument.startswith(NETWORK)]
            raise InputError(unknown_name(f"argument of {preset.name} such as", name, known))
        if name.endswith("dropout_rate") and not all(
            type(v) in (int, float) and 0 <= v < 1 for v in dimension.values
        ):
            raise InputError("A rate of dropout is at least 0, and below 1.")
    elif not preset.recipe.epochs:
        raise InputError(
            f"{preset.name} is fitted by ridge regression, with no gradient descent, and chooses its own "
            f"penalty. Only {NETWORK}ARGUMENT can be tuned."
        )
    elif not any(f"@{part}.{name}" in str(config.parser["train"]) for part in ("recipe", "settings")):
        raise InputError(f"This train.json makes no use of {name}.")
    elif name in _AUGMENTING and not config.settings.augment:
        raise InputError("It has no effect while augment is false.")
    return dimension


def check_networks(config: Config, study: Study, space: list[Dimension]) -> list[Dimension]:
    """Build the network with each choice, and with both ends of each range.

    Sizes may have to suit each other, so a value is also tried beside each value of another argument.
    """
    arguments = [dimension for dimension in space if dimension.name.startswith(NETWORK)]

    def fault(values: dict[str, Value]) -> InputError | None:
        copy = with_values(config, study, values, resume=False)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                network, preset = copy.component("network_def"), copy.component("preset")
                if preset.pretrained:
                    preset.pretrained.load_into(network, preset.cohort.target, freeze=False)
        except InputError as error:
            return error
        return None

    def buildable(dimension: Dimension) -> Dimension:
        others = [{d.id: value} for d in arguments if d != dimension and not d.optional for value in d.values]
        faults = {
            value: error
            for value in (dimension.values if dimension in arguments else ())
            if (error := fault({dimension.id: value}))
            and all(fault({dimension.id: value} | other) for other in others)
        }
        left = tuple(value for value in dimension.values if value not in faults)
        if faults and (not dimension.optional or len(left) < 2):
            raise next(iter(faults.values()))
        return replace(dimension, values=left)

    return _kept(space, buildable)
