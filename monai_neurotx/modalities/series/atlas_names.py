"""The atlas that a series is named after, which is all that tells of it where the file has no header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai_neurotx.data.layouts.names import entity, stem
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.modalities.series.agreement import has_names
from monai_neurotx.utils.errors import some

_FAMILIES = (
    r"schaefer|yeo|aal|cc(?=\d)|craddock|harvard[-_]?oxford|gordon|glasser|hcp[-_]?mmp|power|dosenbach|basc"
    r"|difumo|msdl|brainnetome|shen|destrieux|desikan|seitzman|tian|aicha"
)
_DETAIL = (
    r"(?:\d{1,4}(?:[-_]?(?:networks?|net|n|parcels?|p|rois?))?(?![a-z\d])|\d{1,4}(?:parcels|p)\d+[a-z]+)"
)
# Announced by a word, as in `rois_cc200`, or of a well-known family. Sizes and orders belong to the name.
_ATLAS = re.compile(
    rf"(?<![a-z])(?:{_FAMILIES}|(?:(?<=rois_)|(?<=atlas_)|(?<=parc-))(?!time|ts\b)[a-z]+)"
    rf"(?:[-_]?{_DETAIL})*(?![a-z])",
    re.I,
)


def atlas_name(path: Path, participant: str = "") -> str:
    """From BIDS entities, or else from words in the name of the file or its folder. It may be empty."""
    if entity(path, "atlas", "seg"):
        labels = [entity(path, key) for key in ("atlas", "seg", "scale")]
        order = re.fullmatch(r"(?i).*(networks|parcels).*", entity(path, "desc") or "")
        return " ".join(filter(None, [*labels, order and order.group()]))
    id_ = re.compile(rf"(?<![^\W_])(sub-)?{re.escape(participant)}(?![^\W_])")
    names = (id_.sub(" ", name) if participant else name for name in (stem(path), path.parent.name))
    return next((found.group() for found in map(_ATLAS.search, names) if found), "")


def name_atlases(scans: Iterable[Scan]) -> None:
    """A prepared dataset keeps this among each scan's QC figures, since its files have other names."""
    for scan in scans:
        name = atlas_name(scan.source, scan.key)
        if name:
            scan.qc = scan.qc | {"atlas_name": name}


def commonest_atlas(scans: Iterable[Scan]) -> str:
    names = Counter(scan.qc["atlas_name"] for scan in scans if "atlas_name" in scan.qc)
    return max(sorted(names), key=names.__getitem__, default="")


def check_atlases(cohort: Cohort, scans: Sequence[Scan], wanted: str, header: str, whose: str) -> None:
    """Refuse scans named after another atlas than `wanted`, unless headers show their regions to agree."""
    others = set()
    for scan in scans:
        name = scan.qc.get("atlas_name")
        by_header = has_names(header) and has_names(scan.qc["region_names"])
        if name and wanted and _plain(name) != _plain(wanted) and not by_header:
            others.add(name)
            scan.qc = scan.qc | {"flags": [*scan.qc["flags"], "named after another atlas"]}
    if others:
        named = some(sorted(others))
        fault = f"Some series are named after the atlas {named}, but those of {whose} after {wanted}."
        cohort.refuse("another_atlas", fault, "Use one atlas, with its regions in one order.")
        cohort.stop_at_problems(f"Cannot use the cohort in {cohort.root}")


def trained_atlas(facts: dict[str, Any], entities: Sequence[str]) -> str:
    """An exported run, and one of an earlier release, have only the entities that their scans shared."""
    return facts.get("atlas_name") or atlas_name(Path("_".join([*entities, "timeseries"])))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
