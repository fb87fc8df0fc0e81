"""The inputs of a multimodal job, each as a study or a job of its own bundle."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from monai_neurotx.bundle.backbone import has_backbone
from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.features import table_readers
from monai_neurotx.bundle.gradient_settings import GRADIENT_SETTINGS
from monai_neurotx.bundle.input_checks import input_plan, multimodal
from monai_neurotx.bundle.study import Study
from monai_neurotx.bundle.wiring import bundle_files
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.visits import having, scans_of, visits_of
from monai_neurotx.io.tables import column_key, write_table
from monai_neurotx.members.inputs import input_key
from monai_neurotx.modalities import kind_of
from monai_neurotx.modalities.multimodal.inputs import Input
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.utils.configs import SHIPPED
from monai_neurotx.utils.settings import Settings, settings_in
from monai_neurotx.views.subjects import Reader, Subjects

_OF_THE_WHOLE = ("features", "permutations", "permutation", "output_dir", "bundle_root", "overwrite")


def input_config(settings: Settings, own: Input, job: str, **changes: Any) -> Config:
    """A job of the input's own bundle, with those of the multimodal job's settings that it has."""
    assert own.modality
    bundle = own.modality.bundle
    content = bundle_files(kind_of(bundle))[f"{job}.json"]
    given = (
        {k: v for k, v in settings.own().items() if k not in _OF_THE_WHOLE} | {"atlas": own.atlas} | changes
    )
    config = Config.open(SHIPPED / bundle / "configs" / f"{job}.json", bundle, job, content)
    return config.set({k: v for k, v in given.items() if k in settings_in(content) and v is not None})


def training_config(settings: Settings, own: Input, model: str, folder: Path) -> Config:
    """The input's training keeps its test scans apart, and leaves their scoring to the whole model."""
    unused = dict.fromkeys(() if PRESETS[model].recipe.epochs else GRADIENT_SETTINGS)
    backbone = settings.backbone if has_backbone(model) else None
    config = input_config(
        settings, own, "train", model=model, backbone=backbone, output_dir=folder, resume=True, **unused
    )
    config.settings = replace(config.settings, tested=False)
    return config


def input_study(settings: Settings, study: Study, name: str, fold: str) -> Study:
    """That of the visits with this input. Its scans and their views stay in memory from fold to fold."""
    own = multimodal(study.modality).inputs[name]
    assert own.modality
    cohort = replace(study.cohort, scans=scans_of(study.cohort.scans, name), found=own.found)
    kept = study.of_inputs.setdefault(name, Study(cohort, own.modality, study.target))
    plans = study.plans | {fold: input_plan(study.plans[fold], cohort.scans, study.target, settings.seed)}
    shared: dict[str, Any] = {"loader": kept.loader, "memories": kept.memories, "of_inputs": {}}
    return replace(study, cohort=cohort, modality=own.modality, plans=plans, features=None, **shared)


def input_subjects(
    visits: Sequence[Scan],
    inputs: Mapping[str, Input],
    scanned: Mapping[str, Subjects],
    covariates: Covariates | None,
) -> Subjects:
    """`scanned` holds the subjects, of any scans, from which each input that is no table is read."""
    readers = table_readers(covariates, None)

    def of_scans(name: str) -> Reader:
        return lambda own: scanned[name].subset(scans_of(own, name))

    def of_table(name: str, tables: Any) -> Reader:
        rows = {"features": lambda own: torch.from_numpy(tables.rows(own, tables.columns))}
        return lambda own: Subjects(having(own, name), rows)

    readers |= {input_key(name): of_scans(name) for name in scanned}
    readers |= {input_key(name): of_table(name, own.tables) for name, own in inputs.items() if own.tables}
    return Subjects(visits, readers)


def write_input_table(cohort: Cohort, name: str, folder: Path) -> Path:
    """A participants table of one input's files, by which a job of its own bundle takes just those."""
    rows: dict[Path, dict[str, str]] = {}
    for visit in visits_of(having(cohort.scans, name)):
        scan = visit.inputs[name]
        cells = {
            k: v
            for k, v in (scan.row | visit.row).items()
            if column_key(k) not in ("participant_id", "image")
        }
        rows.setdefault(
            scan.source, {"participant_id": visit.participant, "image": str(scan.source), **cells}
        )
    path = folder / f"{name}-{hashlib.sha256(repr(rows).encode()).hexdigest()[:16]}.tsv"
    columns = dict.fromkeys((column for row in rows.values() for column in row), "")
    write_table(path, [columns | row for row in rows.values()])
    return path


def applying_config(cohort: Any, name: str, job: str, run: Path, **changes: Any) -> Config:
    """A job that applies one input's `run` to that input's scans in `cohort`, an `AppliedInputs`."""
    settings, opened = cohort.settings, cohort.opened.cohort
    table = write_input_table(opened, name, settings.cache / "tables")
    given = {"bundle_root": run, "dataset_dir": opened.root, "participants": table, "select": None}
    return input_config(settings, cohort.inputs[name], job, **given, **changes)
