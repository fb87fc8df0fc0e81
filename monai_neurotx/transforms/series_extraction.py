"""From a 4D BOLD image and an atlas to region time series."""

import warnings
import zlib
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from nibabel.filebasedimages import ImageFileError

from monai_neurotx.transforms.series_io import clean_series
from monai_neurotx.utils.errors import InputError

MAX_BOLD_VALUES = 2**31


def _open(path: Path, dimensions: int, what: str) -> Any:
    try:
        image: Any = nib.squeeze_image(nib.load(path))  # type: ignore[no-untyped-call]
    except (OSError, ImageFileError, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"Cannot read the {what} {path}: {error}. Copy or export it again.") from error
    if image.ndim != dimensions:
        raise InputError(f"The {what} {path} has shape {image.shape}, but must have {dimensions} dimensions.")
    if np.prod(image.shape, dtype=float) > MAX_BOLD_VALUES:
        raise InputError(
            f"{path} claims the shape {image.shape}, over the limit of {MAX_BOLD_VALUES:,} values."
        )
    return image


def load_atlas(path: PathLike) -> tuple[Any, np.ndarray]:
    """A label image, and its labels in the order of a series' regions."""
    image = _open(Path(path), 3, "atlas")
    labels = np.nan_to_num(image.get_fdata())
    if np.abs(labels - labels.round()).max() > 1e-3 or labels.max() < 1:
        raise InputError(
            f"The atlas {path} must hold whole numbers: 0 outside, and one label for each region."
        )
    whole = labels.round().clip(min=0).astype(np.int32)
    return nib.Nifti1Image(whole, image.affine), np.unique(whole[whole > 0])


def confounds_beside(bold: Path) -> list[Path]:
    """The confounds tables that fMRIPrep wrote for this image."""
    entities = set(bold.name.split("_"))
    tables = sorted(bold.parent.glob("*_desc-confounds_*.tsv"))
    return [table for table in tables if set(table.name.split("_")[:-2]) <= entities]


class ExtractTimeSeries(Transform):
    """Average a 4D image over each region of an atlas, giving `(regions, time)` in label order.

    The input is a file name, or a `MetaTensor` of shape `(time, X, Y, Z)`, in the atlas's space. The
    atlas is resampled to the image's grid, and a region that vanishes keeps its place as zeros.

    Args:
        atlas: a label image.
        confounds: what to regress out when fMRIPrep's confounds table lies beside the image file, as
            strategies of nilearn's `load_confounds`. Empty for none.
    """

    def __init__(
        self, atlas: PathLike, *, confounds: Sequence[str] = ("motion", "high_pass", "wm_csf")
    ) -> None:
        self.atlas, self.labels = load_atlas(atlas)
        self.confounds = tuple(confounds)

    def __call__(self, data: PathLike | MetaTensor) -> MetaTensor:
        from nilearn.image import resample_to_img
        from nilearn.maskers import NiftiLabelsMasker

        if isinstance(data, MetaTensor):
            path = Path(data.meta.get("filename_or_obj", "the image"))
            bold = nib.Nifti1Image(np.moveaxis(data.numpy(), 0, -1), data.affine.numpy())
        else:
            path = Path(data)
            bold = _open(path, 4, "BOLD image")
        try:
            voxels = np.nan_to_num(bold.get_fdata(dtype=np.float32), copy=False, posinf=0, neginf=0)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
        bold = nib.Nifti1Image(voxels, bold.affine)
        atlas = resample_to_img(self.atlas, bold, interpolation="nearest")
        present = np.isin(self.labels, atlas.get_fdata())
        if not present.any():
            raise InputError(f"{path} does not overlap the atlas. Give an image in the atlas's space.")
        confounds, keep = self._confounds(path, bold.shape[3])
        masker = NiftiLabelsMasker(atlas, resampling_target=None, standardize=None, reports=False)
        values = np.zeros((len(self.labels), bold.shape[3] if keep is None else len(keep)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "When confounds are provided")  # they are centred already
            values[present] = masker.fit_transform(bold, confounds=confounds, sample_mask=keep).T
        series = clean_series(values)
        if series.meta["empty_regions"] == len(series):
            raise InputError(f"{path} has no signal in any region. Check that it is in the atlas's space.")
        series.meta.update(
            filename_or_obj=str(path), confounds=0 if confounds is None else confounds.shape[1]
        )
        return series

    def _confounds(self, path: Path, length: int) -> tuple[Any, np.ndarray | None]:
        from nilearn.interfaces.fmriprep import load_confounds

        tables = confounds_beside(path)
        if not self.confounds or not tables:
            return None, None
        try:
            confounds, keep = load_confounds(str(path), strategy=self.confounds)  # type: ignore[arg-type]
        except (ValueError, OSError, KeyError) as error:
            raise InputError(f"Cannot use {tables[0]}: {error}. Choose other confounds, or none.") from error
        if confounds is not None and len(confounds) != length:
            raise InputError(f"{tables[0]} has {len(confounds)} rows, but {path} has {length} volumes.")
        return confounds, keep


class ExtractTimeSeriesd(MapTransform):
    """Dictionary version of `ExtractTimeSeries`, with the same options."""

    def __init__(
        self, keys: KeysCollection, atlas: PathLike, allow_missing_keys: bool = False, **options: Any
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = ExtractTimeSeries(atlas, **options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}
