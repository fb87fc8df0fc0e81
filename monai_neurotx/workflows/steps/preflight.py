"""Finding a missing backbone or a bad search space before any scan is prepared."""

from monai_neurotx.bundle.backbone import check_backbone, choose_backbone
from monai_neurotx.bundle.config import Config
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.workflows.steps.tuning.checking import check_space
from monai_neurotx.workflows.steps.tuning.space import parse_space


def check_training(config: Config) -> None:
    """`config` is a `train.json`."""
    if config.kind.wiring.has_inputs:  # whose inputs are known only once the cohort has been read
        if config.settings.tune:
            parse_space(config.settings.tune)
        return
    check_space(config)
    _check_training_backbone(config)


def _check_training_backbone(config: Config) -> None:
    """A run that training starts from brings its own."""
    settings, definition = config.settings, config.parser.get("network_def")
    if settings.pretrained or settings.model not in PRESETS or not isinstance(definition, dict):
        return
    backbone = choose_backbone(settings.backbone, str(settings.model), None)
    if str(definition.get("_target_")).startswith("$") and "backbone" in definition:
        backbone = config.component("network_def::backbone")
    check_backbone(backbone)
