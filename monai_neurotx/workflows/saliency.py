"""The job behind `saliency.json`: a map for each scan, then the groups' means and figures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.bundle.applied_cohort import AppliedCohort, preprocessing_of, report_failures
from monai_neurotx.bundle.config import Config
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.splits import evenly
from monai_neurotx.engines.distributed import gather, is_main, join, on_main, say, shard
from monai_neurotx.engines.weights import device_of
from monai_neurotx.explain.groups import Group
from monai_neurotx.explain.patterns import PREFIX
from monai_neurotx.io.tables import write_table
from monai_neurotx.modalities import Explainer, Failures, kind_of
from monai_neurotx.runs.inputs import input_run, input_runs, scanned_inputs
from monai_neurotx.runs.model import leading_features
from monai_neurotx.runs.output import OutputFolder, check_replaceable
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import safe_name
from monai_neurotx.utils.progress import progress
from monai_neurotx.workflows.steps.explaining import Explained, Model, check_shuffled, open_runs
from monai_neurotx.workflows.steps.map_checks import EVERYONE, folds_of, write_stability

INDEX = "saliency.tsv"
STABILITY = "stability.json"
TABLES = "top_features.tsv"
# A job that replaces another's results must not leave these beside its own.
_NOT_ALWAYS = (
    *(STABILITY, "regions.tsv", "shuffled_overall.*", "shuffled_regions.png"),
    *(f"{start}pattern.{end}" for start in ("", "shuffled_") for end in ("png", "tsv", "nii.gz")),
)
EXAMPLES = 25  # from which an explainer learns how large an ordinary map is
Sums = dict[
    tuple[str, str], Group
]  # by kind and name: of a "group", or of a fold of "true" or "shuffled" labels


def file_stems(scans: list[Scan]) -> list[str]:
    """Each scan's participant as a file name. Further sessions are numbered from 2."""
    stems, taken = [], set()
    for scan in scans:
        stem, number = safe_name(scan.participant), 1
        while stem.casefold() in taken:  # some file systems ignore case
            number += 1
            stem = f"{safe_name(scan.participant)}_scan-{number}"
        stems.append(stem)
        taken.add(stem.casefold())
    return stems


def run_saliency(config: Config, cohort: AppliedCohort, output: OutputFolder) -> Path:
    """Explain `network`, or the folds of a cross-validation.

    Scans are grouped by their label, or by their prediction where they have none. Each of several inputs is
    explained by its own model, in a folder of its name, and the tables' columns are ranked.

    Args:
        config: the job's `Config`.
        cohort: the run, and the scans that it is applied to.
        output: the folder to write, which is returned.
    """
    settings = config.settings
    device, runs = join(settings.device), open_runs(settings.run_folder, settings.bundle)
    first = next(iter(runs.values()))
    if None not in runs:  # The folds share one cohort and one preparation, so the scans are read once.
        _check_folds(config, first)
        cohort = AppliedCohort(replace(settings, bundle_root=first.path, split="all"))
    shuffled = (
        open_runs(settings.shuffled_run, settings.bundle, "shuffled_run") if settings.shuffled_run else {}
    )
    names = list(input_runs(first)) if first.record.inputs else [""]
    if not (first.record.inputs or config.kind.explainer):
        raise InputError(f"The {settings.bundle} bundle has no saliency.")

    def check(folder: Path) -> None:
        # The files' names depend on the cohort, so any that look like this job's count as taken.
        patterns = config.kind.explainer.patterns if config.kind.explainer else [*names, TABLES]
        found = sorted(path.name for pattern in patterns for path in folder.glob(pattern))
        check_replaceable(folder, [INDEX, STABILITY, *found], settings.overwrite)

    def models_of(whole: dict[Any, Run], name: str) -> list[Model]:
        parts = {fold: input_run(run, name) for fold, run in whole.items()}
        if whole is runs and None in runs and not name:
            return [Model(None, first, config.component("network"))]
        return [Model(fold, run, run.network().to(device)) for fold, run in parts.items()]

    with output.claim(check) as folder:
        models = {name: models_of(runs, name) for name in names}
        controls = {name: models_of(shuffled, name) for name in names}
        # An explainer may refuse, so it comes before the scans.
        explainers = {name: _explainer(cohort, name, models[name][0], controls[name]) for name in names}
        cohort.announce()
        preprocessing = (
            config.component("preprocessing") if None in runs else preprocessing_of(cohort.settings)
        )
        failures = cohort.opened.failures
        for name, _, subjects in scanned_inputs(first, cohort.subjects(preprocessing)):
            explained = Explained(models[name], subjects, cohort.opened.cohort.root, settings.split == "test")
            control = replace(explained, models=controls[name], only_tested=False) if shuffled else None
            failures = failures | _write_maps(explainers[name], explained, control, folder / name, cohort)
        features = leading_features(list(runs.values())) if first.record.inputs else {}
        if features:
            on_main(lambda: write_table(folder / TABLES, features["top_features"]))
    report_failures(failures, folder)
    return folder


def _check_folds(config: Config, first: Run) -> None:
    settings, content = config.settings, config.raw()
    if settings.split in ("train", "val"):
        raise InputError(
            f"In {settings.run_folder}, each scan is explained by the fold that tested it, so split cannot "
            f"be {settings.split}. Leave it unset, or set bundle_root to one fold."
        )
    # Each fold brings its own network and preprocessing, so an override of those would have no effect.
    stored = [run.train_config for run in (first, Run.find(settings.run_folder)) if run]
    for name in ("network_def", "network", "preprocessing"):
        if name in content and content[name] not in [each.get(name) for each in (config.shipped, *stored)]:
            raise InputError(
                f"{name} cannot be changed for a cross-validation's folds. Set bundle_root to one fold."
            )


