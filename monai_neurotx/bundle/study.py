"""A labelled cohort, checked, split and prepared."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from monai_neurotx.bundle.cohorts import open_cohort, recall
from monai_neurotx.bundle.input_checks import check_inputs
from monai_neurotx.data.cache import check_writable
from monai_neurotx.data.checks.relatives import assign_groups, check_groups_whole, misfiled_copies, twins
from monai_neurotx.data.checks.withholding import leave_out_unusable, withhold_gaps
from monai_neurotx.data.items import Load, SharedLoader
from monai_neurotx.data.phenotypes.codebook import look_up
from monai_neurotx.data.phenotypes.columns import column_of
from monai_neurotx.data.phenotypes.covariates import Covariates, own_regressors
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.phenotypes.target import Target, check_codes, choose_target
from monai_neurotx.data.study.batches import assign_batches, check_fold
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.fitted_group import (
    check_fitted,
    check_scored,
    learnable,
    mark_fitted,
    with_others,
)
from monai_neurotx.data.study.shuffling import shuffle_labels, strata_of
from monai_neurotx.data.study.splits import (
    hold_out_folds,
    make_folds,
    read_splits,
    split_participants,
    units_of,
)
from monai_neurotx.evaluation.scores import describe
from monai_neurotx.members.linear.balancing import balancing_weights
from monai_neurotx.modalities import Failures, Modality, kind_of
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.settings import Settings
from monai_neurotx.views.memory import ViewMemory

FEW_CHANGES = 0.01  # of the participants


@dataclass
class Study:
    """`plans` gives every participant's split in each fold; without folds, under the name ""."""

    cohort: Cohort
    modality: Modality
    target: Target
    plans: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    covariates: Covariates = field(default_factory=Covariates)
    features: FeatureTables | None = None
    deconfound: bool = False
    as_released: bool = False  # it goes on with a run from before checks acted, whose splits must stay
    loader: SharedLoader = field(default_factory=SharedLoader, compare=False)
    memories: dict[Load, ViewMemory] = field(default_factory=dict, compare=False)
    of_inputs: dict[str, "Study"] = field(default_factory=dict, compare=False)  # each with its own loader

    def memory(self, load: Load) -> ViewMemory:
        """Of the views of what `load` reads. Only the latest loader has one."""
        if load not in self.memories:
            self.memories.clear()
        return self.memories.setdefault(load, ViewMemory())

    @cached_property
    def usual_covariates(self) -> Covariates:
        return self.covariates.with_usual(self.cohort, self.target.column)

    @property
    def synthetic(self) -> bool:
        return any(scan.qc.get("synthetic") for scan in self.cohort.scans)

    def scans(self, fold: str, *splits: str) -> list[Scan]:
        return [scan for scan in self.cohort.scans if self.plans[fold][scan.key] in splits]

    def weighed(self, fold: str, *splits: str) -> list[Scan]:
        """All scans. With `deconfound`, those of these splits have the weights that balance them."""
        if not self.deconfound:
            return self.cohort.scans
        learnt = self.scans(fold, *splits)
        regressors = own_regressors([self.covariates.of(scan) for scan in learnt])
        weights = balancing_weights(regressors, self.target.values(s.label for s in learnt), self.target)
        own = dict(zip(map(id, learnt), weights.tolist(), strict=True))
        return [replace(scan, weight=own.get(id(scan), 1.0)) for scan in self.cohort.scans]

    def strata(self, settings: Settings) -> list[str]:
        """Each scan's site, scanner, categories of the covariates and value of `hold_out`, as one text."""
        held = [column_of(self.cohort, settings.hold_out, "hold_out")] if settings.hold_out else []
        rows = [
            describe(scan, {**self.covariates.of(scan), **{n: (scan.cell(n) or "").casefold() for n in held}})
            for scan in self.cohort.scans
        ]
        return strata_of(rows, self.target.column)[1]

    def permuted(
        self, settings: Settings, permutation: int, strata: list[str] | None = None, *, validated: bool = True
    ) -> "Study":
        """With the labels of this shuffle, and split anew by them.

        `strata` need be found only once. Unless `validated`, the folds get no validation split.
        """
        cohort = replace(self.cohort, scans=[*map(copy, self.cohort.scans)])
        shuffle_labels(cohort.scans, split_seed(settings), permutation, strata or self.strata(settings))
        return replace(self, cohort=cohort).split_anew(settings, validated=validated)

    def split_anew(self, settings: Settings, *, validated: bool = True) -> "Study":
        study = replace(self, plans=_plan(settings, self.cohort, self.target, validated), notes=[])
        if self.as_released:
            _keep_together(study.plans, twins(self.cohort.scans))
        return study

    def digest(self) -> str | None:
        """Of all that the tables give beside the labels, so that a resumed job notices a change."""
        scans = sorted(self.cohort.scans, key=lambda scan: scan.key)
        if not (self.covariates.columns or self.features):
            return None
        values = [[self.covariates.of(s), self.features and (self.features.of(s) or None)] for s in scans]
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def describe(self) -> list[str]:
        scans, target = self.cohort.scans, self.target
        labels, entry = [scan.label for scan in scans], look_up(self.cohort, target.column)
        shown = entry.names_of(target.classes)
        counts = [
            f"{shown[name]} {labels.count(name)}{' (positive)' if name == target.positive else ''}"
            for name in target.classes
        ]
        first = (
            f"{'Synthetic cohort' if self.synthetic else 'Cohort'}: {len(scans)} scans of "
            f"{len({scan.key for scan in scans})} participants. {target.column}: "
            f"{some(counts) or 'a number'}."
        )
        return [
            first,
            *self.modality.overview(self.cohort),
            *self.cohort.describe(),
            *self.notes,
            *map(str, self.cohort.findings),
        ]


