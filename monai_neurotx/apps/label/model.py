"""The run that is being served, applied with the parts that `inference.json` uses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_neurotx.apps.label.workspace import Workspace
from monai_neurotx.bundle.features import read_run_features, table_readers
from monai_neurotx.data.layouts.discovery import guess_participant
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.engines.distributed import join
from monai_neurotx.modalities import Failures
from monai_neurotx.runs.model import restore_model
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import InputError
from monai_neurotx.views.subjects import Subjects


def prepare_scans(workspace: Workspace, scans: Sequence[Scan]) -> Failures:
    """Preprocess through the cache as the run's own scans were, and say why any cannot be used."""
    settings = workspace.settings
    cohort = Cohort(workspace.dataset_dir, scans=list(scans), allow=settings.allow)
    return workspace.modality.prepare_alike(cohort, settings.cache, settings.workers, workspace.source)


def prepare_scan(workspace: Workspace, path: Path, uploaded: bool = False) -> Scan:
    """One scan, ready for the network. The path of an upload is temporary, and would tell nobody anything."""
    listed = (
        {
            (workspace.dataset_dir / entry["file"]).resolve(): entry["participant_id"]
            for entry in workspace.index()["scans"].values()
        }
        if workspace.settings.features
        else {}
    )
    scan = Scan(listed.get(path.resolve()) or guess_participant(path), path)
    if problem := prepare_scans(workspace, [scan]).get(path):
        raise InputError(problem.replace(str(path), "the upload") if uploaded else problem)
    return scan


def _version(path: Path) -> tuple[Path, int | None]:
    return path, path.stat().st_mtime_ns if path.exists() else None


class Model:
    def __init__(self, workspace: Workspace, run: Run) -> None:
        self.workspace, self.run = workspace, run
        self.device = join(workspace.settings.device)
        self.network = run.network().to(self.device)
        self.member, self.load = restore_model(run, self.network), run.loader()
        self._outcomes: dict[tuple[Path, int | None], np.ndarray | str] = {}

    def predict(self, scans: Sequence[Scan]) -> np.ndarray:
        """For each prepared scan: the classes' probabilities, or the one predicted number."""
        tables = None
        workspace = self.workspace
        if workspace.settings.features:  # read anew, so that a row can be added for an upload
            listed = [Scan(entry["participant_id"], Path()) for entry in workspace.index()["scans"].values()]
            cohort = Cohort(workspace.dataset_dir, scans=[*listed, *scans], allow=workspace.settings.allow)
            tables = read_run_features(self.run, workspace.settings.features, cohort)
        return self.run.target.decode(
            self.member.decision_function(Subjects.of(scans, self.load, None, **table_readers(None, tables)))
        )

    def survey(self, scans: Sequence[Scan]) -> list[np.ndarray | str]:
        """Each scan's `predict`, or the reason why it has none. Unchanged scans are scored once."""
        keys = [_version(scan.source) for scan in scans]
        new = {key: scan for key, scan in zip(keys, scans, strict=True) if key not in self._outcomes}
        failures = prepare_scans(self.workspace, list(new.values()))
        self._outcomes |= {key: failures[scan.source] for key, scan in new.items() if scan.source in failures}
        if usable := {key: scan for key, scan in new.items() if scan.source not in failures}:
            self._outcomes |= zip(usable, self.predict(list(usable.values())), strict=True)
        return [self._outcomes[key] for key in keys]
