"""The bundle config that is being run: its settings, and how its faults are shown."""

import copy
import inspect
import json
import os
import re
import signal
import sys
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_neurotx.utils.errors import InputError, refuse
from monai_neurotx.utils.files import read_json
from monai_neurotx.utils.settings import SETTINGS, bundle_folder, convert, unknown_name, unprotect

T = TypeVar("T")
_MONAI_KEYS = {"bundle_root", "finalize", "save_execute_config", "execute_config"}


def _calling(kind: type[T]) -> T | None:
    """The nearest such object up the call stack. MONAI gives components no handle on their config."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


class Config:
    """Typed access to the settings of the config that is building a job, with its overrides."""

    def __init__(self, bundle: str, name: str) -> None:
        parser, workflow = _calling(ConfigParser), _calling(ConfigWorkflow)
        if parser is None:
            raise RuntimeError("A job must be built by a bundle config.")
        self.parser = parser
        self._content: dict[str, Any] = parser.get()
        self.folder = workflow.config_root_path.absolute() if workflow else bundle_folder(bundle) / "configs"
        self.shipped = read_json(bundle_folder(bundle) / "configs" / f"{name}.json")
        used = set(re.findall(r"[@%](\w+)", json.dumps(self._content, default=str)))
        known = [key for key in self.shipped if key in SETTINGS]
        strangers = [
            key
            for key, value in self._content.items()
            if key not in {*self.shipped, *used, *_MONAI_KEYS}
            and not isinstance(unprotect(value), dict)
            and key[0] != "_"
        ]
        refuse([unknown_name("setting", key, known) for key in strangers], "Unknown settings")
        self.settings = {key: self._read(key) for key in known}

    def _read(self, name: str) -> Any:
        value = self._content.get(name, self.shipped[name])
        # Column and class names are plain text even when they look like MONAI's expressions.
        if (
            isinstance(value, str)
            and value[:1] in ("$", "@")
            and name not in ("target", "positive_class", "hold_out", "fold")
        ):
            value = self.parser.get_parsed_content(name)
        return convert(name, unprotect(value))

    def __getitem__(self, name: str) -> Any:
        return self.settings[name]

    def get(self, name: str) -> Any:
        """A setting, or None if this config has no such setting."""
        return self.settings.get(name)

    def raw(self) -> dict[str, Any]:
        return copy.deepcopy({key: value for key, value in self._content.items() if key != "_meta_"})

    @property
    def cache_dir(self) -> Path:
        return self["cache_dir"] or default_cache_dir()


def default_cache_dir() -> Path:
    return Path(os.environ.get("NEUROTX_CACHE") or "~/.cache/monai_neurotx").expanduser()


def input_error(error: BaseException | None) -> InputError | None:
    """The `InputError` that MONAI's parser or transforms have wrapped, if there is one."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


def _show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if cause := input_error(error):
        if not cause.echo:
            print(f"Error: {cause}", file=sys.stderr)
    elif isinstance(error, KeyboardInterrupt):
        print(
            "\nStopped. Finished work is kept. If this was a training, add --resume true to go on.",
            file=sys.stderr,
        )
    else:
        sys.__excepthook__(kind, error, traceback)


def stop_plainly() -> None:
    """End this process on bad input, Ctrl-C or SIGTERM with a message, not a traceback."""
    sys.excepthook = _show
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def initialize() -> None:
    """A config's first step. It needs no data, and leaves alone a program that merely loads a bundle."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) == "monai.bundle.__main__":
        stop_plainly()