def split_seed(settings: Settings) -> int:
    return settings.seed if settings.split_seed is None else settings.split_seed


def _plan(
    settings: Settings, cohort: Cohort, target: Target, validated: bool = True
) -> dict[str, dict[str, str]]:
    plans = _plan_learnable(settings, cohort, target, validated)
    return with_others(plans, cohort.scans, target, split_seed(settings))


def _plan_learnable(
    settings: Settings, cohort: Cohort, target: Target, validated: bool
) -> dict[str, dict[str, str]]:
    seed, scans = split_seed(settings), learnable(cohort.scans)
    if settings.splits and (settings.hold_out or settings.folds):
        raise InputError("splits cannot be used with folds or hold_out. Leave one of them unset.")
    if settings.hold_out and cohort.table:
        folds = hold_out_folds(cohort.scans, column_of(cohort, settings.hold_out, "hold_out"))
        if settings.fit_on and any(all(scan.key in test for scan in scans) for test in folds.values()):
            raise InputError(
                f"All who meet fit_on have the same {settings.hold_out}, so nobody is left to learn from "
                "when that is held out. Set folds in the place of hold_out, which scores the others too."
            )
        check_groups_whole(cohort, {key: name for name in folds for key in folds[name]}, "hold_out")
    elif settings.folds:
        folds = make_folds(scans, target, seed, settings.folds)
    elif settings.splits:
        plan = read_splits(settings.splits, scans)
        check_groups_whole(cohort, plan, "splits")
        return {"": plan}
    else:
        return {"": split_participants(scans, target, seed, None if settings.tested else set())}
    if not validated:
        everyone = {scan.key: "train" for scan in scans}
        return {name: everyone | dict.fromkeys(test, "test") for name, test in folds.items()}
    return {name: split_participants(scans, target, seed, test) for name, test in folds.items()}


def _design(settings: Settings, study: Study) -> None:
    """Give the study its groups, covariates, features and splits."""
    cohort, target = study.cohort, study.target
    if study.as_released:
        for scan in cohort.scans:
            scan.site = None if scan.site_is_target else scan.cell("site", "site_id")
        cohort.note(
            "earlier_release",
            "An earlier release began this run, so it keeps its scans and splits, even if they part "
            "relatives. In a new output_dir, every check acts.",
        )
    assign_groups(cohort, settings.group_by, target.column, likely=not study.as_released)
    study.covariates = Covariates.read(cohort, settings.covariates, target.column)
    for column in study.covariates.columns:
        check_codes(cohort, column)
    if settings.harmonise:
        assign_batches(cohort, settings.harmonise, study.covariates, target.column)
    if settings.features and not study.modality.wiring.has_inputs:  # to which they are one more input
        study.features = FeatureTables.read(settings.features, cohort.scans, target.column)
        study.features.check(cohort, cohort.scans, target)
    if settings.shuffle_labels:
        shuffle_labels(cohort.scans, split_seed(settings))
    if settings.fit_on:
        mark_fitted(cohort, settings.fit_on)
        study.notes += check_fitted(cohort, settings.fit_on, target)
        if not target.classes:
            learnt = target.values(scan.label for scan in learnable(cohort.scans))
            withhold_gaps(cohort, cohort.scans, (learnt.min(), learnt.max()))
    study.plans, study.deconfound = _plan(settings, cohort, target), settings.deconfound
    check_scored(cohort, study.plans)
    _check_folds(settings, study)


def _check_folds(settings: Settings, study: Study) -> None:
    for fold in study.plans:
        study.weighed(fold, "train")  # which may refuse
        check_fold(
            study.scans(fold, "train", "val"), study.scans(fold, "test"), fold, bool(settings.hold_out)
        )
    if study.modality.wiring.has_inputs:
        check_inputs(settings, study.cohort, study.modality, study.target, study.plans)


