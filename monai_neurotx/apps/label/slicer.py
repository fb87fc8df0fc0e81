"""The prediction and the saliency in the two forms that the stock 3D Slicer plug-in shows.

It lists only segmentation and detection models. A mask fills the segments that it made from the app's
`labels`, in their order, and Slicer adds no other. So the prediction's text goes into a markups file.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferType
from nibabel.affines import apply_affine

from monai_neurotx.apps.label.tasks import METHODS, Answer, Explain, Request, answer_file
from monai_neurotx.io.volumes import write_volume
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import write_json

SHARE = 0.25
_NOTES = {"synthetic": "model of synthetic data", "unusual": "unlike the training scans"}
# Slicer knows a markups file by this text. Nothing is fetched.
SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)


def strongest(saliency: np.ndarray, share: float) -> np.ndarray:
    """The fewest voxels that hold this share of the map's sum, and any that are as salient as they."""
    ranked = np.sort(saliency, axis=None)[::-1]
    sums = ranked.cumsum(dtype=float)
    return (saliency >= ranked[np.searchsorted(sums, share * sums[-1])]) & (saliency > 0)


class _ForSlicer(Explain):
    def config(self) -> dict[str, Any]:
        return {"method": list(METHODS)}

    def saliency(self, request: Request) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """The prediction's map, its affine, and the answer of `saliency`."""
        path, result = self.explain(request)
        image = nib.Nifti1Image.from_filename(path)
        values = image.get_fdata(dtype=np.float32)
        Path(path).unlink()
        return values, image.affine, result


class SalientRegion(_ForSlicer):
    kind = InferType.SEGMENTATION
    purpose = "Fills the predicted class's segment with the voxels that hold `share` of the saliency."

    def config(self) -> dict[str, Any]:
        return super().config() | {"share": SHARE}

    def __call__(self, request: Request) -> Answer:
        share = math.nan
        with suppress(TypeError, ValueError):
            share = float(request.get("share", SHARE))
        if not 0 < share <= 1:
            raise InputError(f"share must be a number above 0 and at most 1, not {request['share']!r}.")
        saliency, affine, result = self.saliency(request)
        segments = [name for name in self.labels if name != "background"]  # the plug-in passes over this one
        name = result.get("class", self.workspace.target.column)
        mask = strongest(saliency, share) * np.uint8(segments.index(name) + 1 if name in segments else 0)
        path = answer_file("salient_region", ".nii.gz")
        write_volume(mask, affine, path)
        return str(path), result | {"share": share}


class PredictionPoint(_ForSlicer):
    kind = InferType.DETECTION
    purpose = "A point at the most salient voxel, whose name is the prediction."

    def __call__(self, request: Request) -> Answer:
        saliency, affine, result = self.saliency(request)
        position = apply_affine(affine, np.unravel_index(saliency.argmax(), saliency.shape))
        point = {"label": self._caption(result), "position": position.tolist(), "locked": True}
        markup = {"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": [point]}
        display = {"pointLabelsVisibility": True, "sliceProjection": True}
        path = answer_file("prediction", ".mrk.json")
        write_json(path, {"@schema": SCHEMA, "markups": [markup | {"display": display}]})
        return str(path), result

    def _caption(self, result: dict[str, Any]) -> str:
        value = result["prediction"]
        shown = f"{value} (p = {result['probabilities'][value]:.2f})" if "class" in result else f"{value:.4g}"
        if "low" in result:
            shown += f" (90%: {result['low']:.4g} to {result['high']:.4g})"
        notes = [note for key, note in _NOTES.items() if result[key]]
        flags = [f"QC: {flag}" for flag in result["qc_flags"]]
        return "; ".join([f"Predicted {self.workspace.target.column}: {shown}", *notes, *flags])
