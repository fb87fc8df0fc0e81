"""From `inputs` and `features` to one cohort of visits."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from monai_neurotx.data.layouts.participants import participant_key
from monai_neurotx.data.layouts.sessions import session_key
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.study.cohort import Cohort, Scan, find_table
from monai_neurotx.data.study.visits import Visit, having, pair, stated_session
from monai_neurotx.io.tables import read_table
from monai_neurotx.modalities.multimodal.finding import TABLE, Folder, kind_of_files
from monai_neurotx.modalities.multimodal.inputs import Input, give_modalities
from monai_neurotx.runs.inputs import FEATURES_INPUT, input_run
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.assignments import assignments
from monai_neurotx.utils.errors import InputError, refuse, some, unknown_name
from monai_neurotx.utils.settings import Settings

MOST_INPUTS = 10  # each combination of them gets weights of its own


def _sources(settings: Settings, run: Run | None) -> dict[str, str]:
    """A run's own globs and columns stand, unless `inputs` gives others."""
    given, known = assignments("inputs", settings.inputs), run.record.inputs if run else None
    if settings.features and FEATURES_INPUT in given:
        raise InputError(
            f"The setting features makes an input named {FEATURES_INPUT}. Rename that of inputs."
        )
    if known is None:
        if not 0 < len(given) + bool(settings.features) <= MOST_INPUTS:
            raise InputError(
                f"Set inputs, features or both, for at most {MOST_INPUTS} inputs. For example: "
                "--inputs 't1=*_T1w.nii.gz; rest=*_timeseries.tsv'"
            )
        return given
    asked = [*given, *([FEATURES_INPUT] if settings.features else [])]
    refuse(
        [unknown_name("input of the run", name, known) for name in asked if name not in known],
        "Unknown inputs",
    )
    return {name: entry["source"] for name, entry in known.items() if entry["source"]} | given


def gather(
    settings: Settings, root: Path, table: Path | None, unlisted: bool, run: Run | None
) -> tuple[Cohort, dict[str, Input]]:
    """The cohort, and those of the inputs that are there."""
    known, given = (run and run.record.inputs) or {}, assignments("inputs", settings.inputs)
    sources, features = _sources(settings, run), settings.features
    if run and not settings.dataset_dir and not features:  # its own cohort
        features = tuple(map(Path, run.record.settings.get("features") or ()))
    folder, inputs = Folder(root, table, unlisted), {}
    cohorts: dict[str, Cohort] = {}
    paths: dict[str, list[Path]] = {}
    for name, source in sources.items():
        column = folder.column(source)
        if not (column or (files := folder.files(source))):
            if name in given:
                raise InputError(
                    f"The input {name} is {source!r}, which matches no file in {root} and is no column of "
                    "the table. Put * before and after a part of a name, and the whole setting in quotes."
                )
        elif not column and (known[name]["kind"] == TABLE if known else folder.are_tables(files)):
            inputs[name], paths[name] = Input(TABLE, source), files
        else:
            each = cohorts[name] = folder.scans_in(column) if column else folder.scans_among(files, source)
            if not each.scans:
                refuse(each.problems if name in given else [], f"Cannot use the input {name}")
                del cohorts[name]
                continue
            kind = known[name]["kind"] if known else kind_of_files(name, source, each.scans)
            inputs[name] = Input(
                kind, source, each.scans, each.found, run=input_run(run, name) if run else None
            )
    if features:
        inputs[FEATURES_INPUT], paths[FEATURES_INPUT] = Input(TABLE, ""), list(features)
    if not inputs:
        wanted = "; ".join(
            f"{name}={each['source'] or 'the setting features'}" for name, each in known.items()
        )
        raise InputError(
            f"{root} holds none of the run's inputs ({wanted}). Set inputs or features to say where they are."
        )
    give_modalities(inputs, settings)
    visits, problems = pair(cohorts, root)
    visits += _rows_without_scans(folder, visits, paths, has_table=bool(table or find_table(root)))
    for name, files in paths.items():
        target, columns = (
            (run.target.column, known[name]["columns"]) if run else (settings.target or "", None)
        )
        inputs[name].tables = FeatureTables.read(files, visits, target, columns)
    for visit in visits:
        has = (
            name
            for name, each in inputs.items()
            if name in visit.inputs or (each.tables and each.tables.of(visit))
        )
        visit.inputs_used = tuple(has)
    cohort = _joined(folder, [visit for visit in visits if visit.inputs_used], cohorts)
    cohort.problems += [*problems, *_shared_files(inputs)]
    cohort.allow = settings.allow
    absent = [name for name in known or inputs if not having(cohort.scans, name)]
    if absent and cohort.scans:
        cohort.refuse(
            "missing_input",
            f"No participant had the input {some(absent)}, so all were scored from the others.",
            "Set inputs or features to say where it is, and check that its ids are spelt as in the table.",
        )
    elif len(inputs) > 1 and all(len(visit.inputs_used) == 1 for visit in cohort.scans):
        cohort.refuse(
            "missing_input",
            "No participant had more than one input.",
            "Check that their ids and sessions are spelt alike.",
        )
    return cohort, inputs


def _rows_without_scans(
    folder: Folder, visits: list[Visit], tables: Mapping[str, list[Path]], has_table: bool
) -> list[Visit]:
    """Whoever has no scan. With no scans and no participants table at all, the first table lists them."""
    if not tables:
        return []
    rows, source = folder.rows.scans, next(iter(tables.values()))[0]
    if not (has_table or rows or visits):
        table = read_table(source, first_is_id=True)
        rows = [Scan(row[table.header[0]], folder.root, row) for row in table.rows]
    met = {
        (visit.key, key) for visit in visits for key in (None, visit.session and session_key(visit.session))
    }
    return [
        Visit(row.participant, source, row.row, named_session=session)
        for row in rows
        if (row.key, (session := stated_session(row)) and session_key(session)) not in met
    ]


def _joined(folder: Folder, visits: list[Visit], cohorts: Mapping[str, Cohort]) -> Cohort:
    rows, present = folder.rows, {visit.key for visit in visits}
    order = {scan.key: index for index, scan in reversed(list(enumerate(rows.scans)))}
    tables = [part.table for part in (rows, *cohorts.values()) if part.table]
    cohort = Cohort(folder.root, max(tables, key=lambda table: len(table.rows), default=None))
    cohort.scans = sorted(visits, key=lambda visit: order.get(visit.key, len(order)))
    left_out = [entry for part in (rows, *cohorts.values()) for entry in part.excluded]
    left_out += [(scan.participant, "no input found") for scan in rows.scans]
    reasons = {name: reason for name, reason in reversed(left_out) if participant_key(name) not in present}
    cohort.excluded = list(reversed(reasons.items()))
    cohort.notes = list(dict.fromkeys(note for part in (rows, *cohorts.values()) for note in part.notes))
    cohort.problems = list(
        dict.fromkeys(line for part in (rows, *cohorts.values()) for line in part.problems)
    )
    if not visits and not cohort.problems:
        cohort.problems.append("None of the participants has any input. Check that the ids are spelt alike.")
    return cohort


def _shared_files(inputs: Mapping[str, Input]) -> list[str]:
    """The same BOLD images may serve several atlases."""
    atlases = {name: named.atlas or (named.run and named.run.atlas) for name, named in inputs.items()}
    files = {name: {scan.source for scan in named.scans} for name, named in inputs.items()}
    return [
        f"The inputs {first} and {second} both take {min(both)}. Narrow their globs."
        for first, second in combinations(inputs, 2)
        if atlases[first] == atlases[second] and (both := files[first] & files[second])
    ]
