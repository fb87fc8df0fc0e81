"""Which files in a folder are T1w scans."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np

from monai_neurotx.data.layouts.discovery import BY_RESOLUTION, Found, Rule
from monai_neurotx.data.layouts.names import entity, format_of, read_name, stem, without_entities
from monai_neurotx.io.volumes import DAMAGE, MAX_VOXELS, PAIR_SUFFIXES, SUFFIXES, voxel_file
from monai_neurotx.modalities.volumes import contrasts, dicom
from monai_neurotx.modalities.volumes.contrasts import CONTRASTS, MASKS, PARTS, T1_WORD, T1W

UNIT1, HEADS, DICOM = "UNIT1 images", "FreeSurfer heads", "DICOM series"
FREESURFER = "other FreeSurfer volumes"
MOST_LABELS = 8  # values in an image that is taken for a mask
_HEADS = ("orig", "rawavg", "T1", "nu", "orig_nu", "norm", "brain", "brainmask")
_DATATYPES = ("anat", "func", "pet", "perf", "mrs")
_CIFTI = re.compile(r"\.[dp](tseries|scalar|label|conn)\.nii$", re.I)
_FREESURFER_FOLDERS = ("mri", "surf", "label", "stats", "tmp", "touch", "trash", "scripts")
DERIVED = "images derived from a scan"
# SPM and CAT12 put a letter before a file's name for each step, such as smoothed, modulated or warped.
_SPM_TISSUE = re.compile(r"(s\d*)?m?0?w?r?[cp][0-7]|i?y_|wj|jac_(rc1)?|u_rc1")
_SPM_STEPS = re.compile(rf"({_SPM_TISSUE.pattern})?(s\d*|[mwrnc]){{0,4}}")
LONGEST_PREFIX = 10


def find_volumes(folder: Path) -> Found:
    """T1w files and DICOM folders, by their BIDS suffix, their place, their header or their name."""
    found = Found(folder, own=T1_WORD, look=_look)
    subjects: set[Path] = set()
    series: dict[Path, dict[str, str]] = {}
    for parent, names in found.walk():
        slices = [parent / name for name in names if dicom.may_be_slice(name, names)]
        files = [parent / name for name in names if name.lower().endswith(SUFFIXES + PAIR_SUFFIXES)]
        if parent.name == "mri" and any(f"{name}.mgz" in names for name in _HEADS):
            subjects.add(parent.parent)
        if samples := dicom.sample(slices):
            files = sorted(set(files) - set(slices))
        found.scans |= dict.fromkeys(map(voxel_file, files), "volumes")
        if samples:
            found.scans[parent], series[parent] = DICOM, dicom.shared_tags(samples)
    _sort_freesurfer(found, subjects)
    _sort_spm(found)
    _sort_bids(found)
    _sort_by_words(found, series)
    dicom.sort_series(found, series)
    found.rules = _rules(found, series)
    return found


def _rules(found: Found, series: dict[Path, dict[str, str]]) -> list[Rule]:
    kinds = dict(found.scans)

    def last(kind: str) -> Callable[[Path], int | None]:
        """Only a file that is surely a scan takes the place of one of this kind."""

        def rank(path: Path) -> int | None:
            is_scan = path in found.named or not read_name(found.relative(path)).words
            return 1 if kinds.get(path) == kind else 0 if is_scan else None

        return rank

    def is_derived(path: Path) -> int | None:
        return "DERIVED" in series[path].get("type", "") if path in series else None

    return [
        Rule("participant", FREESURFER, last(HEADS)),
        Rule("participant", "DICOM series beside a converted scan", last(DICOM)),
        Rule("participant", "UNIT1 images beside a T1w", last(UNIT1)),
        Rule("participant", FREESURFER, lambda path: ".long." in str(found.relative(path))),
        Rule("scan", "derived DICOM series", is_derived),
        Rule("scan", "later echoes", lambda p: (len(echo), echo) if (echo := entity(p, "echo")) else None),
        Rule("scan", "copies in another space", _space_rank),
        BY_RESOLUTION,
    ]


def _space_rank(path: Path) -> tuple[int, str]:
    return bool(space := entity(path, "space")), f"{space}{entity(path, 'cohort')}"


def _sort_freesurfer(found: Found, subjects: set[Path]) -> None:
    own = defaultdict(list)
    for path in found.scans:
        if subject := next((folder for folder in path.parents[1:] if folder in subjects), None):
            parts = path.relative_to(subject).parts
            if parts[0] in _FREESURFER_FOLDERS or (format_of(path) in (".mgz", ".mgh") and len(parts) <= 3):
                own[subject].append(path)
    for subject, paths in own.items():
        found.owners |= dict.fromkeys(paths, subject)
        head = next(path for name in _HEADS if (path := subject / "mri" / f"{name}.mgz") in paths)
        if not (subject / "base-tps").exists():  # which marks the average of several visits
            paths.remove(head)
            found.scans[head] = HEADS
            found.named.add(head)
        found.pass_over(paths, FREESURFER, spare=True)


def _sort_spm(found: Found) -> None:
    """A file that is named as another with SPM's prefixes was made from it, wherever each lies."""
    names = {path: re.sub(r"_(affine|rigid|Template)$", "", stem(path)) for path in found.scans}
    stems = set(map(stem, found.scans))
    made = {path: prefix for path, name in names.items() if (prefix := _spm_prefix(name, stems))}
    # The maps of a head that is missing lie among those of the others.
    tissues = {(path.parent, prefix) for path, prefix in made.items() if _SPM_TISSUE.match(prefix)}
    for path, name in names.items():
        sizes = range(2, LONGEST_PREFIX)
        prefix = made.get(path) or next((name[:n] for n in sizes if (path.parent, name[:n]) in tissues), None)
        if prefix:
            found.pass_over([path], MASKS if _SPM_TISSUE.match(prefix) else DERIVED, spare=True)
            found.by_word.add(path)


