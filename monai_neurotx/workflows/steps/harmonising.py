"""What a job does about `harmonise`, beyond fitting."""

from typing import Any

from monai_neurotx.data.study.batches import at_other_sites, check_sizes, sites_of
from monai_neurotx.members.base import Member
from monai_neurotx.members.inputs import InputStack
from monai_neurotx.members.site_effects import guess_sites, learn_sites
from monai_neurotx.runs.inputs import rows_with
from monai_neurotx.runs.run import Run
from monai_neurotx.views.subjects import Subjects


def held_out_sites(learnt: Subjects, tested: Subjects) -> Subjects | None:
    """The test subjects whose sites ComBat must estimate from their own scans."""
    scans = at_other_sites(tested.scans, sites_of(learnt.scans))
    return tested.subset(scans) if scans else None


def learn_held_out_sites(model: Member, learnt: Subjects, tested: Subjects) -> None:
    """Of several inputs, those with scans have done so in their own training."""
    if isinstance(model, InputStack):
        for table in (each for each in model.inputs if not each.reads_images):
            learn_held_out_sites(table.member, table.having(learnt), table.having(tested))
        return
    new = held_out_sites(learnt, tested)
    if new:
        learn_sites(model, new)


def new_site_subjects(run: Run, subjects: Subjects) -> Subjects | None:
    """For `adapt`: those of sites that a harmonised run was not trained on."""
    scans = at_other_sites(subjects.scans, run.record.harmonised["sites"]) if run.record.harmonised else []
    check_sizes(scans, "here")
    return subjects.subset(scans) if scans else None


def note_sites(
    rows: list[dict[str, Any]], model: Member, learnt: Subjects, tested: Subjects, name: str = ""
) -> None:
    """Give the tested scans' rows their guessed sites. One that training lacked cannot be guessed."""
    if isinstance(model, InputStack):
        for each in model.inputs:
            note_sites(
                rows_with(each.name, rows), each.member, each.having(learnt), each.having(tested), each.name
            )
        return
    sites = sites_of(learnt.scans)
    for row in rows if sites else ():
        row["new_site"] = row.get("new_site") or row["batch"] not in sites
    known = [index for index, row in enumerate(rows) if row.get("batch") in sites]
    if known and len(sites) > 1:
        # The first ridge model on the scans stands for any others.
        ridges = {"scans" if r.reads_images else "features": r for r in reversed([*model.harmonisable()])}
        chosen = tested.subset([tested.scans[index] for index in known])
        for kind, ridge in ridges.items():
            for index, guesses in zip(known, guess_sites(ridge, learnt, chosen), strict=True):
                rows[index].setdefault("site_guesses", {})[f"input {name}" if name else kind] = guesses
                rows[index]["training_sites"] = len(sites)
