"""Reading and writing volumes: NIfTI, MGH, Analyze and MINC with nibabel, NRRD and DICOM with ITK."""

import math
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import convert_to_numpy
from nibabel.affines import from_matvec
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.minc1 import MincError
from nibabel.spatialimages import HeaderDataError

from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import atomic

__all__ = ["MAX_VOXELS", "SUFFIXES", "check_volume", "read_volume", "write_volume"]

SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh", ".nrrd", ".mnc", ".mnc.gz")
MAX_VOXELS = 512**3
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
DICOM_TAGS = {
    "type": "0008|0008",
    "modality": "0008|0060",
    "description": "0008|103e",
    "patient": "0010|0020",
    "protocol": "0018|1030",
    "study": "0020|000d",
    "series": "0020|000e",
}
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# What nibabel and gzip raise for a damaged file. ITK raises RuntimeError.
DAMAGE = (
    ImageFileError,
    HeaderDataError,
    MGHError,
    MincError,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    TypeError,
    KeyError,
    IndexError,
)


class _Opened(NamedTuple):
    """A volume whose header has been read and whose voxels have not."""

    shape: tuple[int, ...]
    affine: np.ndarray
    load: Callable[[], np.ndarray]


def check_volume(path: Path) -> None:
    """Raise the `InputError` that `read_volume` would, for every fault that shows without the voxels.

    A blank image, and damage inside the voxel data, show only on reading.
    """
    volume_grid(Path(path))


def volume_grid(path: Path) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape and the affine, from the header alone and with the checks of `check_volume`."""
    with _reading(path):
        return _open(path)[:2]


def read_volume(path: Path) -> MetaTensor:
    """Read a NIfTI, MGH, NRRD, MINC or Analyze file, or a folder of DICOM slices, in its stored axis order.

    Returns:
        (1, X, Y, Z) float32, with the affine to RAS mm. NaN and infinite voxels become background
        (0, or the lowest value if that is negative) and are counted in `meta["nan_voxels"]`.

    Raises:
        InputError: the file is damaged, blank, not one 3D volume, or larger than `MAX_VOXELS`.
    """
    path = Path(path)
    with _reading(path):
        _, affine, load = _open(path)
        volume = _c_ordered(load(), np.float32)
    finite = np.isfinite(volume)
    lowest, highest = volume.min(where=finite, initial=np.inf), volume.max(where=finite, initial=-np.inf)
    if lowest >= highest:
        value = f"{lowest:g}" if finite.any() else "NaN"
        raise InputError(f"{path} is blank: every voxel is {value}. Export the scan again.")
    volume[~finite] = min(lowest, 0)
    meta = {
        "nan_voxels": int(finite.size - np.count_nonzero(finite)),
        "filename_or_obj": str(path),
        "original_channel_dim": 0,
    }
    return MetaTensor(torch.from_numpy(volume)[None], affine=torch.from_numpy(affine), meta=meta)


def _c_ordered(volume: np.ndarray, dtype: type) -> np.ndarray:
    """A copy, made slab by slab: NumPy takes ten times as long to transpose a whole 1 mm head."""
    copied: np.ndarray = np.empty(volume.shape, dtype)
    for y in range(volume.shape[1]):
        copied[:, y] = volume[:, y].copy(order="K")
    return copied


def write_volume(volume: np.ndarray | torch.Tensor, affine: np.ndarray | torch.Tensor, path: Path) -> None:
    """Write (X, Y, Z) or (1, X, Y, Z) as NIfTI, atomically: bool and uint8 as uint8, others as float32."""
    array = convert_to_numpy(volume)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim != 3:
        raise ValueError(f"Expected a volume of shape (X, Y, Z) or (1, X, Y, Z), but got {array.shape}.")
    dtype = np.uint8 if array.dtype in (bool, np.uint8) else np.float32
    image = nib.Nifti1Image(_c_ordered(array.T, dtype).T, convert_to_numpy(affine, dtype=np.float64))
    image.header.set_xyzt_units("mm")
    with atomic(Path(path)) as partial:
        nib.save(image, partial)


def lacks_sides(path: Path) -> bool:
    """Whether it is an Analyze pair, whose header does not say which side is left."""
    if not path.name.lower().endswith(PAIR_SUFFIXES) or beside(path, ".mat").exists():
        return False
    with _reading(path):
        return not isinstance(nib.load(path), nib.Nifti1Pair)


def dicom_tags(file: Path) -> dict[str, str]:
    """A slice's text tags, by their names in `DICOM_TAGS`. A file that cannot be read has none."""
    import itk

    io = itk.GDCMImageIO.New()
    if not io.CanReadFile(str(file)):
        return {}
    try:
        _itk_shape(io, file)
    except RuntimeError:
        return {}
    tags = io.GetMetaDataDictionary()
    return {name: tags[key].strip("\0 ") for name, key in DICOM_TAGS.items() if tags.HasKey(key)}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check its permissions.") from error
    except (*DAMAGE, RuntimeError) as error:
        detail = str(error).strip().rpartition("\n")[2].strip(" -.") or type(error).__name__
        raise InputError(f"{path} is damaged or cut short ({detail}). Copy or export it again.") from error


