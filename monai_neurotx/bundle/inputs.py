"""The inputs of a multimodal job, each as a training of its own bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.features import table_readers
from monai_neurotx.bundle.input_checks import input_plan, input_settings
from monai_neurotx.bundle.study import Study
from monai_neurotx.bundle.wiring import bundle_files
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.visits import having, scans_of
from monai_neurotx.members.inputs import input_key
from monai_neurotx.modalities import kind_of
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.runs.inputs import input_folder
from monai_neurotx.utils.configs import SHIPPED, is_outline
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.settings import settings_in
from monai_neurotx.views.subjects import Reader, Subjects


def input_configs(config: Config, folder: Path) -> dict[str, Config]:
    """The `train.json` of each input that has scans, for the run in `folder`.

    Edits of the multimodal `config` reach those that are trained in epochs. None scores its test scans.
    """
    cohort, configs = config.component("cohort"), {}
    is_edited = not all(
        is_outline(config.raw().get(part, {})) for part in ("preset", "network_def", "train", "validate")
    )
    for name, settings in input_settings(config.settings, cohort.study.modality).items():
        preset = PRESETS[settings["model"]]
        content = bundle_files(kind_of(preset.bundle))["train.json"]
        part = Config.open(
            SHIPPED / preset.bundle / "configs/train.json", preset.bundle, "train", content, False
        )
        if preset.recipe.epochs:
            part.with_edits_of(config)
            is_edited = False
        settings |= {"output_dir": input_folder(folder, name), "resume": True}
        part.set({key: settings[key] for key in settings_in(content) if settings.get(key) is not None})
        study = _input_study(cohort.study, name, cohort.fold, config.settings.seed)
        configs[name] = part.with_cohort(study=study, target=cohort.target, permutations=cohort.permutations)
    if is_edited:
        raise InputError(
            "No input's model is trained in epochs, so edits of the config would have no effect."
        )
    return configs


def _input_study(study: Study, name: str, fold: str, seed: int) -> Study:
    """That of the visits with this input. Its scans and their views stay in memory from fold to fold."""
    found = study.modality.inputs[name]
    cohort = replace(study.cohort, scans=scans_of(study.cohort.scans, name), found=found.found)
    kept = study.of_inputs.setdefault(name, Study(cohort, found.modality, study.target))
    return replace(
        study,
        cohort=cohort,
        modality=found.modality,
        plans=study.plans | {fold: input_plan(study.plans[fold], cohort.scans, study.target, seed)},
        loader=kept.loader,
        memories=kept.memories,
        of_inputs={},
    )


def input_subjects(
    visits: Sequence[Scan],
    scanned: Mapping[str, Subjects],
    tables: Mapping[str, FeatureTables],
    covariates: Covariates | None,
) -> Subjects:
    """`scanned` holds the subjects, of any scans, from which each input that is no table is read."""

    def reader(name: str) -> Reader:
        if name in scanned:
            return lambda chosen: scanned[name].subset(scans_of(chosen, name))
        return lambda chosen: Subjects(having(chosen, name), table_readers(None, tables[name]))

    readers = {input_key(name): reader(name) for name in (*scanned, *tables)}
    return Subjects(visits, readers | table_readers(covariates, None))
