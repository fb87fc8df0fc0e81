"""Collecting a network's outputs from MONAI's `SupervisedEvaluator`."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator

from monai_neurotx.engines.distributed import gather, is_main
from monai_neurotx.engines.memory import FOR_SCORING, explaining_memory
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.progress import progress


def _in_order(found: list[tuple[int, Any]]) -> np.ndarray:
    outputs = np.array([output for _, output in sorted(gather(found))])
    if not np.isfinite(outputs).all():
        raise InputError(
            "The network's outputs are not finite. Any earlier checkpoint is kept. "
            "Start a new run with a lower learning_rate."
        )
    return outputs


def predict(
    evaluator: SupervisedEvaluator, epoch: int = 1, then: Callable[[np.ndarray], Any] = lambda outputs: None
) -> np.ndarray:
    """Run the evaluator. Return the outputs of all processes, `(N, outputs)`, in the order of their `index`.

    They are taken before any postprocessing. `then` gets them before the evaluator's handlers are called.
    """
    batches = evaluator.state.epoch_length
    outputs = []
    found: list[tuple[int, Any]] = []
    if evaluator.state.key_metric_name and not all(gather([batches])):
        raise InputError("The evaluator's metrics need a scan for every process. Use fewer processes.")

    def collect(engine: SupervisedEvaluator) -> None:
        rows = engine.state.output["pred"].float().tolist()
        found.extend(zip(engine.state.batch["index"].tolist(), rows, strict=True))
        bar.update()

    def finish() -> None:
        outputs.append(_in_order(found))
        then(outputs[0])

    if not batches:  # MONAI would not start the engine
        finish()
        return outputs[0]
    with (
        explaining_memory(FOR_SCORING, evaluator),
        progress(None, "Scoring", "batch", total=batches, disable=not is_main()) as bar,
        evaluator.add_event_handler(IterationEvents.FORWARD_COMPLETED, collect),
        evaluator.add_event_handler(Events.ITERATION_COMPLETED(once=batches), finish),
    ):
        evaluator.run(epoch)
    return outputs[0]


def predict_unobserved(evaluator: SupervisedEvaluator) -> np.ndarray:
    """As `predict`, for a pass of our own that the evaluator's metrics and handlers must not see."""
    found: list[tuple[int, Any]] = []
    with explaining_memory(FOR_SCORING), evaluator.mode(evaluator.network):
        for batch in progress(evaluator.data_loader, "Scoring", "batch", disable=not is_main()):
            outputs = evaluator.inferer(batch["image"].to(evaluator.state.device), evaluator.network)
            found.extend(zip(batch["index"].tolist(), outputs.float().tolist(), strict=True))
    return _in_order(found)


def figures_of(metrics: dict[str, Any]) -> dict[str, float]:
    """Those of an engine's metrics that are one finite number."""
    single = {name: v.item() if torch.is_tensor(v) and v.numel() == 1 else v for name, v in metrics.items()}
    return {name: float(v) for name, v in single.items() if isinstance(v, Real) and np.isfinite(float(v))}
