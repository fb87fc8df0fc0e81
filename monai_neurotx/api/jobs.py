"""A function for each job.

Each takes a bundle, by its name or as the folder of an edited copy, and the job's settings. Other keywords
are MONAI's overrides, as in `**{"network_def#num_layers": 3}`. Bad input raises `InputError`.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from monai_neurotx.api.outputs import Embeddings, Output, PooledRuns, Predictions, Results, TrainedRun
from monai_neurotx.api.request import PathLike, open_config
from monai_neurotx.utils.errors import unwrapped
from monai_neurotx.utils.settings import LEARNING, SETTINGS, Settings

Job = TypeVar("Job", bound=Callable[..., Any])
JOBS: dict[str, Callable[..., Any]] = {}


def _job(function: Job) -> Job:
    """Make it a command, and list its settings in its signature, for `help` and for completion."""
    jobs = LEARNING if function.__name__ == "check" else [function.__name__]
    signature = inspect.signature(function)
    bundle, overrides = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(Settings, name))
        for name, setting in SETTINGS.items()
        if set(jobs) & set(setting.jobs)
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[bundle, *keywords, overrides])
    JOBS[function.__name__] = function
    return function


@_job
def check(bundle: PathLike, /, **settings: Any) -> None:
    """List the problems of a cohort, without training. It takes the settings of train or crossval.

    Args:
        bundle: `"minit"` for T1w volumes, `"mhatc"` for time series, `"multimodal"` for several inputs, or
            the folder of an edited bundle.
        settings: at least `dataset_dir`. The cohort is printed, and its problems raise one `InputError`.
    """
    job = "crossval" if {"repeats", "train_config"} & set(settings) else "train"
    config = open_config(bundle, job, settings)

    from monai_neurotx.workflows.check import run_check

    with unwrapped():
        run_check(config)


@_job
def preprocess(bundle: PathLike, /, **settings: Any) -> Output:
    """Turn raw scans into a dataset that is ready to train on, with QC.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: at least `dataset_dir`.

    Returns:
        The dataset's folder, which holds `qc.html`.
    """
    return Output(open_config(bundle, "preprocess", settings).run())


@_job
def pretrain(bundle: PathLike, /, **settings: Any) -> Output:
    """Learn weights for minit_pretrained from T1w scans without labels.

    Args:
        bundle: `"minit"`, or the folder of an edited copy.
        settings: at least `dataset_dir`.

    Returns:
        The folder, which `train` and `crossval` take as `pretrained`.
    """
    return Output(open_config(bundle, "pretrain", settings).run())


@_job
def train(bundle: PathLike, /, **settings: Any) -> TrainedRun:
    """Train a network, and score it on test participants.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: usually `dataset_dir`, `target` and `model`. Without scans, it runs a synthetic demo.

    Returns:
        The run, with its `metrics`, `predictions`, `network`, `predict` and `embed`.

    Example:
        >>> from pathlib import Path
        >>> import monai_neurotx as ntx
        >>> from monai_neurotx.data.demo import write_synthetic_series
        >>> write_synthetic_series(Path("scans"), count=30, regions=12)
        >>> run = ntx.train("mhatc", dataset_dir="scans", target="group", epochs=1)
        Synthetic cohort: 30 scans...
        >>> table = run.predict(sorted(Path("scans/images").iterdir())[:2])
        Chose ...
        >>> table.prediction.tolist()
        ['control', 'planted']
    """
    return TrainedRun(open_config(bundle, "train", settings).run())


@_job
def evaluate(bundle: PathLike, /, **settings: Any) -> Results:
    """Score a run on labelled scans.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: `bundle_root` is the run. Without `dataset_dir`, its own test scans are scored.

    Returns:
        The folder of results, with their `metrics` and `predictions`.
    """
    return Results(open_config(bundle, "evaluate", settings).run())


@_job
def inference(bundle: PathLike, /, **settings: Any) -> Predictions:
    """Predict for a folder of scans, or for one scan.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: at least `bundle_root`, the run, and `dataset_dir`.

    Returns:
        The folder, whose `predictions` have a row for each scan.
    """
    return Predictions(open_config(bundle, "inference", settings).run())


@_job
def embed(bundle: PathLike, /, **settings: Any) -> Embeddings:
    """Write each scan's features, for your own statistics. It needs no run and no labels.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: at least `dataset_dir`. A run in `bundle_root` adds its network's features.

    Returns:
        The folder, whose `embeddings` are a `(scans, features)` table.
    """
    return Embeddings(open_config(bundle, "embed", settings).run())


@_job
def saliency(bundle: PathLike, /, **settings: Any) -> Output:
    """Show what a run uses in each scan and group.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: `bundle_root` is the run. Without `dataset_dir`, its own test scans are explained.

    Returns:
        The folder of maps and figures, which `saliency.tsv` lists.
    """
    return Output(open_config(bundle, "saliency", settings).run())


@_job
def crossval(bundle: PathLike, /, **settings: Any) -> PooledRuns:
    """Train a run for each fold, and pool the scores.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: those of `train`, and `folds` or `hold_out`.

    Returns:
        The pooled results, with each fold's run in `folds`.
    """
    return PooledRuns(open_config(bundle, "crossval", settings).run())


@_job
def adapt(bundle: PathLike, /, **settings: Any) -> TrainedRun:
    """Correct a run for a new site, from its scans and any labels.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: at least `bundle_root`, the run, and `dataset_dir`, the site's scans.

    Returns:
        A new run. The source is left as it is.
    """
    return TrainedRun(open_config(bundle, "adapt", settings).run())


@_job
def export(bundle: PathLike, /, **settings: Any) -> TrainedRun:
    """Copy a run or a cross-validation for sharing, with nothing about any participant.

    Args:
        bundle: `"minit"`, `"mhatc"`, `"multimodal"`, or the folder of an edited bundle.
        settings: `bundle_root`, the run, and `output_dir`.

    Returns:
        The copy, which predicts as its source does.
    """
    return TrainedRun(open_config(bundle, "export", settings).run())
