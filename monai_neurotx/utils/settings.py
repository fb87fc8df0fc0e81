"""Every setting of the bundles, with its type and meaning. The defaults are in the configs."""

import difflib
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from monai_neurotx.utils.errors import InputError

BUNDLES = ("minit", "mhatc")
_PACKAGE = Path(__file__).parents[1]


class Setting(NamedTuple):
    kind: type | tuple[str, ...]
    meaning: str
    least: float = 0


SETTINGS = {
    "dataset_dir": Setting(Path, "The folder of scans. Without it, training makes a synthetic demo cohort."),
    "participants": Setting(
        Path, "The table. Unset: participants.tsv, or ABIDE's phenotype file, in dataset_dir."
    ),
    "output_dir": Setting(Path, "Where to write. Unset: a new numbered folder in runs/."),
    "bundle_root": Setting(Path, "The trained run to read."),
    "overwrite": Setting(bool, "Replace earlier results in output_dir. A run is never replaced."),
    "target": Setting(str, "The column to predict. Unset: DX_GROUP for ABIDE."),
    "positive_class": Setting(
        str, "Which of two classes is positive. Unset: the last in order; 1 for ABIDE."
    ),
    "task": Setting(("classification", "regression"), "Whether the target is a class or a number."),
    "shuffle_labels": Setting(bool, "Shuffle the labels between participants, as a check for leaks."),
    "model": Setting(str, "A preset. Unset: minit or mhatc_plus; minit_small or mhatc for the demos."),
    "pretrained": Setting(Path, "A run, or a checkpoint of the MINiT authors, to start from."),
    "freeze_encoder": Setting(bool, "With pretrained, train the head alone."),
    "epochs": Setting(int, "Epochs. Unset: the preset's.", 1),
    "batch_size": Setting(int, "Scans in a step, over all processes. Unset: the preset's.", 1),
    "learning_rate": Setting(float, "The peak learning rate. Unset: the preset's."),
    "weight_decay": Setting(float, "Decoupled weight decay. Unset: the preset's."),
    "optimizer": Setting(("adamw", "sam"), "The optimiser. Unset: the preset's."),
    "augment": Setting(bool, "Augment and mix the training batches."),
    "seed": Setting(int, "Seeds the weights, sampling and augmentation."),
    "split_seed": Setting(int, "Seeds the splits and folds. Unset: seed."),
    "splits": Setting(Path, "A table like a run's splits.tsv, in place of new splits."),
    "folds": Setting(int, "The number of cross-validation folds.", 2),
    "hold_out": Setting(
        str, "A column, such as the site, whose values are left out in turn, in place of folds."
    ),
    "fold": Setting(str, "Train only this fold: its number from 0, or a value of hold_out."),
    "train_config": Setting(Path, "The config that trains each fold. Unset: train.json beside this one."),
    "resume": Setting(bool, "Go on with the work in output_dir, if there is any. On by default in crossval."),
    "split": Setting(("train", "val", "test", "all"), "Which of the run's participants to use."),
    "allow_seen": Setting(bool, "Score participants that the run learnt from, which flatters it."),
    "device": Setting(str, "cpu, cuda or cuda:N. Unset: CUDA where there is one."),
    "amp": Setting(bool, "Mixed precision in training. Unset: on where the hardware has it."),
    "compile": Setting(bool, "Train through torch.compile."),
    "accumulation": Setting(int, "Parts in which each batch is computed, to save memory.", 1),
    "checkpointing": Setting(bool, "Recompute activations in the backward pass, to save memory."),
    "runtime": Setting(("torch", "onnx", "onnx_int8"), "What runs the network. ONNX Runtime uses the CPU."),
    "preprocess": Setting(("auto", "none"), "none for volumes that were prepared elsewhere."),
    "img_size": Setting(int, "The side of prepared volumes, in voxels.", 16),
    "denoise": Setting(bool, "Denoise raw scans."),
    "bias_correction": Setting(bool, "Correct the bias field of raw scans with N4."),
    "atlas": Setting(Path, "A label image: needed for BOLD images, and for figures on a brain."),
    "confounds": Setting(list, "fMRIPrep confounds to regress out, as nilearn's strategies, or none."),
    "transpose": Setting(bool, "The rows of the time series files are regions, not time points."),
    "workers": Setting(int, "Preprocessing processes. Unset: one for each core, up to 8.", 1),
    "cache_dir": Setting(Path, "The cache. Unset: $NEUROTX_CACHE, or else ~/.cache/monai_neurotx."),
    "method": Setting(("gradients", "rollout"), "Class-specific integrated gradients, or attention rollout."),
    "raw_grid": Setting(bool, "Also write each map on its raw scan's grid."),
}


def bundle_folder(bundle: str) -> Path:
    """A bundle as shipped: inside a wheel, or beside the package in a checkout."""
    return (_PACKAGE if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent) / "bundles" / bundle


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return f"There is no {what} {name!r} here. The nearest is {nearest[0]!r}."


def convert(name: str, value: Any) -> Any:
    """A value from a config or the command line, in its setting's type."""
    if value is None:
        return None
    kind, _, least = SETTINGS[name]
    # The command line turns `a,b` into a tuple and `1` into a number.
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if kind is str:
        return text
    if kind is Path:
        return Path(text).expanduser().absolute()
    if kind is list:
        return [part.strip() for part in text.split(",") if part.strip().lower() not in ("", "none")]
    if kind is bool or isinstance(kind, tuple):
        choices = kind if isinstance(kind, tuple) else ("true", "false")
        if text.lower() not in choices:
            raise InputError(f"{name} must be {' or '.join(choices)}, not {text!r}.")
        return text.lower() == "true" if kind is bool else text.lower()
    try:
        number = kind(text)
    except ValueError:
        number = math.nan
    if not least <= number < math.inf:
        raise InputError(
            f"{name} must be a {'whole ' * (kind is int)}number of at least {least}, not {text!r}."
        )
    return number


def protect(content: Any) -> Any:
    """Wrap each text that MONAI's parser would take for an expression, a reference or a macro."""
    if isinstance(content, dict):
        return {key: protect(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [protect(value) for value in content]
    if isinstance(content, str) and re.search(r"^[$@%]|[@%][#:]", content):
        return {"url_quoted": f"~{quote(content)}"}
    return content


def unprotect(content: Any) -> Any:
    if isinstance(content, dict) and set(content) == {"url_quoted"}:
        return unquote(content["url_quoted"][1:])
    if isinstance(content, dict):
        return {key: unprotect(value) for key, value in content.items()}
    return [unprotect(value) for value in content] if isinstance(content, list) else content
