"""The run that is being served, applied with the parts that `inference.json` uses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.apps.label.workspace import Workspace
from monai_neurotx.bundle.features import read_run_features, table_readers
from monai_neurotx.data.checks.withholding import withhold_broken
from monai_neurotx.data.layouts.participants import guess_participant
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.engines.distributed import join
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.modalities import Failures
from monai_neurotx.runs.model import restore_model
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import InputError
from monai_neurotx.views.subjects import Subjects
from monai_neurotx.workflows.steps.scoring import scores_of
from monai_neurotx.workflows.steps.shift_detection import notice


def prepare_scans(workspace: Workspace, scans: Sequence[Scan]) -> Failures:
    """Preprocess through the cache as the run's own scans were, and say why any cannot be used."""
    settings = workspace.settings
    cohort = Cohort(workspace.dataset_dir, scans=list(scans), allow=settings.allow)
    failures = workspace.modality.prepare_alike(cohort, settings.cache, settings.workers, workspace.source)
    withhold_broken(cohort)
    return failures | {s.source: f"{s.source} is withheld: {s.withheld}." for s in scans if s.withheld}


def prepare_scan(workspace: Workspace, path: Path, uploaded: bool = False) -> Scan:
    """One scan, ready for the network. The path of an upload is temporary, and would tell nobody anything."""
    listed = (scan for scan in workspace.listed().values() if scan.source == path)
    scan = next(listed, Scan(guess_participant(path), path))
    problem = prepare_scans(workspace, [scan]).get(path)
    if problem:
        raise InputError(problem.replace(str(path), "the upload") if uploaded else problem)
    return scan


class Model:
    def __init__(self, workspace: Workspace, run: Run) -> None:
        self.workspace = workspace
        self.run = run
        self.network = run.network().to(join(workspace.settings.device))
        self.member = restore_model(run, self.network)
        self.load = run.loader()
        self._outcomes: dict[tuple[Path, int | bool], np.ndarray | str] = {}

    def _score(self, scans: Sequence[Scan]) -> tuple[Scores, Subjects]:
        tables = None
        settings = self.workspace.settings
        if settings.features:  # read anew, so that a row can be added for an upload
            everyone = [*self.workspace.listed().values(), *scans]
            tables = read_run_features(
                self.run, settings.features, Cohort(Path(), scans=everyone, allow=settings.allow)
            )
        subjects = Subjects.of(scans, self.load, None, **table_readers(None, tables))
        return scores_of(self.run, self.member, subjects, self.member.decision_function(subjects)), subjects

    def answer(self, scan: Scan) -> dict[str, Any]:
        """What `classify` says of a prepared scan."""
        scores, subjects = self._score([scan])
        notice(self.run, scores, subjects)
        values = scores.model[0]
        row = scores.rows[0]
        classes = self.run.target.classes
        if classes:
            probabilities = dict(zip(classes, values.tolist(), strict=True))
            found = {"prediction": classes[values.argmax()], "probabilities": probabilities}
        else:
            found = {"prediction": values.item()} | {
                name: row[name] for name in ("low", "high") if name in row
            }
        return found | {
            "unusual": row.get("unusual"),
            "qc_flags": scan.qc.get("flags", []),
            "run": str(self.run.path),
            "synthetic": self.run.record.synthetic,
        }

    def survey(self, scans: Sequence[Scan]) -> list[np.ndarray | str]:
        """Each scan's probabilities or number, or why it has none. Unchanged scans are scored once."""
        keys = [(scan.source, scan.source.exists() and scan.source.stat().st_mtime_ns) for scan in scans]
        new = {key: scan for key, scan in zip(keys, scans, strict=True) if key not in self._outcomes}
        failures = prepare_scans(self.workspace, list(new.values()))
        self._outcomes |= {key: failures[scan.source] for key, scan in new.items() if scan.source in failures}
        usable = {key: scan for key, scan in new.items() if scan.source not in failures}
        if usable:
            self._outcomes |= zip(usable, self._score(list(usable.values()))[0].model, strict=True)
        return [self._outcomes[key] for key in keys]
