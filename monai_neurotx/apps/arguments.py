"""The `neurotx` command's options and help. Nothing here imports torch or MONAI, so both come at once."""

import json
import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from monai_neurotx.utils.errors import InputError, refuse
from monai_neurotx.utils.settings import SETTINGS, Setting, convert, unknown_name

_JSON_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Options:
    """What one command takes.

    Args:
        config: the settings' defaults, beside any components that can be overridden.
        own: settings that are not in `SETTINGS`, or that mean something else here.
    """

    config: Mapping[str, Any]
    own: Mapping[str, Setting] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Setting]:
        known = {**SETTINGS, **self.own}
        return {name: known[name] for name in self.config if name in known}

    def parse(self, words: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
        """The settings, as the text that was typed, and MONAI's overrides, as values."""
        texts, overrides, problems = {}, {}, []
        for name, text in _pairs(words):
            try:
                if name in self.settings:
                    texts[name] = self._checked(name, text)
                else:
                    overrides[name] = self._override(name, text)
            except InputError as error:
                problems.append(str(error))
        refuse(problems, "Cannot use these settings")
        return texts, overrides

    def _checked(self, name: str, text: str | None) -> str:
        if text is None and self.settings[name].kind is bool:
            return "true"
        if not text:
            raise _no_value(name)
        if name in SETTINGS:
            convert(name, text)
        return text

    def _override(self, name: str, text: str | None) -> Any:
        # Only the last part of an id may be new, such as an argument that is added to a network.
        first, *inner = re.split("#|::", name)
        if first not in self.config:
            raise InputError(unknown_name("setting", first, self.config if inner else self.settings))
        holder, path = self.config[first], first
        for depth, part in enumerate(inner, 1):
            if isinstance(holder, list):
                holder = {str(index): item for index, item in enumerate(holder)}
            elif isinstance(holder, dict) and depth == len(inner):
                break
            if not isinstance(holder, dict) or not holder:
                raise InputError(f"Cannot set {name}, because {path} has no parts.")
            if part not in holder:
                raise InputError(unknown_name("id", f"{path}#{part}", [f"{path}#{key}" for key in holder]))
            holder, path = holder[part], f"{path}#{part}"
        if text is None:
            raise _no_value(name)
        from fire.parser import DefaultParseValue  # as `python -m monai.bundle` reads values

        return _JSON_WORDS.get(text, DefaultParseValue(text))

    def describe(self) -> str:
        rows = {}
        for name, (kind, meaning, _) in self.settings.items():
            default = self.config[name]
            shown = "unset" if default is None else json.dumps(default).strip('"')
            choices = f" One of: {', '.join(kind)}." if isinstance(kind, tuple) else ""
            rows[f"--{name}"] = f"{meaning}{choices} [{shown}]"
        return columns(rows)


def _no_value(name: str) -> InputError:
    return InputError(f"--{name} needs a value. Write one that begins with -- as --{name}=VALUE.")


def _pairs(words: Sequence[str]) -> list[tuple[str, str | None]]:
    pairs: list[tuple[str, str | None]] = []
    for word in words:
        if word.startswith("--"):
            name, equals, text = word[2:].partition("=")
            pairs.append((name, text if equals else None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = (pairs[-1][0], word)
        else:
            raise InputError(
                f"{word!r} belongs to no setting. Write --name value, with quotes around a value with spaces."
            )
    return pairs


def columns(rows: Mapping[str, str]) -> str:
    """Names on the left and their meanings on the right, wrapped to the terminal."""
    left = max(map(len, rows)) + 4
    width = max(min(shutil.get_terminal_size().columns, 120), left + 30)
    return "\n".join(
        textwrap.fill(text, width, initial_indent=f"  {name}".ljust(left), subsequent_indent=" " * left)
        for name, text in rows.items()
    )
