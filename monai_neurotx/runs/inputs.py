"""A multimodal run: an ordinary run for each input that has scans, and the stack that joins them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.data.study.visits import having
from monai_neurotx.members.base import HeldOut
from monai_neurotx.members.inputs import input_key
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.views.subjects import Subjects

HELD_OUT = "held_out.npz"  # outside `models`, since it is about participants and must not be exported
FEATURES_INPUT = "features"  # the name of the input that the setting `features` makes


def input_folder(run: Path, name: str) -> Path:
    return run / "inputs" / name


def input_run(run: Run, name: str) -> Run:
    """The run of one input. Without a name, that is the run itself."""
    return Run.open(input_folder(run.path, name)) if name else run


def input_runs(run: Run) -> dict[str, Run]:
    """Those of the inputs that are no tables."""
    inputs = run.record.inputs or {}
    return {name: input_run(run, name) for name in inputs if "model" in inputs[name]}


def scanned_inputs(run: Run, subjects: Subjects) -> Iterator[tuple[str, Run, Subjects]]:
    """The name, run and subjects of each kind of scan that anyone has. An ordinary run has one, unnamed."""
    if not run.record.inputs:
        yield "", run, subjects
    for name, part in input_runs(run).items():
        if having(subjects.scans, name):
            yield name, part, subjects[input_key(name)]


def rows_with(name: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of the scores' rows that have this input."""
    return [row for row in rows if not name or name in row["inputs_used"]]


def held_out_arrays(held: HeldOut) -> Arrays:
    """So that a resumed job can fit the stack without training this input again."""
    return {
        "ids": np.array([scan.participant for scan in held.scans]),
        "labels": np.array([scan.label for scan in held.scans]),
        "outputs": held.outputs,
    }


def load_held_out(run: Run) -> HeldOut:
    saved = run.arrays(HELD_OUT)
    pairs = zip(saved["ids"].tolist(), saved["labels"].tolist(), strict=True)
    return HeldOut(
        [Scan(participant, run.path, label=label) for participant, label in pairs], saved["outputs"]
    )
