"""The `neurotx` command: a thin layer over the shipped bundles.

torch and MONAI take seconds to import, so that waits until the command line has been found good.
"""

import filecmp
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from monai_neurotx import __version__
from monai_neurotx.apps.arguments import Options, columns
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import copy_file, read_json
from monai_neurotx.utils.settings import BUNDLES, Setting, bundle_folder, protect, unknown_name

COMMANDS = {
    "check": "List the problems of a cohort, without training. It takes the settings of train.",
    "preprocess": "Turn raw scans into a dataset that is ready to train on, with QC.",
    "train": "Train a network, and score it on test participants.",
    "evaluate": "Score a run on labelled scans.",
    "inference": "Predict for a folder of scans, or for one scan.",
    "saliency": "Show what a run uses in each scan and group.",
    "crossval": "Train a run for each fold, and pool the scores.",
    "label": "Serve a run in MONAI Label.",
    "bundles": "Copy the bundles into DIR for editing. Files that are there already are kept.",
}
INPUTS = {"minit": "T1-weighted volumes.", "mhatc": "fMRI: region time series, or BOLD images with an atlas."}
LABEL = Options(
    dict.fromkeys(("bundle_root", "dataset_dir", "participants", "output_dir", "atlas"))
    | {"host": "127.0.0.1", "port": 8000}
    | dict.fromkeys(("device", "workers", "cache_dir")),
    {
        "dataset_dir": Setting(Path, "The folder of scans to label. It is only read."),
        "output_dir": Setting(Path, "Where labels and new runs are kept. Unset: <bundle_root>_label."),
        "atlas": Setting(Path, "The label image for BOLD images. Unset: the run's."),
        "host": Setting(str, "The address to listen on. Whoever can reach it can read the scans."),
        "port": Setting(int, "The port to listen on. 0 takes a free one."),
    },
)


def main() -> None:
    try:
        run(sys.argv[1:])
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        if sys.excepthook is not sys.__excepthook__:  # the job has begun, and has its own message
            raise
        sys.exit(130)


def run(words: Sequence[str]) -> None:
    wants_help = bool({"-h", "--help"} & set(words))
    words = [word for word in words if word not in ("-h", "--help")]
    if words == ["--version"]:
        print(__version__)
    elif not words:
        print(_overview())
    elif (command := _choose("command", words[0], COMMANDS)) == "bundles":
        if wants_help:
            print(f"usage: neurotx bundles DIR\n\n{COMMANDS[command]}")
        else:
            _copy_bundles(words[1:])
    elif command == "label":
        if wants_help:
            print(_help("label --bundle_root RUN --dataset_dir SCANS", command, LABEL))
        else:
            _serve(LABEL.parse(words[1:])[0])
    elif len(words) > 1 and not words[1].startswith("-"):
        bundle = _choose("bundle", words[1], BUNDLES)
        if wants_help:
            print(_job_help(command, bundle))
        else:
            _run_job(command, bundle, words[2:])
    elif wants_help:
        print("\n\n".join(_job_help(command, bundle) for bundle in BUNDLES))
    else:
        raise InputError(f"Name a bundle after {command}:\n{columns(INPUTS)}")


def _choose(what: str, name: str, known: Collection[str]) -> str:
    if name not in known:
        raise InputError(unknown_name(what, name, known))
    return name


def _config_file(command: str, bundle: str) -> Path:
    return bundle_folder(bundle) / "configs" / f"{'train' if command == 'check' else command}.json"


def _overview() -> str:
    return (
        "usage: neurotx COMMAND [BUNDLE] [--setting value ...]\n\n"
        "Transformers for brain MRI and fMRI. For research, not diagnosis.\n\n"
        f"commands:\n{columns(COMMANDS)}\n\nbundles:\n{columns(INPUTS)}\n\n"
        "`neurotx COMMAND --help` lists a command's settings. `neurotx train minit` runs a demo."
    )


def _help(usage: str, command: str, options: Options) -> str:
    return (
        f"usage: neurotx {usage} [--setting value ...]\n\n{COMMANDS[command]}\n\n"
        f"settings [default]:\n{options.describe()}"
    )


def _job_help(command: str, bundle: str) -> str:
    return _help(f"{command} {bundle}", command, Options(read_json(_config_file(command, bundle))))


def _run_job(command: str, bundle: str, words: Sequence[str]) -> None:
    path = _config_file(command, bundle)
    texts, overrides = Options(read_json(path)).parse(words)
    if command == "check":
        overrides |= {"job#_target_": "monai_neurotx.apps.check.Check", "run": "$@job.report()"}

    from monai.bundle import ConfigWorkflow

    from monai_neurotx.workflows.config import stop_plainly

    stop_plainly()
    workflow = ConfigWorkflow(str(path), **protect(texts), **overrides)
    workflow.initialize()
    workflow.run()
    workflow.finalize()


def _serve(texts: dict[str, Any]) -> None:
    if missing := [name for name in ("bundle_root", "dataset_dir") if name not in texts]:
        raise InputError(f"Set {' and '.join(missing)}: neurotx label --bundle_root RUN --dataset_dir SCANS")
    host, port = (str(texts.pop(name, LABEL.config[name])) for name in ("host", "port"))
    if not (port.isdecimal() and int(port) < 2**16):
        raise InputError(f"port must be a whole number from 0 to 65535, not {port!r}.")

    from monai_neurotx.apps.label.server import serve

    serve(texts, host, int(port))


def _copy_bundles(words: Sequence[str]) -> None:
    if len(words) != 1 or words[0].startswith("-"):
        raise InputError("Give one folder: neurotx bundles DIR")
    folder, kept = Path(words[0]).expanduser(), []
    for bundle in BUNDLES:
        for source in sorted(path for path in bundle_folder(bundle).rglob("*") if path.is_file()):
            copy = folder / bundle / source.relative_to(bundle_folder(bundle))
            if not copy.exists():
                copy_file(source, copy)
            elif not filecmp.cmp(source, copy, shallow=False):
                kept.append(copy)
    print(f"The bundles are in {folder}.")
    if kept:
        print(f"These differ from the shipped files, and were kept: {some(kept)}")
