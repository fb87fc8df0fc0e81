"""Predicting for a scan, and explaining the prediction."""

import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from monai_neurotx.apps.label.datastore import as_label
from monai_neurotx.apps.label.model import Model, prepare_scan
from monai_neurotx.apps.label.workspace import Workspace
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.members.prediction_intervals import bounds_and_gap
from monai_neurotx.runs.run import ERRORS
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.settings import convert

Request = dict[str, Any]
Answer = tuple[str | None, dict[str, Any]]
METHODS = ("gradients", "rollout")


def answer_file(name: str, suffix: str) -> Path:
    """MONAI Label deletes the file once it is sent."""
    return Path(tempfile.gettempdir(), f"{name}_{uuid.uuid4().hex}{suffix}")


class Classify(InferTask):
    """`served` gives the newest model, so that a training takes effect with the next request."""

    kind = InferType.CLASSIFICATION
    purpose = "The probability of each class, or the predicted number."

    def __init__(self, workspace: Workspace, served: Callable[[], Model]) -> None:
        super().__init__(self.kind, workspace.label_names, 3, self.purpose)
        self.workspace, self.served = workspace, served

    def is_valid(self) -> bool:
        return self.workspace.newest_run().finished

    def get_path(self, validate: bool = True) -> str:
        return str(self.workspace.newest_run().path / "models" / "model.pt")

    def classify(self, model: Model, path: Path) -> tuple[Scan, dict[str, Any]]:
        scan, classes = prepare_scan(self.workspace, path), self.workspace.target.classes
        (values,) = model.predict([scan])
        found: dict[str, Any]
        if classes:
            probabilities = dict(zip(classes, values.tolist(), strict=True))
            found = {"prediction": classes[values.argmax()], "probabilities": probabilities}
        else:
            errors = model.run.arrays(ERRORS)  # which a run of version 0.1 lacks
            found = {"prediction": values.item()}
            found |= bounds_and_gap(errors, values.item(), None, model.run.target.least) if errors else {}
        return scan, found | {
            "qc_flags": scan.qc.get("flags", []),
            "run": str(model.run.path),
            "synthetic": model.run.record.synthetic,
        }

    def __call__(self, request: Request) -> Answer:
        return None, self.classify(self.served(), Path(request["image"]))[1]


class Explain(Classify):
    kind = InferType.OTHERS
    purpose = "Saliency from 0 to 1 on the scan's own grid, for the prediction or for `class`."

    def config(self) -> dict[str, Any]:
        classes = self.workspace.target.classes
        return {"method": list(METHODS)} | ({"class": ["", *classes]} if classes else {})

    def __call__(self, request: Request) -> Answer:
        path, result = self.explain(request, request.get("class"))
        return str(path), result

    def explain(self, request: Request, asked: object = None) -> tuple[Path, dict[str, Any]]:
        model, target = self.served(), self.workspace.target
        method = convert("method", request.get("method") or METHODS[0])
        if asked not in (None, "") and not target.classes:
            raise InputError(f"{target.column} is a number, so there is no class to explain. Leave it out.")
        name = None if asked in (None, "") else as_label(target, asked)
        scan, result = self.classify(model, Path(request["image"]))
        index = None  # as the saliency job explains a number
        if target.classes:
            result["class"] = name or result["prediction"]
            index = target.classes.index(result["class"])
        path, write = answer_file("saliency", ".nii.gz"), self.workspace.modality.write_overlay
        assert write is not None
        write(model.run, model.network, scan, model.load(scan), index, method, path)
        return path, result | {"method": method}
