"""Which folders and files are DICOM series, and which series of a study is the T1w scan."""

import re
from collections import defaultdict
from pathlib import Path

from monai_neurotx.data.layouts.discovery import Found
from monai_neurotx.data.layouts.names import format_of, stem
from monai_neurotx.io.volumes import dicom_tags, is_dicom
from monai_neurotx.modalities.volumes import contrasts
from monai_neurotx.modalities.volumes.contrasts import PARTS, T1_WORD, T1W

Series = dict[Path, dict[str, str]]  # the tags of each


def may_be_slice(name: str, names: list[str]) -> bool:
    if format_of(Path(name)) == ".img":
        return f"{stem(Path(name))}.hdr" not in names
    return not format_of(Path(name)) and name != "DICOMDIR" and not name.endswith(".json")


def series_among(files: list[Path]) -> Series:
    """Their folder, or else each file if they are whole series. Opening every slice would be slow."""
    first = next(filter(is_dicom, files[:5]), None)
    if not first:
        return {}
    samples = [dicom_tags(path) for path in filter(is_dicom, {first, files[len(files) // 2], files[-1]})]
    shared = dict(set.intersection(*(set(tags.items()) for tags in samples)))
    if "series" not in shared and any(tags.get("frames", "1") != "1" for tags in samples):
        return {path: dicom_tags(path) for path in filter(is_dicom, files)}
    return {first.parent: shared}  # A folder of several series is refused on reading.


def kind_of_series(tags: dict[str, str]) -> str | None:
    """The kind of a series, if its header tells."""
    text = tags.get("description") or tags.get("protocol", "")
    if tags.get("modality") in ("PT", "CT", "NM"):
        return contrasts.kind_of_word("pet")
    types = set(tags.get("type", "").split("\\"))
    if types & {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}:
        return PARTS
    if "MOSAIC" in types:  # many small slices in one picture, as of fMRI or a navigator
        return "mosaics"
    if types & {"M", "MAGNITUDE"}:  # The header knows better than a word that somebody typed.
        text = re.sub(r"(?i)(?<![a-z])(ph|phase|real|imag|imaginary)(?![a-z])", "", text)
    # Scanners put the sequence last, as in `localizer_t1_tfl`, so here any other word counts.
    return contrasts.other_kind(T1_WORD.sub("", text)) or (T1W if T1_WORD.search(text) else None)


def sort_series(found: Found, series: Series) -> None:
    who = "patient" if len({tags.get("patient") for tags in series.values()}) > 1 else "study"
    below = defaultdict(set)
    for path, tags in series.items():
        for folder in (path, *path.parents):
            below[folder].add(tags.get(who) or path)
        if tags.get("study"):
            found.visits[path] = tags["study"]
        kind = kind_of_series(tags)
        if kind == T1W:
            found.named.add(path)
        elif kind:
            found.pass_over([path], kind, spare=True)
    described = {found.visits.get(path, path) for path in found.named.intersection(series)}
    for path in series:
        # The participant's folder is the highest that holds nobody else.
        folders = [folder for folder in path.parents if len(below[folder]) == 1]
        if folders and len(below[found.root]) > 1:
            found.owners[path] = folders[-1]
        if path in found.scans and path not in found.named and found.visits.get(path) in described:
            found.pass_over([path], "other DICOM series", spare=True)
