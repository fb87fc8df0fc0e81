"""Which files in a folder are T1w scans."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np
from scipy.ndimage import center_of_mass

from monai_neurotx.data.layouts.discovery import BY_ECHO, BY_RESOLUTION, Found, Rule
from monai_neurotx.data.layouts.names import VISIT, entity, format_of, read_name, stem, without_entities
from monai_neurotx.data.study.cohort import Cohort
from monai_neurotx.io.series import is_cifti
from monai_neurotx.io.volumes import PAIR_SUFFIXES, SUFFIXES, read_volume, volume_grid, voxel_file
from monai_neurotx.modalities.volumes import contrasts, dicom
from monai_neurotx.modalities.volumes.contrasts import CONTRASTS, MASKS, PARTS, T1_WORD, T1W
from monai_neurotx.utils.errors import InputError

UNIT1 = "UNIT1 images"
HEADS = "FreeSurfer heads"
DICOM = "DICOM series"
FREESURFER = "other FreeSurfer volumes"
DERIVED = "images derived from a scan"
ENHANCED = "images after contrast agent"
MOST_LABELS = 32  # values in an image that is taken for a segmentation, however they lie
CORE_MM = 45  # around a head's centre there is little but brain and ventricles
LONGEST_PREFIX = 20
_SERIES_NAME = re.compile(rf"(\d\d?[_ -])?\D*(?:{T1_WORD.pattern})(?!.*\d\d[02-9]).*", re.I)
_ID = re.compile(
    rf"(?!site|cent|batch|group|cohort|\d{{4}}-|.*(?:{VISIT.pattern}|{T1_WORD.pattern}))\D*\d\d.*", re.I
)
_HEADS = ("orig", "rawavg", "T1", "nu", "orig_nu", "norm", "brain", "brainmask")
_DATATYPES = ("anat", "func", "pet", "perf", "mrs")
_FREESURFER_FOLDERS = ("mri", "surf", "label", "stats", "tmp", "touch", "trash", "scripts")


def find_volumes(folder: Path) -> Found:
    """T1w files and DICOM series, by their BIDS suffix, their place, their header or their name."""
    found = Found(folder, scan_word=T1_WORD, look=_look, grid=_grid)
    subjects = set()
    series: dicom.Series = {}
    for parent, names in found.walk():
        slices = [parent / name for name in names if dicom.may_be_slice(name, names)]
        files = {parent / name for name in names if name.lower().endswith(SUFFIXES + PAIR_SUFFIXES)}
        if parent.name == "mri" and any(f"{name}.mgz" in names for name in _HEADS):
            subjects.add(parent.parent)
        here = dicom.series_among(slices)
        found.scans |= dict.fromkeys(
            map(voxel_file, sorted(files.difference(slices if here else ()))), "volumes"
        )
        found.scans |= dict.fromkeys(here, DICOM)
        series |= here
    _sort_freesurfer(found, subjects)
    _sort_bids(found)
    _sort_by_words(found, series)
    _sort_prefixed(found)
    dicom.sort_series(found, series)
    found.rules = _rules(found, series)
    return found


def _is_enhanced(path: Path, tags: dict[str, str]) -> bool:
    names = [re.sub("sub-[^_]+", "", stem(path)), tags.get("description", "")]
    return any(map(contrasts.names_agent, [*names, f"ce-{tags.get('agent') or 'none'}"]))


def check_contrast_agent(cohort: Cohort) -> None:
    """A model would learn who was given it."""
    enhanced = []
    for scan in cohort.scans:
        path = scan.source
        files = sorted(path.iterdir()) if path.is_dir() else [] if format_of(path) else [path]
        if _is_enhanced(path, next(iter(dicom.series_among(files).values()), {})):
            enhanced.append(scan.participant)
    if 0 < len(enhanced) < len(cohort.scans):
        fault = (
            f"{len(enhanced)} of {len(cohort.scans)} scans were taken after contrast agent, and the rest not."
        )
        cohort.refuse("contrast_agent", fault, "Use scans of one kind, by files or select.", enhanced)


def _rules(found: Found, series: dicom.Series) -> list[Rule]:
    def last(kind: str, is_last: Callable[[Path], bool]) -> Rule:
        """Only a file that is surely a scan takes the place of one of this kind."""

        def rank(path: Path) -> int | None:
            is_scan = path in found.named or not read_name(found.relative(path)).words
            return 1 if is_last(path) else 0 if is_scan else None

        return Rule("participant", kind, rank)

    def is_derived(path: Path) -> int | None:
        return "DERIVED" in series[path].get("type", "") if path in series else None

    return [
        last(FREESURFER, lambda path: found.scans[path] == HEADS),
        last("DICOM series beside a converted scan", series.__contains__),
        last(ENHANCED, lambda path: _is_enhanced(path, series.get(path, {}))),
        last("UNIT1 images beside a T1w", lambda path: found.scans[path] == UNIT1),
        Rule("participant", FREESURFER, lambda path: ".long." in str(found.relative(path))),
        Rule("scan", "derived DICOM series", is_derived),
        BY_ECHO,
        Rule(
            "scan", "copies in another space", lambda p: (entity(p, "space") or "", entity(p, "cohort") or "")
        ),
        BY_RESOLUTION,
    ]


def _sort_freesurfer(found: Found, subjects: set[Path]) -> None:
    volumes = defaultdict(list)
    for path in found.scans:
        for subject in subjects.intersection(path.parents[1:]):
            parts = path.relative_to(subject).parts
            if parts[0] in _FREESURFER_FOLDERS or (format_of(path) in (".mgz", ".mgh") and len(parts) <= 3):
                volumes[subject].append(path)
    for subject, paths in volumes.items():
        found.owners |= dict.fromkeys(paths, subject)
        head = next(filter(paths.__contains__, (subject / "mri" / f"{name}.mgz" for name in _HEADS)))
        if not (subject / "base-tps").exists():  # which marks the average of several visits
            paths.remove(head)
            found.scans[head] = HEADS
            found.named.add(head)
        found.pass_over(paths, FREESURFER, spare=True)


def _sort_prefixed(found: Found) -> None:
    """A file that has another's name behind a prefix was made from it, as SPM and CAT12 name theirs."""
    stems = set(map(stem, found.scans))
    prefixes = {}
    made: set[Hashable] = set()
    for path in found.scans:
        name = re.sub(r"_(affine|rigid|Template)$", "", stem(path))
        starts = (name[:size] for size in range(1, LONGEST_PREFIX))
        prefixes[path] = [start for start in starts if re.fullmatch(r"[a-z]\w*", start)]
        for prefix in prefixes[path]:
            rest = name.removeprefix(prefix)
            # `c11` and `s101` may be ids beside `1` and `101`.
            is_clear = len(rest) > 4 or re.search(r"[A-Z]\d", rest) or re.fullmatch(r"\D+\d\d{3,}", name)
            if rest in stems and is_clear and not (T1_WORD.match(prefix) or VISIT.match(prefix)):
                made |= {path, (path.parent, prefix)} if prefix[1:] else {path}
    # The maps of a head that is missing lie among those of the others.
    derived = [path for path in found.scans if made & {path, *((path.parent, p) for p in prefixes[path])}]
    found.pass_over(derived, DERIVED, spare=True)
    found.by_word.update(derived)


