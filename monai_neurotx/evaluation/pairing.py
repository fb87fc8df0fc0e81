"""Finding the same scans in two sets of results, whatever their order and paths."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.data.layouts.names import entity, session_of, stem
from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.io.tables import column_key
from monai_neurotx.utils.errors import InputError, some

Row = dict[str, Any]


def paired(first: Scores, other: Scores, names: tuple[object, object]) -> Scores:
    """The rows and the model's scores of `other` in the order of `first`. `names` are for messages."""
    other = _in_order(other, first.target)
    both = f"{names[0]} and {names[1]}"
    if _kind(first.target) != _kind(other.target):
        mine, theirs = (f"{t.column} ({some(t.classes) or 'a number'})" for t in (first.target, other.target))
        raise InputError(
            f"{both} have different targets: {mine} and {theirs}. Compare results for one target."
        )
    people = _by_participant(first)
    others = _by_participant(other)
    sides = ((names[0], first, people.keys() - others), (names[1], other, others.keys() - people))
    alone = [f"only {name} has {_ids(scores, keys)}" for name, scores, keys in sides if keys]
    if alone:
        raise InputError(
            f"The results are not on the same participants: {'; '.join(alone)}. Cross-validate both on one "
            "cohort, train both with the same splits, or evaluate both on the same scans."
        )
    order = np.zeros(len(first.rows), int)
    unpaired = set()
    for key, places in people.items():
        found = _match([first.rows[index] for index in places], [other.rows[index] for index in others[key]])
        if found is None:
            unpaired.add(key)
        else:
            order[places] = np.take(others[key], found)
    if unpaired:
        raise InputError(
            f"{both} do not score the same sessions of the participants {_ids(first, unpaired)}. Score the "
            "same scans in both, and keep their sessions in the files' names."
        )
    changed = set(compress(first.people, ~np.isclose(first.truth, other.truth[order], rtol=1e-6, atol=0)))
    if changed:
        raise InputError(
            f"{both} have different labels for {_ids(first, changed)}. Score both with one table."
        )
    return Scores(other.target, [other.rows[index] for index in order], other.model[order])


def _ids(scores: Scores, keys: set[str]) -> str:
    return some(
        sorted(
            {row["participant_id"] for row in compress(scores.rows, (key in keys for key in scores.people))}
        )
    )


def _in_order(scores: Scores, like: Target) -> Scores:
    """With the order and the positive class of `like`, if the classes are the same."""
    names = _kind(scores.target)[1]
    wanted = _kind(like)[1]
    if not names or sorted(names) != sorted(wanted):
        return scores
    order = [names.index(name) for name in wanted]
    classes = tuple(scores.target.classes[place] for place in order)
    positive = like.positive and classes[like.classes.index(like.positive)]
    target = replace(scores.target, classes=classes, ordered=like.ordered, positive=positive)
    return Scores(target, scores.rows, scores.model[:, order])


def _kind(target: Target) -> tuple[str, list[str]]:
    return column_key(target.column), [name.casefold() for name in target.classes]


def _by_participant(scores: Scores) -> dict[str, list[int]]:
    people = defaultdict(list)
    for index, key in enumerate(scores.people):
        people[key].append(index)
    return dict(people)


def _marks(row: Row) -> tuple[str | None, ...]:
    """What may tell a participant's scans apart: the session, the run, and the path from its end."""
    path = Path(row["image"].replace("\\", "/"))
    labels = (session_of(Path(*path.parts[-3:])), entity(path, "run"))
    return (*(label and label.lstrip("0") for label in labels), stem(path), *reversed(path.parts[:-1]))


def _match(rows: Sequence[Row], theirs: Sequence[Row]) -> list[int] | None:
    """The place of each of one participant's scans among `theirs`, or None if they are not the same scans."""
    mine, others = ([_marks(row) for row in side] for side in (rows, theirs))
    if len(mine) == len(others) == 1:
        differs = any(len({mine[0][k], others[0][k]} - {None}) > 1 for k in (0, 1))
        return None if differs else [0]
    for part in (slice(1), slice(2), *(slice(2, end + 1) for end in range(2, max(map(len, mine))))):
        wanted, found = ([marks[part] for marks in side] for side in (mine, others))
        if len(set(wanted)) == len(wanted) == len(found) and set(wanted) == set(found):
            return [found.index(marks) for marks in wanted]
    return None
