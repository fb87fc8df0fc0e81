"""The handler that chooses the epoch on validation and makes training safe to kill."""

import io
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite import distributed as idist
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.transforms import Randomizable
from torch.optim.lr_scheduler import LRScheduler
from tqdm.auto import tqdm

from monai_neurotx.engines.distributed import is_main, on_main, say, share_buffers
from monai_neurotx.engines.scoring import predict
from monai_neurotx.engines.step import TrainingStep
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import atomic, check_version

FORMAT_VERSION = 1


def save_weights(content: Any, path: Path) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    stream = io.BytesIO()
    torch.save(content, stream)
    with atomic(path) as partial:
        partial.write_bytes(stream.getbuffer())


def load_weights(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is missing, damaged or not a checkpoint of plain tensors.") from error


def weights_of(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in network.state_dict().items()}


class Checkpoints:
    """After each epoch: validate, keep the best weights in `model.pt`, and write everything to `last.pt`.

    Every random generator is seeded from the seed, the epoch and the rank when an epoch starts, so
    those numbers are the whole random state, and a resumed run repeats an unbroken one.

    Args:
        folder: the run's `models` folder.
        evaluator: runs the validation scans.
        score: turns their outputs into figures: `loss`, and `auc` or `mae`.
        step: the trainer's step, for its gradient scaler.
        lr_scheduler: the schedule.
        seed: the run's seed.
    """

    def __init__(
        self,
        folder: Path,
        evaluator: SupervisedEvaluator,
        score: Callable[[np.ndarray], dict[str, float]],
        step: TrainingStep,
        lr_scheduler: LRScheduler,
        seed: int,
    ) -> None:
        self.folder, self.evaluator, self.score, self.seed = Path(folder), evaluator, score, seed
        self.network = step.network
        self.parts: dict[str, Any] = {
            "network": step.network,
            "optimizer": lr_scheduler.optimizer,
            "lr_scheduler": lr_scheduler,
            "scaler": step.scaler,
        }
        self.best: dict[str, Any] = {}
        self.history: list[dict[str, float]] = []

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._count_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def resume(self, engine: SupervisedTrainer) -> None:
        """Restore the last checkpoint, if there is one."""
        path = self.folder / "last.pt"
        if not path.exists():
            return
        saved = check_version(path, load_weights(path), FORMAT_VERSION)
        for name, part in self.parts.items():
            if saved[name]:  # the scaler has no state unless float16 is in use
                part.load_state_dict(saved[name])
        self.best, self.history = saved["best"], saved["history"]
        engine.state.epoch = saved["epoch"]
        engine.state.iteration = saved["epoch"] * (engine.state.epoch_length or 0)
        say(f"Resuming at epoch {saved['epoch'] + 1}")

    def _start_epoch(self, engine: SupervisedTrainer) -> None:
        seed = int(
            np.random.SeedSequence([self.seed, engine.state.epoch, idist.get_rank()]).generate_state(1)[0]
        )
        torch.manual_seed(seed)
        loader: Any = engine.data_loader
        if isinstance(loader.dataset.transform, Randomizable):
            loader.dataset.transform.set_random_state(seed)
        if hasattr(loader.batch_sampler, "set_epoch"):
            loader.batch_sampler.set_epoch(engine.state.epoch)
        engine.set_data(loader)  # Ignite would otherwise go on with the iterator of the epoch before
        self._losses: list[float] = []
        self._began = time.perf_counter()
        name = f"Epoch {engine.state.epoch}"
        self._bar = tqdm(
            total=len(loader), desc=name, unit="step", delay=3, leave=False, disable=not is_main()
        )

    def _count_step(self, engine: SupervisedTrainer) -> None:
        self._losses.append(engine.state.output["loss"])
        self._bar.update()

    def _end_epoch(self, engine: SupervisedTrainer) -> None:
        self._bar.close()
        share_buffers(self.network)
        scores = self.score(predict(self.evaluator))
        figures = {"train_loss": float(np.mean(self._losses)), **{f"val_{k}": v for k, v in scores.items()}}
        epoch = engine.state.epoch
        engine.state.metrics.update(figures)
        self.history.append({"epoch": epoch, **figures})
        merit = [scores["auc"] if "auc" in scores else -scores.get("mae", 0.0), -scores["loss"]]
        if not self.best or merit > self.best["score"]:
            self.best = {"epoch": epoch, "score": merit, "network": weights_of(self.network)}
        on_main(lambda: self._save(epoch))
        shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        say(f"Epoch {epoch}/{engine.state.max_epochs}: {shown} ({time.perf_counter() - self._began:.1f} s)")

    def _save(self, epoch: int) -> None:
        states = {name: part.state_dict() for name, part in self.parts.items()}
        progress = {"epoch": epoch, "seed": self.seed, "best": self.best, "history": self.history}
        save_weights({"format_version": FORMAT_VERSION, **states, **progress}, self.folder / "last.pt")
        if self.best["epoch"] == epoch:
            save_weights(self.best["network"], self.folder / "model.pt")
