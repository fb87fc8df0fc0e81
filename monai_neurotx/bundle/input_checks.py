"""Holding a multimodal study's presets, settings and splits to its inputs, before any long work."""

from collections.abc import Mapping, Sequence

from monai_neurotx.bundle.backbone import check_backbone, choose_backbone, has_backbone
from monai_neurotx.bundle.gradient_settings import refuse_gradient_settings
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.batches import check_fold
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.splits import split_participants
from monai_neurotx.data.study.visits import having
from monai_neurotx.modalities import Modality
from monai_neurotx.modalities.multimodal.modality import Multimodal
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.settings import Settings


def multimodal(modality: Modality) -> Multimodal:
    assert isinstance(modality, Multimodal)
    return modality


def _in(scans: Sequence[Scan], plan: Mapping[str, str], *splits: str) -> list[Scan]:
    return [scan for scan in scans if plan[scan.key] in splits]


def input_plan(plan: dict[str, str], scans: Sequence[Scan], target: Target, seed: int) -> dict[str, str]:
    """The study's own splits. If an input's `scans` leave a class out of one, validation is drawn anew."""
    if not (learnt := _in(scans, plan, "train", "val")):
        raise InputError("The training part has nobody.")
    if len({(plan[scan.key], scan.label if target.classes else "") for scan in learnt}) == 2 * target.outputs:
        return plan
    return plan | split_participants(learnt, target, seed, set())


def check_inputs(
    settings: Settings,
    cohort: Cohort,
    modality: Modality,
    target: Target,
    plans: Mapping[str, dict[str, str]],
) -> None:
    inputs, models = multimodal(modality).inputs, multimodal(modality).models().values()
    if not any(PRESETS[model].recipe.epochs for model in models):
        refuse_gradient_settings(settings, "Every input's model")
    if settings.backbone and not any(map(has_backbone, models)):
        raise InputError("None of the inputs' presets has a backbone. Leave backbone unset.")
    for backbone in {choose_backbone(settings.backbone, own, None) for own in models if has_backbone(own)}:
        check_backbone(backbone)
    for name, own in inputs.items():
        scans = having(cohort.scans, name)
        for fold, plan in plans.items():
            try:
                input_plan(plan, scans, target, settings.seed)
                check_fold(
                    _in(scans, plan, "train", "val"), _in(scans, plan, "test"), fold, bool(settings.hold_out)
                )
            except InputError as error:
                raise InputError(f"Among the {len(scans)} with the input {name}: {error}") from error
        if own.tables:
            own.tables.check(cohort, scans, target)