def _open(path: Path) -> _Opened:
    name = path.name.lower()
    if path.is_dir():
        opened = _open_dicom(path)
    elif not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    elif not name.endswith(SUFFIXES + PAIR_SUFFIXES):
        raise InputError(
            f"{path} is not in a known format. Give a {', '.join(SUFFIXES)} file, an Analyze pair or a "
            "folder of DICOM slices."
        )
    elif gone := [part for part in (voxel_file(path), beside(path, ".hdr")) if not part.exists()]:
        raise InputError(f"{path} is half of a pair, and {gone[0].name} is missing. Copy it too.")
    elif path.stat().st_size == 0:
        raise InputError(f"{path} is an empty file. Copy or export it again.")
    else:
        opened = _open_nrrd(path) if name.endswith(".nrrd") else _open_with_nibabel(path)
    if not np.isfinite(opened.affine).all() or np.linalg.matrix_rank(opened.affine[:3, :3]) < 3:
        raise InputError(f"{path} has a header whose affine is singular or not finite. Export it again.")
    return opened


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise InputError(
            f"{path} is not a 3D volume: its shape is {shape}. Give the whole scan, not a slice."
        )
    if math.prod(shape[3:]) != 1:
        raise InputError(
            f"{path} is not one 3D volume: its shape is {shape}. Extract the T1w volume from it."
        )
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{path} claims the shape {shape}, over the limit of {MAX_VOXELS:,} voxels. "
            "Downsample it or, if that shape is wrong, export it again."
        )


def _open_with_nibabel(path: Path) -> _Opened:
    image: Any = nib.load(path, mmap=False)
    shape = tuple(int(n) for n in image.shape)
    _check_shape(path, shape)
    dtype = image.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"{path} holds colour or complex voxels. Give the magnitude image.")
    affine = np.array(image.affine, dtype=np.float64)
    if isinstance(image, nib.Nifti1Pair):
        _warn_of_doubtful_orientation(path, image.header)
        affine[:3] *= MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0)
    if isinstance(image, nib.AnalyzeImage):  # as NIfTI is too
        # A gzip file ends with its unpacked size. Only if that is off is the last voxel worth seeking.
        with voxel_file(path).open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            trailer = int.from_bytes(stream.read(), "little")
        if trailer != cast(ArrayProxy, image.dataobj).offset + math.prod(shape) * dtype.itemsize:
            image.dataobj[(-1,) * len(shape)]
    return _Opened(
        shape[:3], affine, lambda: image.get_fdata(dtype=np.float32, caching="unchanged").reshape(shape[:3])
    )


