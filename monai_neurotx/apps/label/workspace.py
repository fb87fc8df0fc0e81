"""The app's `output_dir`: the scans' ids, their labels, and the runs trained from them."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_neurotx.bundle.cohorts import open_cohort
from monai_neurotx.bundle.features import check_features
from monai_neurotx.data.layouts.names import stem
from monai_neurotx.data.phenotypes.target import label_scans
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.modalities import modality_of
from monai_neurotx.runs.locating import is_borrowed, located
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import file_digest, read_versioned, safe_name, write_json, write_text
from monai_neurotx.utils.settings import Settings, convert

FORMAT_VERSION = 1
INDEX = "neurotx_label.json"
PLACEHOLDER = ".scan"
LABEL = ".label"


class Workspace:
    """Built from the command's settings, in the server and again in each process that it starts."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        given = located(texts)
        self.source = Run.open(given["bundle_root"].resolve())
        if self.source.record.inputs:
            raise InputError(
                f"MONAI Label shows one scan at a time, and {self.source.path} has several inputs. Serve the "
                "run of one input, which lies in its folder inputs."
            )
        if self.source.record.harmonised:
            raise InputError(
                f"{self.source.path} is harmonised, and MONAI Label does not know a scan's site."
            )
        self.settings = settings = Settings.read(self.source.bundle, "label", given)
        self.target = self.source.target
        check_features(self.source, settings.features, required=True)
        self.label_names = list(self.target.classes or [self.target.column])
        self.dataset_dir: Path = convert("dataset_dir", texts["dataset_dir"]).resolve()
        beside = self.source.path
        if is_borrowed(texts["bundle_root"], given["bundle_root"]):
            beside = Path("runs", safe_name(Path(texts["bundle_root"]).name.partition("@")[0]))
        self.folder: Path = (settings.output_dir or Path(f"{beside}_label")).resolve()
        # The processes that the server starts must find this very run and folder.
        self.texts = {**texts, "bundle_root": str(self.source.path), "output_dir": str(self.folder)}
        self.datastore = self.folder / "datastore"
        modality = modality_of(self.source)
        if settings.atlas and "atlas" not in modality.as_settings():
            raise InputError(f"{self.source.path} is a {self.source.bundle} run, which takes no atlas.")
        self.modality = modality.for_new_scans(settings)

    def index(self) -> dict[str, Any]:
        """`scans` gives each id's `file`, relative to `dataset_dir`, and its `participant_id`.

        `label` is the last that a `table` gave it.
        """
        return read_versioned(self.folder / INDEX, FORMAT_VERSION)

    def listed(self) -> dict[str, Scan]:
        """The scans of `dataset_dir`, by their ids."""
        entries = self.index()["scans"].items()
        return {name: Scan(each["participant_id"], self.dataset_dir / each["file"]) for name, each in entries}

    def take_stock(self) -> None:
        """Give each scan in `dataset_dir` an id that it keeps, and any label that the table has for it."""
        weights = file_digest(self.source.path / "models" / "model.pt")
        known = self._earlier_scans(weights)
        ids = {entry["file"]: image_id for image_id, entry in known.items()}
        uploads = [path.name.partition(".")[0] for path in self.datastore.glob("images/*")]
        taken = {image_id.casefold() for image_id in (*known, *uploads)}  # some file systems ignore case
        cohort = self._read_cohort()
        present = {}
        for scan in cohort.scans:
            file = self._relative(scan.source)
            name = safe_name(stem(scan.source).replace(".", "_"))
            names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
            image_id = ids.get(file) or next(free for free in names if free.casefold() not in taken)
            taken.add(image_id.casefold())
            known.setdefault(image_id, {}).update(file=file, participant_id=scan.participant)
            present[image_id] = scan
        index = {"format_version": FORMAT_VERSION, "weights": weights, "dataset_dir": str(self.dataset_dir)}
        write_json(self.folder / INDEX, index | {"scans": known})
        for image_id in known:
            placeholder = self.datastore / "images" / f"{image_id}{PLACEHOLDER}"
            if image_id not in present:
                placeholder.unlink(missing_ok=True)
            elif not placeholder.exists():
                write_text(placeholder, "")
        if cohort.table:
            table = self._relative(cohort.table.path)
            for image_id, scan in present.items():
                self._follow_table(image_id, known[image_id], table, scan.label)
            # Only now: a start that is killed must not count as having taken the labels.
            write_json(self.folder / INDEX, index | {"scans": known})

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.dataset_dir)).as_posix()

    def _follow_table(self, image_id: str, entry: dict[str, str], table: str, label: str | None) -> None:
        """Take over only what has changed in the table, so that a deleted label does not come back."""
        earlier = entry.get("label")
        path = self.datastore / "labels" / "final" / f"{image_id}{LABEL}"
        if label is None and entry.get("table") != table:  # only the table that gave a label withdraws it
            return
        if label != earlier and (not path.exists() or path.read_bytes() == (earlier or "").encode()):
            if label is None:
                path.unlink(missing_ok=True)
            else:
                write_text(path, label)
        if label is None:
            del entry["table"], entry["label"]
        else:
            entry.update(table=table, label=label)

    def _earlier_scans(self, weights: str) -> dict[str, dict[str, str]]:
        if not (self.folder / INDEX).is_file():
            if self.folder.is_dir() and any(self.folder.iterdir()):
                raise InputError(f"{self.folder} holds other files. Choose a new or empty output_dir.")
            return {}
        index = self.index()
        if index["weights"] != weights:
            raise InputError(f"{self.folder} belongs to another run. Choose another output_dir.")
        # A folder that is gone has been moved. One that is still there is another cohort.
        earlier = Path(index["dataset_dir"])
        if earlier != self.dataset_dir and earlier.exists():
            raise InputError(f"{self.folder} holds the labels of {earlier}. Choose another output_dir.")
        return index["scans"]

    def _read_cohort(self) -> Cohort:
        if self.dataset_dir.is_file():
            raise InputError(f"{self.dataset_dir} is a file. Set dataset_dir to the folder of scans.")
        table = self.settings.participants
        cohort = open_cohort(
            self.settings, self.modality, self.dataset_dir, table, unlisted=True, run=self.source
        )
        print("\n".join(cohort.describe()))
        self.modality.check_setup(cohort)
        cohort.stop_at_problems(f"Cannot use the cohort in {self.dataset_dir}")
        label_scans(cohort, self.target, required=False, used=True)
        for problem in cohort.problems:
            print(f"Some scans get no label from the table: {problem}")
        return cohort

    def _run_folders(self) -> dict[int, Path]:
        return {int(path.name[4:]): path for path in self.folder.glob("run_*") if path.name[4:].isdecimal()}

    def newest_run(self) -> Run:
        """The last run that was trained here to the end, or else the one that the app was given."""
        runs = (Run.find(path) for _, path in sorted(self._run_folders().items(), reverse=True))
        return next((run for run in runs if run and run.finished), self.source)

    def new_run_folder(self) -> Path:
        folder = self.folder / f"run_{max(self._run_folders(), default=0) + 1}"
        folder.mkdir()
        return folder