def _begun_by_earlier_release(folder: Path | None) -> bool:
    places = [folder, *folder.glob("folds/*")] if folder else []
    return any(not run.record.found.get("checked") for run in map(Run.find, places) if run)


def check_study(settings: Settings, *, read_scans: bool = False) -> Study:
    """Read the table, find the scans, look at their headers and plan the splits. This is quick."""
    kind, column = kind_of(settings.bundle), settings.target
    if settings.deconfound and not settings.covariates:
        raise InputError("deconfound needs covariates, the columns to balance, such as age,sex,site.")
    if settings.permutation is not None and settings.permutation >= settings.permutations:
        raise InputError(f"permutation counts from 0, so permutations must be above {settings.permutation}.")
    root: Path | None = settings.dataset_dir
    if root is None:
        if settings.participants:
            raise InputError("participants is set, but dataset_dir is not. Set it to the folder of scans.")
        root = kind.demo(settings.cache)
        column = column or ("group" if settings.task == "classification" else "severity")
    modality = kind.for_folder(settings, root)
    if any(member.slow for member in modality.baselines()):  # they are cached after the training
        check_writable(settings.cache / "baselines")
    cohort = open_cohort(settings, modality, root, settings.participants)
    study = None
    try:
        study = Study(
            cohort,
            modality,
            choose_target(cohort, column, settings.task, settings.positive_class, settings.classes),
        )
        study.as_released = settings.resume and _begun_by_earlier_release(settings.output_dir)
        cohort.found["checked"] = not study.as_released
        if cohort.scans and len(study.target.classes) != 1:
            _design(settings, study)
    except InputError as error:
        cohort.problems.append(str(error))
    modality.check(cohort)
    if read_scans:
        failures = modality.read_through(cohort, settings.cache)
        for part in (part for scan in cohort.scans for part in scan.parts() if not part.qc):
            part.digests = part.digests[:2]  # The sketches of raw heads show mostly where they lie.
        if study and study.plans:
            _check_scans(settings, study, failures)
        else:
            cohort.problems += failures.values()
    cohort.stop_at_problems(f"Cannot use the cohort in {root}")
    assert study is not None
    return study


def _keep_together(plans: dict[str, dict[str, str]], groups: Iterable[Sequence[Scan]]) -> None:
    for first, *others in groups:
        for plan in plans.values():
            plan.update((other.key, plan[first.key]) for other in others)


def _check_scans(settings: Settings, study: Study, failures: Failures) -> None:
    """Act on what only the scans themselves show: which are broken, and which are copies."""
    cohort = study.cohort
    if study.as_released:
        cohort.problems += failures.values()
        _keep_together(study.plans, twins(cohort.scans))
        return
    before = {scan.key: scan.group for scan in cohort.scans}
    known = len(cohort.findings)
    leave_out_unusable(cohort, failures, study.target)
    cohort.problems += [] if settings.shuffle_labels else misfiled_copies(cohort)
    if cohort.problems:
        return
    assign_groups(cohort, settings.group_by, study.target.column)
    if len(cohort.findings) == known:
        return
    after = {scan.key: scan.group for scan in cohort.scans}
    changed = len(before.items() - after.items())
    if changed > FEW_CHANGES * len(before) or settings.hold_out or settings.splits or settings.fit_on:
        study.plans = _plan(settings, cohort, study.target)
    else:  # Everyone else keeps their split, so that one bad scan does not redraw the folds.
        study.plans = {
            fold: {key: plan[key] for key in plan if key in after} for fold, plan in study.plans.items()
        }
        _keep_together(study.plans, units_of(cohort.scans).values())
    _check_folds(settings, study)


def prepare_study(settings: Settings) -> Study:
    """Check, then preprocess. A scan that fails stops the job, so that nobody is dropped unseen."""
    study = check_study(settings)
    cohort = study.cohort
    _check_scans(settings, study, study.modality.prepare_alike(cohort, settings.cache, settings.workers))
    cohort.stop_at_problems(
        "Mend these scans or take them out of the table; the others are prepared and kept"
    )
    source = settings.pretrained and Run.find(settings.pretrained)
    if source:
        recall(source, cohort, study.modality, settings)
    doubtful = [scan.participant for scan in cohort.scans if scan.qc.get("flags")]
    if doubtful:
        study.notes.append(
            f"QC doubts {len(doubtful)} scans, which are kept: {some(doubtful)}. To see why, run "
            f"neurotx preprocess {settings.bundle} --dataset_dir {cohort.root} --output_dir FOLDER"
        )
    return study
