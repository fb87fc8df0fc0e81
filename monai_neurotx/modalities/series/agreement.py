"""Whether two headers, or two atlases, stand for the same regions."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from nibabel import as_closest_canonical

from monai_neurotx.io.bold import is_native
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.utils.errors import some

# What AFNI, R, MATLAB and spreadsheets put before a label or a column's number
_DECORATION = re.compile(r"^((NZ)?(Mean|Med)_|(X|x|V|Var|Column ?)(?=\d+$)|[Xx](?=\d))")
LEAST_AGREEMENT = 0.5


def numbered(count: int) -> list[str]:
    """The header of a prepared series whose regions have no names."""
    return [f"region_{number}" for number in range(1, count + 1)]


def _plain(name: str) -> str:
    """Without what changes when a file is saved again: letter case, punctuation and a number's spelling."""
    name = _DECORATION.sub("", name)
    try:
        return f"{float(name):.12g}"
    except ValueError:
        return re.sub(r"[\W_]", "", name.casefold())


def _only_counts(names: list[str]) -> bool:
    return any(names == [str(start + index) for index in range(len(names))] for start in (0, 1))


@lru_cache(64)
def has_names(header: str) -> bool:
    """Whether a tab-joined header says which regions these are, and does not just count them."""
    names = header.split("\t")
    return bool(header) and not _only_counts(list(map(_plain, names))) and names != numbered(len(names))


@lru_cache(64)
def difference(header: str, wanted_header: str, whose: str) -> str | None:
    """How the regions of a tab-joined header differ from those wanted, with the remedy. `whose` has those."""
    names = header.split("\t")
    wanted_names = wanted_header.split("\t")
    found = list(map(_plain, names))
    wanted = list(map(_plain, wanted_names))
    if found == wanted or len(found) != len(wanted):
        return None
    if sorted(found) == sorted(wanted):
        return (
            f"names its regions in another order than {whose}. "
            f"Put its columns in this order: {some(wanted_names)}."
        )
    if not has_names(header) or _only_counts(wanted):
        return None
    index = next(index for index, name in enumerate(found) if name != wanted[index])
    return (
        f"has other regions than {whose}: region {index + 1} is {names[index]!r}, "
        f"not {wanted_names[index]!r}. Use one atlas or, if it is the same, give the regions the same names."
    )


def same_atlas(first: Path, second: Path) -> bool:
    """Whether both give the same regions in the same order, however each is saved."""
    images = [as_closest_canonical(load_atlas(path)[0]) for path in (first, second)]
    ranks = [np.unique(image.dataobj, return_inverse=True)[1] for image in images]
    return np.array_equal(ranks[0], ranks[1]) and np.allclose(images[0].affine, images[1].affine, atol=1e-3)


def other_regions(given: Path, trained: Path) -> bool:
    """Whether `given` has as many regions as `trained`, but other ones, and is not just on another grid."""
    from nilearn.image import resample_to_img

    image, labels = load_atlas(given)
    run_image, run_labels = load_atlas(trained)
    if len(labels) != len(run_labels) or is_native(image) or is_native(run_image):
        return False
    found = np.asarray(resample_to_img(image, run_image, interpolation="nearest").dataobj)
    wanted = np.asarray(run_image.dataobj)
    both = (found > 0) & (wanted > 0)
    agree = np.searchsorted(labels, found[both]) == np.searchsorted(run_labels, wanted[both])
    return not both.any() or agree.mean() < LEAST_AGREEMENT
