"""What the words in a name say of an image: that it is T1-weighted, or that it is something else."""

import re
from collections.abc import Collection
from pathlib import Path

from monai_neurotx.data.layouts.names import pattern_of, stem, without_entities

_T1 = (
    r"s?t1(?:w|wi|weighted)?|t1mprage|(?:me)?mp2?-?rage|mpr|i?r?f?spgr|bravo|tfe|tfl|struct(?:ural)?|highres"
)
T1_WORD = re.compile(rf"(?<![a-z])(?:3d)?(?:{_T1})(?:3d)?(?![a-z\d])|t1w(?=\d)", re.I)
T1W = "T1w images"
MASKS = "masks and segmentations"
CONTRASTS = "images of other contrasts"
PARTS = "other parts of an acquisition"
_KINDS = {
    MASKS: r"[a-z]*masks?|[a-z]*segs?|pve|segmentations?|segmented|aparc|labels?|labelstr|"
    r"lesions?|rois?|wmh|tumou?r|gm|wm|csf|segm|(?:gr[ae]y|white)matter|probability",
    "calibration scans and maps": r"maps?|mapping|setter|navigators?|calibration|prescan|refscan",
    "PET and CT images": r"pet|pt|ct|fdg|pib|suvr?|spect",
    "perfusion images": r"perf|p?c?asl|cbf|m0scan",
    "diffusion images": r"dwi|dti|diff|diffusion|adc|fa|md|rd|ad|tracew",
    "functional images": r"func|bold|boldref|sbref|r?s?fmri|rest|epi",
    "spectra": r"mrsi?|svs",
    "localisers": r"locali[sz]er|(?:aahead|aa)?scout|survey",
    "saliency maps": r"saliency",
    PARTS: r"ph|phase|imag|imaginary|real|inv",
    CONTRASTS: r"t2(?:w|wi|star|starw|flair|map)?|t1(?:map|rho|c|ce|gd)|pdw?|flair|swi|tof|mra|angio|qsm|mtr|"
    r"fieldmap|phasediff",
}
_OTHER = {kind: re.compile(words) for kind, words in _KINDS.items()}
# These also stand for diagnoses, groups and sites.
_AMBIGUOUS = {"pd", "ct", "pt", "fa", "md", "rd", "ad", "gm", "wm", "epi", "real", "tumor", "tumour", "ph"}
_DATATYPES = {"pet", "perf", "func", "mrs"}
_TOKEN = re.compile(rf"{T1_WORD.pattern}|t[12](?:[a-z]+|(?!\d))|m0scan|[a-z]+|\d+")
# In `Phase A-P`, the word is about the direction of encoding.
_PHASE_ENCODING = re.compile(
    r"phase[\W_]*(enc[a-z]*|dir[a-z]*|oversampling|fov|[aprlsihf][\W_]*[aprlsihf])(?![a-z])"
)
_AGENT = re.compile(
    r"(?:\+ ?c|(?<![a-z])(?:c ?\+|(?:post|with)?(?:gad[a-z]*|gd|ce|km|contrast|enhanced)|post[\W_]?c(?:on)?))"
    r"(?![a-z])|post_\d+$"
)
_NO_AGENT = re.compile(
    r"(?<![a-z])(?:ce-(?:no|pre|false)|(?:non?|pre|without|wo|w/o|ohne|sans|un)[\W_]*(?:gad|gd|ce|km|con|enh))"
)
_NOTHING = {"anat", "image", "images", "imagestr", "img", "raw", "mri", "mr", "scans", "nifti"}


def kind_of_word(word: str) -> str | None:
    return next((kind for kind, words in _OTHER.items() if words.fullmatch(word.lower())), None)


def words_of(text: str) -> list[str]:
    return _TOKEN.findall(_PHASE_ENCODING.sub("_", text.lower()))


def own_part(path: Path) -> str:
    """The stem, without the entities of a BIDS name, since `space-T1w` is not a T1w image."""
    return without_entities(stem(path)) if stem(path).startswith("sub-") else stem(path)


def names_agent(name: str) -> bool:
    """Whether a file's or a series' name says that contrast agent was given."""
    text = _without_id(name).lower()
    return bool(_AGENT.search(text)) and not _NO_AGENT.search(text)


def other_kind(name: str) -> str | None:
    """The kind that the last telling word of a name gives, unless that is T1w."""
    for word in reversed(words_of(name)):
        if T1_WORD.fullmatch(word):
            break
        if word not in _AMBIGUOUS and kind_of_word(word):
            return kind_of_word(word)
    return None


def other_kinds(files: Collection[Path]) -> dict[Path, str | None]:
    """The kind of each of these relative paths, unless it may be a T1w scan.

    A word that could be part of an id, as in `PD_007`, counts only if the same name is there without it.
    """
    words = {path: words_of((path.parent / stem(path)).as_posix()) for path in files}
    bare = set(map(_bare, words.values()))
    with_t1 = {path.parent for path in files if T1_WORD.search(stem(path))}
    patterns = {
        _pattern(path): kind_of_word(word)
        for path, found in words.items()
        for at, word in enumerate(found)
        if kind_of_word(word) and _bare(found[:at] + found[at + 1 :]) in bare
    }
    kinds = {}
    for path in files:
        name = own_part(path)
        kind = other_kind(_without_id(name) if path.parent not in with_t1 and name == stem(path) else name)
        if path.parent.name.lower() in _DATATYPES and not T1_WORD.search(name):
            kind = kind or kind_of_word(path.parent.name)
        kinds[path] = kind or patterns.get(_pattern(path))
    return kinds


def _without_id(name: str) -> str:
    """Without a first word that a number follows, as in `PET_007`, unless it can only be a kind of image."""
    return re.sub(r"(?i)^(?![a-z]*(mask|seg|saliency))(t2[-_ ]|(?!t[12])[a-z]+[-_ ]?)\d+", "", name)


def _bare(words: list[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word not in _NOTHING and not T1_WORD.fullmatch(word))


def _pattern(path: Path) -> str:
    """Like `pattern_of`, but T1 and T2 differ."""
    return pattern_of(Path(re.sub(r"(?i)(?<![a-z])t2(?!\d)", "ttwo", path.as_posix())))
