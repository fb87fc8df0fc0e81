"""Collecting a network's outputs from MONAI's `SupervisedEvaluator`."""

from typing import Any

import numpy as np
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from tqdm.auto import tqdm

from monai_neurotx.engines.distributed import gather, is_main
from monai_neurotx.utils.errors import InputError


def predict(evaluator: SupervisedEvaluator) -> np.ndarray:
    """The outputs for the items of all processes, `(N, outputs)`, in the order of their `index`."""
    found: list[tuple[int, Any]] = []
    batches = evaluator.state.epoch_length
    with tqdm(
        total=batches, desc="Scoring", unit="batch", delay=3, leave=False, disable=not is_main()
    ) as bar:

        def collect(engine: SupervisedEvaluator) -> None:
            outputs = engine.state.output["pred"].float().tolist()
            found.extend(zip(engine.state.batch["index"].tolist(), outputs, strict=True))
            bar.update()

        # Gathering stays outside the engine, which a process with no items never enters.
        if batches:
            with evaluator.add_event_handler(Events.ITERATION_COMPLETED, collect):
                evaluator.run()
    outputs = np.array([output for _, output in sorted(gather(found))])
    if not np.isfinite(outputs).all():
        raise InputError(
            "The network's outputs are not finite. Any earlier checkpoint is kept. "
            "Start a new run with a lower learning_rate."
        )
    return outputs
