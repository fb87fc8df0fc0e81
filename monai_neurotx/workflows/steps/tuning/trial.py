"""One trial: the whole model, fitted and scored in each inner fold unless it is pruned."""

import contextlib
import io
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from monai.utils import set_determinism

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.study import Study
from monai_neurotx.engines.step import Diverged
from monai_neurotx.evaluation.metrics import metrics
from monai_neurotx.utils.errors import InputError, unwrapped
from monai_neurotx.workflows.steps.fitting import fit_fold
from monai_neurotx.workflows.steps.tuning.checking import with_values
from monai_neurotx.workflows.steps.tuning.proposals import Proposal, Trial
from monai_neurotx.workflows.steps.tuning.space import Value

PRUNED_AT = (0.25, 0.5, 0.75)  # of the epochs, where there are no inner folds to prune between
FORECAST_AFTER = 30  # seconds of a fit that is still going on


class _Pruned(Exception):
    pass


class _Unbuildable(InputError):
    """Values that are each good need not suit each other."""


def _epoch_score(figures: Mapping[str, float]) -> float:
    if "val_mae" in figures:
        return -figures["val_mae"]
    return (figures.get("val_auc", 0.5) + figures["val_accuracy"]) / 2


@dataclass(frozen=True)
class Objective:
    """`weights` are the participants' under `deconfound`. `timed` is told how long one fit takes."""

    config: Config
    studies: Sequence[Study]
    weights: Mapping[str, float]
    timed: Callable[[float], None]

    def __call__(self, number: int, proposal: Proposal, values: Mapping[str, Value], work: Path) -> Trial:
        """`values` are the proposal's by their ids. Checkpoints in `work` let it go on after a kill."""
        figures: list[tuple[float, float]] = []
        try:
            for index, study in enumerate(self.studies):
                began = time.perf_counter()
                with unwrapped(), contextlib.redirect_stdout(io.StringIO()):
                    config = with_values(
                        self.config, study, values, output_dir=work / str(index), resume=False
                    )
                    figures.append(self._fit(config, proposal))
                self.timed(time.perf_counter() - began)
                score, loss = np.mean(figures, axis=0).tolist()
                if len(figures) < len(self.studies) and proposal.is_poor(score):
                    raise _Pruned
        except _Pruned:
            return Trial(number, proposal.settings, "pruned", proposal.steps)
        except (Diverged, _Unbuildable) as error:
            reason = "Its training diverged." if isinstance(error, Diverged) else str(error)
            return Trial(number, proposal.settings, "failed", reason=reason)
        return Trial(number, proposal.settings, "complete", proposal.steps, score, loss)

    def _fit(self, config: Config, proposal: Proposal) -> tuple[float, float]:
        """The score and the loss on one inner fold."""
        set_determinism(config.settings.seed, use_deterministic_algorithms=None)
        try:
            config.component("network_def")
        except InputError as error:
            raise _Unbuildable(str(error)) from error
        has_epochs = config.component("preset").recipe.epochs
        with self._watching(config, proposal) if has_epochs else contextlib.nullcontext():
            fitted = fit_fold(config)
        scored, target = fitted.tested, config.component("cohort").target
        outputs = fitted.test_outputs(config)
        if not np.isfinite(outputs).all():
            raise Diverged
        truth, found = target.values(scan.label for scan in scored.scans), target.decode(outputs)
        weights = np.array([self.weights[scan.key] for scan in scored.scans])
        figures: Any = metrics(target, truth, found, weights)
        if not target.classes:
            return -figures["mae"], float(np.average((found[:, 0] - truth) ** 2, weights=weights))
        loss = np.average(-np.log(found[np.arange(len(truth)), truth] + 1e-300), weights=weights)
        if figures["auc"] is None:  # the fold has one class
            return figures["accuracy"], float(loss)
        # A network that has learnt nothing can have a high AUC, though it gives every scan the same class.
        return (figures["auc"] + figures["balanced_accuracy"]) / 2, float(loss)

    @contextlib.contextmanager
    def _watching(self, config: Config, proposal: Proposal) -> Iterator[None]:
        trainer, checkpoints = config.component("train::trainer"), config.component("train::checkpoints")
        times: list[float] = []

        def forecast(engine: Engine) -> None:
            times.append(time.perf_counter())
            spent = times[-1] - times[0]
            if spent > FORECAST_AFTER:
                self.timed(spent / (len(times) - 1) * trainer.state.max_epochs * trainer.state.epoch_length)

        def prune(engine: Engine) -> None:
            """From the stored history, so that a resumed trial is judged as an unbroken one."""
            for share in PRUNED_AT[len(proposal.steps) :]:
                due = max(1, round(share * trainer.state.max_epochs))
                if not due <= len(checkpoints.history) < trainer.state.max_epochs:
                    return
                if proposal.is_poor(_epoch_score(checkpoints.history[due - 1])):
                    raise _Pruned

        checkpoints.attach(trainer)  # first, so that an epoch is validated before it is judged
        trainer.add_event_handler(Events.ITERATION_COMPLETED, forecast)
        if len(self.studies) == 1:
            trainer.add_event_handler(Events.STARTED | Events.EPOCH_COMPLETED, prune)
        # Ignite logs each error before it raises it, and here an error is an outcome like any other.
        before = logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            yield
        finally:
            logging.disable(before)
