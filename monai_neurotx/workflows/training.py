"""The job behind `train.json`: from a checked cohort to a finished run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite import distributed as idist
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.utils import set_determinism
from torch import nn

from monai_neurotx.data.cohort import Scan
from monai_neurotx.engines.checkpoints import Checkpoints, save_weights, weights_of
from monai_neurotx.engines.distributed import is_main, on_main, say
from monai_neurotx.engines.linear_path import fit_linear_path
from monai_neurotx.engines.ridge import MOST_PARTICIPANTS, evenly
from monai_neurotx.engines.scoring import predict
from monai_neurotx.evaluation.baselines import save_arrays
from monai_neurotx.evaluation.metrics import metrics
from monai_neurotx.networks import create_network, list_networks
from monai_neurotx.networks.nets.hybrid import Hybrid
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import PARTIAL
from monai_neurotx.utils.settings import unknown_name
from monai_neurotx.workflows import recording, reporting, results
from monai_neurotx.workflows.job import Job, loader_of, sharded_items
from monai_neurotx.workflows.pretrained import Pretrained
from monai_neurotx.workflows.run import Run
from monai_neurotx.workflows.saliency import save_reference
from monai_neurotx.workflows.study import check_study, prepare_study

DEMO_MODELS = {"minit": "minit_small", "mhatc": "mhatc"}
DEFAULT_MODELS = {"minit": "minit", "mhatc": "mhatc_plus"}
SMALL_COHORT = 1000


class Training(Job):
    """Gives the components of `train.json` their data and settings, and makes a run of the result."""

    name = "train"

    def __init__(self, bundle: str) -> None:
        super().__init__(bundle)
        config = self.config
        if config["resume"] and not config["output_dir"]:
            raise InputError("resume needs output_dir, the folder of the run to go on with.")
        if config["freeze_encoder"] and not config["pretrained"]:
            raise InputError("freeze_encoder needs pretrained, the run whose encoder is kept.")
        if bool(config["folds"] or config["hold_out"]) != (config["fold"] is not None):
            raise InputError(
                "To train one fold, set fold and either folds or hold_out. For all, use crossval.json."
            )
        self.pretrained = Pretrained.open(config["pretrained"], bundle) if config["pretrained"] else None
        self.model = self._choose_model()
        given = ("epochs", "batch_size", "learning_rate", "weight_decay", "optimizer")
        self.recipe = replace(
            PRESETS[self.model].recipe, **{k: config[k] for k in given if config[k] is not None}
        )
        if self.recipe.batch_size < idist.get_world_size():
            raise InputError(
                f"batch_size is the total, so it must be at least {idist.get_world_size()}, "
                "the number of processes."
            )
        self.settings = config.settings
        self.fold = config["fold"] or ""
        self.study = on_main(lambda: prepare_study(self, check_study(self)))
        if self.fold not in self.study.plans:
            raise InputError(f"fold must be one of {some(list(self.study.plans), 30)}, not {self.fold!r}.")
        self.target = self.study.target.scaled_to(self.scans("train", "val"))
        self.shape = self.study.cohort.scans[0].shape
        if self.pretrained:
            self.pretrained.check_unseen(self.study.cohort.scans, self.scans("test"), self.study.cohort.root)
        self.network_def: dict[str, Any] | None = None
        self._announce()
        set_determinism(config["seed"], use_deterministic_algorithms=None)

    def _choose_model(self) -> str:
        default = (DEFAULT_MODELS if self.config["dataset_dir"] else DEMO_MODELS)[self.bundle]
        model = self.config["model"] or (self.pretrained.model if self.pretrained else default)
        if model not in list_networks(self.bundle):
            raise InputError(unknown_name("model", model, list_networks(self.bundle)))
        if self.pretrained and model != self.pretrained.model:
            raise InputError(
                f"model is {model}, but {self.pretrained.path} holds "
                f"{self.pretrained.model}. Leave model unset."
            )
        return model

    def _announce(self) -> None:
        if not self.config["dataset_dir"]:
            say("No dataset_dir was given, so this is a demo on synthetic data.")
        sizes = ", ".join(f"{len(self.scans(split))} {split}" for split in ("train", "val", "test"))
        say(
            "\n".join(
                [
                    *([] if self.fold else self.study.describe()),
                    f"Training {self.model} on {self.device}: {sizes}.",
                ]
            )
        )
        if self.bundle == "minit" and self.model != "minit_small" and len(self.scans("train")) < SMALL_COHORT:
            say(
                f"{self.model} was made for ten thousand scans. For a cohort of this size, "
                "try --model minit_small."
            )

    def check_output(self, folder: Path) -> None:
        super().check_output(folder)
        run = Run.find(folder)
        if run is None and (taken := [name for name in recording.FILES if (folder / name).exists()]):
            raise InputError(f"{folder} already holds {some(taken)}. Choose another output_dir.")
        if run and not self.config["resume"] and run.finished:
            raise InputError(
                f"{folder} holds a finished run, which is never written over. Choose another output_dir."
            )
        if run and not self.config["resume"] and (folder / "models" / "last.pt").exists():
            raise InputError(
                f"{folder} holds an unfinished run. Go on with --resume true, or choose another output_dir."
            )

    def scans(self, *splits: str) -> list[Scan]:
        return self.study.scans(self.fold, *splits)

    def items(self, split: str) -> list[dict[str, Any]]:
        """For a dataset: all training scans with their labels, or this process's share of those to score."""
        if split != "train":
            return sharded_items(self.scans(split))
        return [
            {"image": str(scan.image), "label": self.target.encode(scan.label)} for scan in self.scans(split)
        ]

    def create_network(self, **overrides: Any) -> nn.Module:
        """The preset, sized for this cohort and target."""
        arguments = {
            **(self.pretrained.arguments if self.pretrained else {}),
            **self.study.modality.network_arguments(self.shape),
            "num_classes": self.target.outputs,
            **overrides,
        }
        # The preset's own arguments are written out, so that the run opens even if the preset changes.
        arguments = {**PRESETS[self.model].arguments, **arguments}
        self.network_def = {
            "_target_": "monai_neurotx.networks.create_network",
            "name": self.model,
            **arguments,
        }
        try:
            return create_network(self.model, **arguments)
        except (ValueError, TypeError) as error:
            raise InputError(f"Cannot build {self.model}: {error}") from error

    def start(self, network: nn.Module, preprocessing: Any) -> nn.Module:
        """Record the run, or check it against the one being resumed. Return the network, ready to train."""
        self.load = loader_of(preprocessing)
        network.to(self.device)
        if self.pretrained:
            self.pretrained.load_into(network, self.target, self.config["freeze_encoder"])
        folder = self.output_dir
        self.run = on_main(lambda: recording.begin(self, folder))
        if isinstance(network, Hybrid):
            network.use_linear = False
            if not self.pretrained and not (folder / "models" / "last.pt").exists():
                scans = evenly(self.scans("train"), MOST_PARTICIPANTS)
                network.fit_statistics(self.load(scan).to(self.device) for scan in scans)
        return network

    def loss_function(self) -> nn.Module:
        return nn.CrossEntropyLoss() if self.target.classes else nn.MSELoss()

    def validation_scores(self, outputs: np.ndarray) -> dict[str, float]:
        labels = [scan.label for scan in self.scans("val")]
        wanted = torch.tensor([self.target.encode(label) for label in labels])
        loss = self.loss_function()(
            torch.tensor(outputs), wanted if self.target.classes else wanted[:, None].double()
        )
        figures = metrics(self.target, self.target.values(labels), self.target.decode(outputs))
        shown = {name: figures.get(name) for name in ("auc", "accuracy", "mae")}
        return {"loss": loss.item(), **{name: value for name, value in shown.items() if value is not None}}

    @property
    def logs(self) -> bool:
        """Whether this process writes TensorBoard logs."""
        return is_main() and not Path(self.output_dir, "metrics.json").exists()

    def train(
        self, trainer: SupervisedTrainer, checkpoints: Checkpoints, tester: SupervisedEvaluator
    ) -> None:
        """Train, take the weights chosen on validation, and score the test participants."""
        folder = self.output_dir
        if on_main(lambda: self.run.finished):
            say(f"The run in {folder} is finished already.")
            return
        checkpoints.resume(trainer)
        if trainer.state.epoch < trainer.state.max_epochs:
            trainer.run()
        network, learnt = checkpoints.network, self.scans("train", "val")
        network.load_state_dict(checkpoints.best["network"])
        if isinstance(network, Hybrid):
            keys = [scan.key for scan in self.scans("val")]
            validation = dict(zip(keys, predict(checkpoints.evaluator), strict=True))
            fit_linear_path(network, learnt, self.target, self.load, validation)
        wiring = self.config.raw()["preprocessing"]
        arrays = on_main(
            lambda: results.fitted_baselines(learnt, self.target, self.load, wiring, self.config.cache_dir)
        )
        scores = results.score(tester, self.scans("test"), self.target, arrays, self.load)

        def finish() -> None:
            for leftover in folder.rglob(f"{PARTIAL}*"):  # from writes that were killed
                leftover.unlink()
            save_weights(weights_of(network), folder / "models" / "model.pt")
            save_arrays(arrays, folder / "models" / "baselines.npz")
            save_reference(self.run, self.scans("train"), self.load)
            summary = results.summarise(scores, self.run.record, "test scans", self.study.cohort.excluded)
            summary |= {"chosen_epoch": checkpoints.best["epoch"], "history": checkpoints.history}
            recording.write_model_card(self.run, summary)
            saliency = reporting.group_saliency(self.run, network, self.scans("test"), self.load)
            reporting.report_training(self.run, scores, summary, saliency)
            results.write_results(folder, scores, summary)

        on_main(finish)
