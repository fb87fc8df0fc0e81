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
        self.workspace = workspace
        self.served = served

    def is_valid(self) -> bool:
        return self.workspace.newest_run().finished

    def get_path(self, validate: bool = True) -> str:
        return str(self.workspace.newest_run().path / "models" / "model.pt")

    def __call__(self, request: Request) -> Answer:
        return None, self.served().answer(prepare_scan(self.workspace, Path(request["image"])))


class Explain(Classify):
    kind = InferType.OTHERS
    purpose = "Saliency from 0 to 1 on the scan's own grid, for the prediction or for `class`."

    def config(self) -> dict[str, Any]:
        classes = self.workspace.target.classes
        return {"method": list(METHODS)} | ({"class": ["", *classes]} if classes else {})

    def __call__(self, request: Request) -> Answer:
        return self.explain(request, request.get("class"))

    def explain(self, request: Request, asked: object = None) -> tuple[str, dict[str, Any]]:
        model = self.served()
        target = self.workspace.target
        method = convert("method", request.get("method") or METHODS[0])
        if asked not in (None, "") and not target.classes:
            raise InputError(f"{target.column} is a number, so there is no class to explain. Leave it out.")
        scan = prepare_scan(self.workspace, Path(request["image"]))
        result = model.answer(scan)
        index = None  # as the saliency job explains a number
        if target.classes:
            result["class"] = result["prediction"] if asked in (None, "") else as_label(target, asked)
            index = target.classes.index(result["class"])
        path = answer_file("saliency", ".nii.gz")
        write = self.workspace.modality.write_overlay
        assert write is not None
        write(model.run, model.network, scan, model.load(scan), index, method, path)
        return str(path), result | {"method": method}
