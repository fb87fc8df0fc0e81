"""Settings that give each input a value: `t1=minit_robust; rest=connectome_ridge`."""

import re
from collections.abc import Mapping
from typing import Any

from monai_neurotx.utils.errors import InputError

_NAMED = re.compile(r"([A-Za-z][A-Za-z0-9_-]{0,49})\s*=\s*(.+)")


def as_text(setting: str, values: Mapping[Any, Any]) -> str:
    if any(";" in f"{name}{value}" for name, value in values.items()):
        raise InputError(f"{setting} cannot hold a semicolon in a name or value. In a glob, write ? for it.")
    return "; ".join(f"{name}={value}" for name, value in values.items())


def assignments(setting: str, text: str | None, *, unnamed: bool = False) -> dict[str, str]:
    """By name. With `unnamed`, one part may have no name, and gets the empty one."""
    found: dict[str, str] = {}
    for part in filter(None, map(str.strip, (text or "").split(";"))):
        match = _NAMED.fullmatch(part)
        if not match and ("=" in part or not unnamed):
            raise InputError(
                f"Cannot read {part!r} in {setting}. Write name=value, with semicolons between several. A "
                "name begins with a letter, and holds up to 50 letters, digits, _ and -."
            )
        name, value = match.groups() if match else ("", part)
        other = re.search(r",\s*[A-Za-z][\w-]*\s*=", value)
        if other:
            raise InputError(
                f"{setting} has {other.group()!r} in {part!r}. Put semicolons between its parts."
            )
        if name.casefold() in map(str.casefold, found):
            raise InputError(f"{setting} gives {name or 'a value without a name'} twice.")
        found[name] = value
    return found