def _sort_bids(found: Found) -> None:
    for path in [path for path, kind in found.scans.items() if kind == "volumes"]:
        kind = _kind_in_bids(path)
        if kind in (T1W, UNIT1):
            found.scans[path] = kind
            found.named.add(path)
        elif kind:
            found.pass_over([path], kind, spare=not is_cifti(path))


def _kind_in_bids(path: Path) -> str | None:
    """In BIDS, the suffix says what a file is."""
    suffix = without_entities(stem(path)).rpartition("_")[2]
    if is_cifti(path):
        return "CIFTI files"
    if re.match("(group|tpl)-.*template", path.name, re.I):
        return "templates"
    if suffix == "UNIT1" or (suffix == "T1w" and entity(path, "sub")):
        if entity(path, "part") not in (None, "mag"):
            return PARTS
        is_mask = contrasts.kind_of_word(entity(path, "desc") or "") == MASKS
        return MASKS if is_mask else T1W if suffix == "T1w" else UNIT1
    if not entity(path, "sub"):
        return None
    if re.search(r"_T1w_[a-z]+-", path.name):  # Clinica goes on after the source's name: `_T1w_segm-csf`.
        return DERIVED
    # A converter may leave an ending of its own behind `_T1w`.
    is_t1w = path.parent.name == "anat" and T1_WORD.search(contrasts.own_part(path))
    if entity(path, "inv", "flip", "label", "trc") or (path.parent.name in _DATATYPES and not is_t1w):
        kind = contrasts.kind_of_word(suffix) or contrasts.kind_of_word(path.parent.name)
        return MASKS if entity(path, "label") else kind or (PARTS if entity(path, "inv") else CONTRASTS)
    return None


def _sort_by_words(found: Found, series: dicom.Series) -> None:
    """Files without BIDS names, and DICOM series whose header does not describe them."""
    paths = {found.relative(path): path for path in found.scans}
    kinds = contrasts.other_kinds(paths)
    for relative, path in paths.items():
        if path in found.named or dicom.kind_of_series(series.get(path, {})):
            continue
        kind = kinds[relative]
        if kind:
            found.pass_over([path], kind, spare=True)
            found.by_word.update([path] if contrasts.other_kind(stem(path)) else [])
        elif T1_WORD.search(contrasts.own_part(path)) or any(map(T1_WORD.fullmatch, relative.parts)):
            found.named.add(path)
            found.scans[path] = DICOM if path in series else T1W
            # Names that hold a series' description and number, but no id
            owners = [folder for folder in relative.parents if _ID.fullmatch(folder.name)]
            if owners and _SERIES_NAME.fullmatch(stem(path)):
                found.owners[path] = found.root / owners[0]


def _grid(path: Path) -> Hashable:
    try:
        shape, affine = volume_grid(path)
    except InputError:
        return path
    return *shape, *affine.round(3).flat


def _look(path: Path) -> str | None:
    """The kind of an image whose voxels show it to be no T1w scan."""
    try:
        image = read_volume(path)
    except InputError as error:
        return "4D images" if "not one 3D volume" in str(error) else None
    voxels = image.numpy()[0]
    values, counts = np.unique(voxels, return_counts=True)
    inside = voxels != values[counts.argmax()]
    flat = min(np.mean(np.roll(voxels, 1, axis)[inside] == voxels[inside]) for axis in range(3))
    if len(values) <= MOST_LABELS or flat > 0.6:
        return MASKS
    # Fluid is the minority there. It makes a long dark tail in a T1w scan, and a bright one in a T1 map.
    centre = center_of_mass(voxels > voxels.mean())
    reach = CORE_MM / np.asarray(image.pixdim)
    core = tuple(
        slice(max(0, int(at - far)), int(at + far) + 1) for at, far in zip(centre, reach, strict=True)
    )
    dark, middle, bright = np.percentile(voxels[core], [2, 50, 98])
    return "maps in which fluid is bright" if bright - middle > 2 * (middle - dark) else None
