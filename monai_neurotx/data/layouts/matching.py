"""Pairing the rows of a table with files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from unicodedata import normalize

from monai_neurotx.data.layouts.choosing import Choice
from monai_neurotx.data.layouts.discovery import (
    NOT_IN_FILES,
    Found,
    counted,
    is_dangling,
    listing,
    not_fetched,
)
from monai_neurotx.data.layouts.names import format_of, read_name, session_of, stem
from monai_neurotx.data.layouts.participants import (
    beginning,
    bids_participant,
    guess_participant,
    in_session,
    match_participants,
    participant_key,
    unpadded,
    whole,
    zeros_problem,
)
from monai_neurotx.data.phenotypes.cells import BLANK, is_missing
from monai_neurotx.io.tables import ID_COLUMNS, SESSION_COLUMNS, Table
from monai_neurotx.io.volumes import voxel_file
from monai_neurotx.utils.errors import some

Row = dict[str, str]
_VISIT_COLUMNS = ("ses", "visit", "visit_id", "timepoint", "wave")

NOT_LISTED = "not in the table"


def _as_stored(folder: Path, name: str) -> Path:
    """Tables are read with composed accents, but files that came from macOS may have the other form."""
    paths = [folder]
    for part in Path(name).parts:
        paths = [path / form for path in paths for form in dict.fromkeys((part, normalize("NFD", part)))]
    return next((path for path in paths if os.path.lexists(path)), paths[0])


class Matching:
    """One of the `take_` methods fills `taken` with each scan's participant, file and row."""

    def __init__(self, root: Path, table: Table | None, files: str | None) -> None:
        self.found, self.table, self.files = Found(root), table, files
        self.taken: list[tuple[str, Path, Row]] = []
        self.excluded: list[tuple[str, str]] = []
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.listed = self._listed(table) if table else []

    def _listed(self, table: Table) -> list[tuple[int, str, Row]]:
        column = table.find(*ID_COLUMNS) or ""
        listed = []
        for line, row in zip(table.lines, table.rows, strict=True):
            if row[column] == "no_filename":
                self.excluded.append(
                    (row.get(table.find("SUB_ID") or "", f"line {line}"), "no file in the table")
                )
            elif row[column].casefold() in BLANK:
                self.problems.append(
                    f"Line {line} of {table.path} has no {column}. Fill it in, or remove the row."
                )
            else:
                listed.append((line, whole(row[column]), row))
        return listed

    def take_file(self, path: Path) -> None:
        self.taken = [(guess_participant(path), voxel_file(path), {})]
        self._narrow_named("the file given")

    def take_named(self, column: str, folder: Path | None = None) -> None:
        """The files in a column of the table, relative to `folder`, or else to the table."""
        assert self.table is not None
        for line, participant, row in self.listed:
            path = _as_stored(folder or self.table.path.parent, row[column].replace("\\", "/"))
            if is_missing(row[column]):
                self.excluded.append((participant, "no file in the table"))
            elif is_dangling(path) or path.exists():
                self.taken.append((participant, voxel_file(path), row))
            else:
                self.problems.append(
                    f"Line {line} of {self.table.path} ({participant}): {path} does not exist. "
                    "Give the path relative to the table."
                )
        self._narrow_named("the files that the table names")
        if links := [path for _, path, _ in self.taken if is_dangling(path)]:
            self.problems.append(not_fetched(links))
        if not self.taken and not self.problems:
            self.problems.append(f"{self.table.path} names no scan in its {column} column.")

    def _narrow_named(self, kind: str) -> None:
        self.found.scans = {path: kind for _, path, _ in self.taken}
        self._narrow()
        before, self.taken = self.taken, [scan for scan in self.taken if scan[1] in self.found.scans]
        gone = {name for name, _, _ in before} - {name for name, _, _ in self.taken}
        self.excluded += [(name, "no file found") for name in sorted(gone)]

    def _narrow(self) -> None:
        if self.files:
            names = [self.found.relative(path) for path in self.found.scans]
            self.found.narrow(self.files)
            if names and not self.found.scans:
                self.problems.append(
                    f"files is {self.files!r}, which matches no scan in {self.found.root}. "
                    f"They are named like {some(names, 2)}. Put * before and after a part of a name."
                )

    def take_found(self, found: Found, unlisted: bool, like: Collection[str]) -> None:
        """Each row's files among those `found`, and if `unlisted` those of no row too."""
        self.found, keys = found, {participant_key(name) for _, name, _ in self.listed}
        if self.table:
            found.scans.pop(self.table.path, None)
            found.passed.pop(self.table.path, None)
            found.by_word.discard(self.table.path)
            found.spare.discard(self.table.path)
        # A word such as PET says nothing about a file if it is part of the id.
        found.take_back(path for path in found.by_word if participant_key(stem(path)) in keys)
        files = list(found.scans)
        self._narrow()
        files = list(dict.fromkeys([*files, *found.scans]))
        known = match_participants({path: found.relative(path) for path in files}, keys)
        known |= match_participants(
            {p: found.relative(found.owners[p]) for p in files if p in found.owners}, keys
        )
        guessed = {path: self._guess(path) for path in files if path not in known}
        if zeros := self._other_zeros(list(guessed), keys - set(known.values())):
            (self.notes if unlisted else self.problems).append(zeros)  # inference needs no row
        strangers = self._families({path: key for path, (_, key) in guessed.items()})
        like = () if self.files else like
        self.problems += Choice(found, known | strangers if unlisted else known).make(like)
        if not unlisted:
            Choice(found, strangers).make(like)  # so that each is listed once
        self._give_rows({path: key for path in found.scans if (key := known.get(path))})
        listed = {path for _, path, _ in self.taken}
        for path in (path for path in found.scans if path not in listed):
            if unlisted:
                self.taken.append(((guessed.get(path) or self._guess(path))[0], path, {}))
            else:
                self.excluded.append((str(found.relative(path)), NOT_LISTED))
        self._check_access(keys, unlisted)
        if not self.taken and not self.problems:
            self.problems.append(self._nothing_found())

    def _other_zeros(self, strangers: list[Path], lacking: set[str]) -> str | None:
        """`7` and `007` may be two people, so a row and a file that differ only so are not paired."""
        keys = {unpadded(key): key for key in lacking}
        names = {path: Path(unpadded(str(self.found.relative(path)))) for path in strangers} if keys else {}
        files = {keys[key]: path.name for path, key in match_participants(names, keys).items()}
        return zeros_problem(self.table.path, sorted(files.items())) if self.table and files else None

    def _guess(self, path: Path) -> tuple[str, str]:
        """An unlisted scan's id, and what it shares with the files that are surely the same participant's."""
        relative = self.found.relative(path)
        if name := bids_participant(relative):
            return name, participant_key(name)
        if owner := self.found.owners.get(path):
            return guess_participant(owner), str(owner)
        # A name such as `T1` is nobody's, so a folder's stands for it.
        names = ((at, read_name(Path(at.name), own=self.found.own)) for at in (relative, *relative.parents))
        telling = (at for at, name in names if (name.words or name.marks) and not at.name.startswith("anat"))
        named = next(telling, relative)
        return guess_participant(named), str(named.parent / stem(named))

    def _families(self, keys: dict[Path, str]) -> dict[Path, str]:
        """`7_T1` shows that `7` is an id, so `7_jacobian` beside it is the same participant's."""
        ending = self.found.own and re.compile(rf"(.+)[_.-](?:{self.found.own.pattern})", re.I)
        named = (ending.fullmatch(keys[path]) for path in self.found.named.intersection(keys) if ending)
        ids = {name[1] for name in named if name and re.search(r"\d$", name[1])}
        return {path: beginning(key, ids) or key for path, key in keys.items()}

    def _give_rows(self, known: dict[Path, str]) -> None:
        files, rows = defaultdict(list), Counter(participant_key(name) for _, name, _ in self.listed)
        for path, key in known.items():
            files[key].append(path)
        for _, participant, row in self.listed:
            assert self.table is not None
            own = files[key := participant_key(participant)]
            several = rows[key] > 1
            column = self.table.find(*SESSION_COLUMNS, *_VISIT_COLUMNS * several)
            labelled = any(session_of(self.found.relative(path)) for path in own)
            if column and not is_missing(row[column]) and (labelled or (several and len(own) > 1)):
                own = [path for path in own if in_session(self.found.relative(path), key, row[column])]
            if not own:
                self.excluded.append((participant, "no file found"))
            self.taken += [(participant, path, row) for path in own]

    def _check_access(self, keys: Collection[str], unlisted: bool) -> None:
        found, taken = self.found, {path for _, path, _ in self.taken}
        # A link without a suffix may have been a participant's folder.
        folders = [path for path in found.dangling if not (path.suffix or format_of(path))]
        theirs = match_participants({p: found.relative(p) for p in (*folders, *found.unreadable)}, keys)
        links = [
            path
            for path in found.dangling
            if taken.intersection((voxel_file(path), path.parent))
            or (path in folders and (path in theirs or (unlisted and path.name.startswith("sub-"))))
        ]
        if links:
            self.problems.append(not_fetched(links))
        complete = not unlisted and all(reason != "no file found" for _, reason in self.excluded)
        found.pass_over(found.unreadable, "folders that cannot be read")
        if closed := sorted(path for path in found.unreadable if path in theirs or not complete):
            self.problems.append(
                f"Cannot read the folder{'s' if len(closed) > 1 else ''} {some(closed, 3)}, which may "
                "hold scans. Ask for permission to read there, or list the scans in an image column."
            )

    def _nothing_found(self) -> str:
        first, passed = next(iter(self.found.scans), None), counted(self.found.passed.values())
        passed.pop(NOT_IN_FILES, None)
        return (
            f"No scan{' of a listed participant' if first else ''} was found in {self.found.root}"
            + (f"; its files are named like {first.name}. " if first else ". ")
            + (f"Passed over {listing(passed)}. " if passed else "")
            + ("Set files to a glob to take some of those. " if self.found.spare and not first else "")
            + "Begin each file's name with its participant_id, or give the table an image column."
        )