def _spm_prefix(name: str, stems: set[str]) -> str | None:
    for prefix, rest in ((name[:size], name[size:]) for size in range(1, LONGEST_PREFIX)):
        # `c11` and `s101` may be ids beside `1` and `101`.
        is_clear = not rest[:1].isdigit() or (len(rest) > 2 and _SPM_TISSUE.match(prefix))
        if rest in stems and is_clear and _SPM_STEPS.fullmatch(prefix):
            return prefix
    return None


def _sort_bids(found: Found) -> None:
    """In BIDS, the suffix alone says what a file is."""
    for path in [path for path, kind in found.scans.items() if kind == "volumes"]:
        suffix = without_entities(stem(path)).rpartition("_")[2]
        is_bids = entity(path, "sub") is not None
        if _CIFTI.search(path.name):
            found.pass_over([path], "CIFTI files")
        elif not is_bids and path.name.startswith(("group-", "tpl-")) and "template" in path.name.lower():
            found.pass_over([path], "templates", spare=True)
        elif is_bids and suffix != "T1w" and re.search(r"_T1w_[a-z]+-", path.name):
            # Clinica goes on after the name of the source, as in `_T1w_segm-csf_probability`.
            found.pass_over([path], MASKS if entity(path, "segm") else DERIVED, spare=True)
        elif suffix in ("T1w", "UNIT1") and entity(path, "part") not in (None, "mag"):
            found.pass_over([path], PARTS, spare=True)
        elif suffix in ("T1w", "UNIT1") and contrasts.kind_of_word(entity(path, "desc") or "") == MASKS:
            found.pass_over([path], MASKS, spare=True)
        elif suffix == "UNIT1" or (suffix == "T1w" and is_bids):
            found.scans[path] = T1W if suffix == "T1w" else UNIT1
            found.named.add(path)
        elif is_bids and (entity(path, "inv", "flip", "label", "trc") or _in_datatype(path, suffix)):
            kind = MASKS if entity(path, "label") else contrasts.kind_of_word(suffix)
            kind = (
                kind or contrasts.kind_of_word(path.parent.name) or (PARTS if entity(path, "inv") else None)
            )
            found.pass_over([path], kind or CONTRASTS, spare=True)


def _in_datatype(path: Path, suffix: str) -> bool:
    return path.parent.name in _DATATYPES and not (path.parent.name == "anat" and T1_WORD.fullmatch(suffix))


def _sort_by_words(found: Found, series: dict[Path, dict[str, str]]) -> None:
    """Files without BIDS names, and DICOM series whose header does not describe them."""
    paths = {found.relative(path): path for path in found.scans}
    kinds = contrasts.other_kinds(paths)
    for relative, path in paths.items():
        if path in found.named or dicom.kind_of_series(series.get(path, {})):
            continue
        if kind := kinds.get(relative):
            found.pass_over([path], kind, spare=True)
            found.by_word.update([path] if contrasts.other_kind(stem(path)) else [])
        elif T1_WORD.search(contrasts.own_part(path)) or any(map(T1_WORD.fullmatch, relative.parts)):
            found.named.add(path)
            found.scans[path] = DICOM if path in series else T1W


def _look(path: Path) -> str | None:
    if path.is_dir() or format_of(path) == ".nrrd":
        return None
    try:
        image = nib.load(path)
        assert isinstance(image, nib.spatialimages.SpatialImage)
        if np.prod(image.shape[3:]) > 1:
            return "4D images"
        fits = np.prod(image.shape, dtype=float) <= MAX_VOXELS
        return MASKS if fits and 1 < len(np.unique(np.asarray(image.dataobj))) <= MOST_LABELS else None
    except DAMAGE:
        return None