def _warn_of_doubtful_orientation(path: Path, header: Any) -> None:
    if not header["sform_code"] and not header["qform_code"]:
        warnings.warn(f"{path} has neither an sform nor a qform. Its axes are taken as LAS.", stacklevel=1)
    elif header["sform_code"] and header["qform_code"]:
        sform, qform = header.get_sform(), header.get_qform()
        # A qform cannot hold shear, so a slight difference is no disagreement.
        if not np.allclose(sform, qform, atol=0.02 * np.abs(sform[:3, :3]).max(), rtol=0):
            warnings.warn(f"The qform and sform of {path} disagree. The sform is used.", stacklevel=1)


def _open_nrrd(path: Path) -> _Opened:
    import itk

    io = itk.NrrdImageIO.New()
    _check_shape(path, _itk_shape(io, path))
    return _open_with_itk(itk.ImageFileReader[itk.Image[itk.F, 3]].New(FileName=str(path), ImageIO=io))


def _open_dicom(folder: Path) -> _Opened:
    import itk

    finder = itk.GDCMSeriesFileNames.New()
    finder.SetDirectory(str(folder))
    series = finder.GetSeriesUIDs()
    if len(series) != 1:
        names = [dicom_tags(finder.GetFileNames(uid)[0]).get("description") or uid for uid in series]
        listed = f" ({some(sorted(names), 20)})" if names else ""
        raise InputError(
            f"{folder} holds {len(series)} DICOM series{listed}. Give the T1w series a folder of its own."
        )
    files = finder.GetFileNames(series[0])
    io = itk.GDCMImageIO.New()
    columns, rows, frames, *channels = _itk_shape(io, files[0])
    shape = (columns, rows, frames * len(files)) if frames == 1 else (columns, rows, frames, len(files))
    _check_shape(folder, (*shape, *channels))
    reader = itk.ImageSeriesReader[itk.Image[itk.F, 3]].New(FileNames=files, ImageIO=io)
    reader.ForceOrthogonalDirectionOff()  # Keeps the shear of a tilted gantry.
    size, affine, load = _open_with_itk(reader)

    def load_evenly_spaced() -> np.ndarray:
        volume, notes = load(), reader.GetOutput().GetMetaDataDictionary()
        key = "ITK_non_uniform_sampling_deviation"
        if notes.HasKey(key) and notes[key] > 0.1 * np.linalg.norm(affine[:3, 2]):
            raise InputError(f"{folder} has missing or repeated DICOM slices. Copy the whole series again.")
        return volume

    return _Opened(size, affine, load_evenly_spaced)


def _itk_shape(io: Any, path: Path) -> tuple[int, ...]:
    io.SetFileName(str(path))
    io.ReadImageInformation()
    shape = tuple(io.GetDimensions(axis) for axis in range(io.GetNumberOfDimensions()))
    return shape if io.GetNumberOfComponents() == 1 else (*shape, io.GetNumberOfComponents())


def _open_with_itk(reader: Any) -> _Opened:
    import itk

    reader.UpdateOutputInformation()
    image = reader.GetOutput()
    axes = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())

    def load() -> np.ndarray:
        reader.Update()
        return itk.array_from_image(image).T

    shape = tuple(int(size) for size in image.GetLargestPossibleRegion().GetSize())
    return _Opened(shape, LPS_TO_RAS @ from_matvec(axes, np.array(image.GetOrigin())), load)


PAIR_SUFFIXES = (".img", ".img.gz", ".hdr", ".hdr.gz")


def beside(path: Path, suffix: str) -> Path:
    """The other file of an Analyze or NIfTI pair, in the same letter case. Any other file is itself."""

    def swap(found: re.Match[str]) -> str:
        return suffix.upper() if found.group().isupper() else suffix

    return path.with_name(re.sub(r"(?i)\.(hdr|img)(?=(\.gz)?$)", swap, path.name)) if path.name else path


def voxel_file(path: Path) -> Path:
    """The file that stands for a pair: its `.img`, since different scans can have the same `.hdr`."""
    return beside(path, ".img")


def volume_files(path: Path) -> list[Path]:
    """The files whose content decides a volume. SPM keeps an Analyze pair's position in a `.mat`."""
    parts = dict.fromkeys(beside(path, suffix) for suffix in (".img", ".hdr", ".mat"))
    return [part for part in parts if part == path or part.exists()]
