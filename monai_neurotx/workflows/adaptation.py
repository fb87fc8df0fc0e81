"""The job behind `adapt.json`: a new run, corrected for the site that some scans come from."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_neurotx.bundle.applied_cohort import AppliedCohort
from monai_neurotx.bundle.config import Config
from monai_neurotx.data.checks.relatives import misfiled_copies
from monai_neurotx.data.items import KEPT_BYTES, Load, loader_of
from monai_neurotx.engines.distributed import join, on_main, say
from monai_neurotx.evaluation.scores import Scores, describe
from monai_neurotx.io.tables import write_table
from monai_neurotx.members.baselines import correct_baselines, with_new_sites
from monai_neurotx.members.combinations import SiteCorrected, join_folds
from monai_neurotx.members.prediction_intervals import errors_of
from monai_neurotx.members.site import Site
from monai_neurotx.members.site_effects import states_with_new_sites
from monai_neurotx.networks.adapted import uncorrected
from monai_neurotx.reporting.harmonisation import harmonisation_lines
from monai_neurotx.reporting.headline import adaptation_lines
from monai_neurotx.reporting.model_card import write_adapted_card
from monai_neurotx.runs import adapted
from monai_neurotx.runs.model import fold_states, restore_model
from monai_neurotx.runs.output import OutputFolder
from monai_neurotx.runs.results import harmonisation
from monai_neurotx.runs.run import BASELINES, ERRORS, FEATURES, PROFILE, Run
from monai_neurotx.runs.seen_participants import seen_as
from monai_neurotx.utils.arrays import Arrays, load_arrays
from monai_neurotx.utils.errors import InputError, refuse, some
from monai_neurotx.views.subjects import Subjects
from monai_neurotx.workflows.steps.harmonising import new_site_subjects
from monai_neurotx.workflows.steps.shift_detection import fingerprints, notice, profile_of


def run_adaptation(config: Config, cohort: AppliedCohort, output: OutputFolder) -> Path:
    """Correct `network`. Adapting an adapted run replaces its correction.

    Args:
        config: the job's `Config`.
        cohort: the run, and the scans that it is applied to.
        output: the folder to write, which is returned.
    """
    join(config.settings.device)
    with output.claim(adapted.check_adaptable) as folder:
        run, site = cohort.run, open_site(cohort)
        load = loader_of(config.component("preprocessing"), KEPT_BYTES)
        network, subjects = (
            uncorrected(config.component("network")),
            cohort.subjects(load, config.settings.cache),
        )
        restore_model(run, network).cache_views(subjects)
        on_main(lambda: _adapt(cohort, site, network, subjects, load, folder))
    return folder


def open_site(cohort: AppliedCohort) -> Site:
    """That of the cohort, unless its scans cannot correct the run."""
    run, (opened, failures, _) = cohort.run, cohort.opened
    refuse(list(failures.values()), "Cannot use these scans")
    known = zip(cohort.scans, run.splits_of(cohort.scans, opened.root), strict=True)
    if seen := seen_as(run.rows, [scan for scan, own in known if own in ("train", "val", "pretraining")]):
        raise InputError(
            f"The run was trained on {len(seen)} of these participants: {some(seen)}. "
            "Give only the new site's scans, or a participants table of them."
        )
    site = Site(cohort.scans, run.target, run.labels, cohort.settings.prevalence)
    refuse(misfiled_copies(opened) if site.labelled else [], "Cannot use these labels")
    cohort.announce()
    return site


def site_errors(site: Site, scores: Scores) -> Arrays:
    """The source's do not hold at this site. Only labels can show the new ones."""
    if site.target.classes or not site.labelled:
        return {}
    truth = site.target.values(scan.label for scan in site.labelled)
    errors = errors_of(truth, scores.model[[scan.label is not None for scan in site.scans], 0])
    people = len({scan.key for scan in site.labelled})
    # The correction's two numbers were fitted on these very scans, which narrows their errors.
    return errors | {"half_width": errors["half_width"] * np.sqrt((people + 2) / (people - 2))}


def _adapt(
    cohort: AppliedCohort, site: Site, network: nn.Module, subjects: Subjects, load: Load, folder: Path
) -> None:
    source, modality, scans, target = cohort.run, cohort.modality, cohort.scans, cohort.run.target
    trained = adapted.training_profile(source)
    states, baselines, alignment = fold_states(source), load_arrays(source.path / BASELINES), None
    if new := new_site_subjects(source, subjects):
        states = states_with_new_sites(restore_model(source, network), states, new)
        baselines = with_new_sites(modality.baselines, baselines, new)
    if trained and not source.record.harmonised:  # which would correct the same difference twice
        alignment = modality.alignment(trained["mean"], fingerprints(modality, scans, load))
    mixing = None if alignment is None else torch.from_numpy(alignment).float()
    model = SiteCorrected(restore_model(source, network, states), site, mixing).fit(subjects, target)
    scores = Scores(
        target, [describe(scan) for scan in scans], target.decode(model.held_out(subjects, target).outputs)
    )
    arrays = {
        BASELINES: correct_baselines(modality.baselines, baselines, model, subjects, site),
        **({FEATURES: join_folds(states)} if new else {}),
        PROFILE: profile_of(modality, scans, load),
        adapted.TRAINING_PROFILE: trained,
        ERRORS: site_errors(site, scores),
    }
    run = adapted.write_adapted(source, folder, network, model, site, cohort.opened.cohort.root, arrays)
    shift = notice(scores, modality, trained, scans, load)
    notice(scores, modality, arrays[PROFILE], scans, load)  # the rows are marked as the new run marks them
    finish_adapted(run, source, scores, shift)


def finish_adapted(run: Run, source: Run, scores: Scores, shift: dict[str, Any] | None) -> None:
    write_table(run.path / "predictions.tsv", scores.predictions())
    write_adapted_card(run, summary := adapted.summarise(run, source, shift))
    run.finish(summary)
    say("\n".join(adaptation_lines(run.record.adaptation)))
    for line in harmonisation_lines(harmonisation(run, scores)):
        say(line)
    say(f"The adapted run{source.caveat} is in {run.path}")
