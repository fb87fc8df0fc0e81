"""The error that users can mend themselves."""

from collections.abc import Sequence


class InputError(ValueError):
    """A file or setting cannot be used. The message names it, the cause and the remedy.

    The bundles print this message alone, without a traceback.
    """

    echo = False  # another process of the job raised it first, and prints it


def refuse(problems: Sequence[str], heading: str) -> None:
    """Raise one `InputError` that lists every problem, if there is any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        raise InputError("\n  - ".join([f"{heading} ({len(problems)} problems):", *problems]))


def some(names: Sequence[object], most: int = 8) -> str:
    """The first few of `names`, for a message."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