def _explainer(cohort: AppliedCohort, name: str, model: Model, controls: list[Model]) -> Explainer:
    settings, kind = cohort.settings, kind_of(model.run.bundle).explainer
    assert kind is not None
    if controls:
        check_shuffled(model.run, controls[0].run, Path(str(settings.shuffled_run)))
    if name:
        found = cohort.modality.inputs.get(name)
        settings = replace(settings, atlas=found and found.atlas)
    return kind(model.run, settings, model.network)


def _write_maps(
    explainer: Explainer, explained: Explained, control: Explained | None, folder: Path, cohort: AppliedCohort
) -> Failures:
    for line in explained.describe():
        say(line)
    table, sums, failures = _explain(explainer, explained, control, folder)
    groups, true, shuffled = (
        {name: group for (found, name), group in sums.items() if found == kind}
        for kind in ("group", "true", "shuffled")
    )

    def write() -> None:
        for earlier in [path for pattern in _NOT_ALWAYS for path in folder.glob(pattern)]:
            earlier.unlink(missing_ok=True)
        folds = {fold: group.sums["saliency"] for fold, group in folds_of(true).items()}
        ordered = {name: groups[name] for name in _group_names(explainer.run.target) if name in groups}
        explainer.summarise(ordered, true[EVERYONE], folds, explained.scans[0][0], folder)
        explainer.show_overall(
            true[EVERYONE], folder, write_stability(folder / STABILITY, explainer, true, shuffled)
        )
        if shuffled:
            explainer.show_overall(shuffled[EVERYONE], folder, {}, "shuffled_")
        write_table(folder / INDEX, table)

    if table:
        on_main(write)
        cohort.say_done(f"Saliency for {len(table)} scans", f"is in {folder}")
    return failures


def _explain(
    explainer: Explainer, explained: Explained, control: Explained | None, folder: Path
) -> tuple[list[dict[str, Any]], Sums, Failures]:
    """Each process writes its share of the scans. All get the index, the sums and the failures."""
    scans, device = explained.scans, device_of(explainer.network)
    examples = evenly([(model.network, scan) for scan, models in scans for model in models], EXAMPLES)
    explainer.calibrate((network, explained.subjects.image(scan).to(device)) for network, scan in examples)
    names = _group_names(explainer.run.target)
    middle = float(np.mean([model.run.target.mean for model in explained.models]))
    rows, failures, sums = [], [], Sums()
    controls = {id(scan): models for scan, models in control.scans} if control else {}
    mine = shard(list(enumerate(zip(scans, file_stems([scan for scan, _ in scans]), strict=True))))
    for index, ((scan, models), stem) in progress(mine, "Explaining", "scan", disable=not is_main()):
        group, row = _place(explainer.run.target, middle, scan, explained.predict(scan, models))
        try:
            mean, parts = _attribute(explainer, explained, scan, group, models, "true")
            files, parts["group", names[group]] = explainer.write(scan, mean, folder / stem)
            if control:
                parts |= _attribute(explainer, control, scan, group, controls[id(scan)], "shuffled")[1]
        except InputError as error:
            failures.append((scan.source, str(error)))
            continue
        tester = {"fold": models[0].fold if len(models) == 1 else None} if explained.has_folds else {}
        rows.append((index, row | {"group": names[group]} | files | tester))
        _add(sums, parts.items())
    return (
        [row for _, row in sorted(gather(rows))],
        _add({}, gather(list(sums.items()))),
        dict(gather(failures)),
    )


def _attribute(
    explainer: Explainer, explained: Explained, scan: Scan, group: int, models: list[Model], kind: str
) -> tuple[Arrays, Sums]:
    """The mean of these models' arrays for one scan, and the scan's part of the sums of this kind."""
    image = explained.subjects.image(scan).to(device_of(explainer.network))
    each = [
        explainer.attribute(model.run, model.network, image, group)
        | explained.pattern_sums(scan, image, model)
        for model in models
    ]
    mean = {key: np.mean([arrays[key] for arrays in each], axis=0) for key in each[0]}
    parts = {}
    for fold, arrays in [*zip((model.fold for model in models), each, strict=True), (EVERYONE, mean)]:
        maps = {name: arrays[name] for name in explainer.summed if name in arrays}
        moments = {name: values for name, values in arrays.items() if name.startswith(PREFIX)}
        parts[kind, fold or EVERYONE] = Group(1, maps | moments, highest=maps)
    return {name: values for name, values in mean.items() if not name.startswith(PREFIX)}, parts


def _add(sums: Sums, parts: Iterable[tuple[tuple[str, str], Group]]) -> Sums:
    for key, part in parts:
        sums[key] = sums[key] + part if key in sums else part
    return sums


def _group_names(target: Target) -> Sequence[str]:
    return target.classes or ("below_mean", "above_mean")


def _place(target: Target, middle: float, scan: Scan, scores: np.ndarray) -> tuple[int, dict[str, Any]]:
    """A scan's group, and its row in the index. Numbers are grouped about `middle`."""
    predicted = scores.argmax() if target.classes else scores[0]
    value = predicted if scan.label is None else target.values([scan.label])[0]
    return int(value if target.classes else np.greater(value, middle)), {
        "participant_id": scan.participant,
        "image": str(scan.source),
        "label": scan.label,
        "prediction": target.classes[predicted] if target.classes else f"{predicted:.8g}",
    }
