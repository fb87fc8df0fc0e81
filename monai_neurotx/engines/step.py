"""One training step, for MONAI's `SupervisedTrainer`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from ignite import distributed as idist
from monai.engines import SupervisedTrainer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from monai_neurotx.engines.optimizers import SAM
from monai_neurotx.utils.errors import InputError

Augmentation = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def has_fast_half_precision(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 7
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class TrainingStep:
    """An `iteration_update` that augments on the device, and handles SAM, accumulation and DDP.

    Args:
        network: the network, on its device. It is wrapped for DDP here, so everyone else sees it bare.
        outputs: the number of classes, or 1 for regression.
        batch_size: the total over all processes, whose shares may be unequal.
        augmentation: applied in turn to each batch of images and soft targets.
        amp: mixed precision. None turns it on where the hardware has it.
        accumulation: the number of parts in which a process computes its share.
        compile: use `torch.compile`.
        checkpointing: recompute activations, in the layers that can.
    """

    def __init__(
        self,
        network: nn.Module,
        outputs: int,
        batch_size: int,
        augmentation: Sequence[Augmentation] = (),
        amp: bool | None = None,
        accumulation: int = 1,
        compile: bool = False,
        checkpointing: bool = False,
    ) -> None:
        self.device = next(network.parameters()).device
        self.outputs, self.batch_size = outputs, batch_size
        self.augmentation, self.accumulation = augmentation, accumulation
        self.amp = has_fast_half_precision(self.device) if amp is None else amp
        old_gpu = self.device.type == "cuda" and torch.cuda.get_device_capability(self.device)[0] < 8
        self.dtype = torch.float16 if old_gpu else torch.bfloat16
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.amp and old_gpu)
        for module in network.modules():
            if hasattr(module, "checkpointing"):
                module.checkpointing = checkpointing  # type: ignore[assignment]
        self.network = network
        self.parallel = DistributedDataParallel(network) if idist.get_world_size() > 1 else None
        wrapped = self.parallel or network
        self.forward: Callable[[Tensor], Tensor] = torch.compile(wrapped) if compile else wrapped

    def __call__(self, engine: SupervisedTrainer, batch: Mapping[str, Any]) -> dict[str, float]:
        images = batch["image"].to(self.device, non_blocking=True)
        labels = batch["label"].to(self.device, non_blocking=True)
        targets = (F.one_hot(labels, self.outputs) if self.outputs > 1 else labels[:, None]).float()
        for augment in self.augmentation:
            images, targets = augment(images, targets)
        self.network.train()
        for module in self.network.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.affine:
                module.train(module.weight.requires_grad)  # a frozen encoder keeps its statistics
        loss = float(idist.all_reduce(self._gradients(engine, images, targets))) / idist.get_world_size()
        if not torch.tensor(loss).isfinite():
            raise InputError(
                f"The loss became {loss} in epoch {engine.state.epoch}, so training stopped. Any earlier "
                "checkpoint is kept. Start a new run with a lower learning_rate, or with amp false."
            )
        if isinstance(engine.optimizer, SAM):
            statistics = [buffer.clone() for buffer in self.network.buffers()]
            with engine.optimizer.uphill():
                self._gradients(engine, images, targets)
            for buffer, before in zip(self.network.buffers(), statistics, strict=True):
                buffer.copy_(before)
        self.scaler.step(engine.optimizer)
        self.scaler.update()
        return {"loss": loss}

    def _gradients(self, engine: SupervisedTrainer, images: Tensor, targets: Tensor) -> Tensor:
        engine.optimizer.zero_grad()
        parts = list(zip(images.chunk(self.accumulation), targets.chunk(self.accumulation), strict=True))
        total = torch.zeros((), device=self.device)
        for number, (part, wanted) in enumerate(parts, 1):
            with self.parallel.no_sync() if self.parallel and number < len(parts) else nullcontext():
                with torch.autocast(self.device.type, self.dtype, enabled=self.amp):
                    outputs = self.forward(part)
                # DDP averages over processes, so weigh each part by its share of the whole batch.
                share = len(part) * idist.get_world_size() / self.batch_size
                loss = engine.loss_function(outputs.float(), wanted) * share
                self.scaler.scale(loss).backward()
            total += loss.detach()
        return total
