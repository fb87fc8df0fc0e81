"""Fitting the whole model of one fold. Training, trials, permutations and the estimators all come here."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from monai.utils import set_determinism

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.inputs import input_configs, input_subjects
from monai_neurotx.engines.forecast import Forecast
from monai_neurotx.engines.scoring import predict_unobserved
from monai_neurotx.evaluation.metrics import metrics
from monai_neurotx.members.base import HeldOut, Member
from monai_neurotx.members.features import TableRidge, WithFeatures
from monai_neurotx.members.inputs import Input, InputStack
from monai_neurotx.members.restoring import trainable
from monai_neurotx.views.subjects import Subjects
from monai_neurotx.workflows.steps.harmonising import learn_held_out_sites
from monai_neurotx.workflows.steps.scoring import model_outputs

HANDLERS = ("train::trainer::train_handlers", "validate::evaluator::val_handlers")
FitInput = Callable[[str, Config], tuple[Member, HeldOut]]


class Fitted(NamedTuple):
    """`training` is what `metrics.json` says of how it went."""

    model: Member
    held_out: HeldOut
    learnt: Subjects
    tested: Subjects
    training: dict[str, Any]

    def test_outputs(self, config: Config) -> np.ndarray:
        """A ridge model has the scans' features already, so only an edit calls for the evaluator."""
        is_plain = not self.training["history"] and config.raw().get("test") == config.shipped.get("test")
        evaluator = None if is_plain else config.component("test::evaluator")
        if evaluator:
            evaluator.network = self.model.module(self.tested.cache)
        return model_outputs(evaluator, self.model, self.tested)


def fit_fold(config: Config, fit_input: FitInput | None = None) -> Fitted:
    """Fit the model of a `train.json` on its cohort's training and validation scans.

    Args:
        fit_input: for a multimodal model, fits one named input by that input's own config.
    """
    set_determinism(config.settings.seed, use_deterministic_algorithms=None)
    cohort = config.component("cohort")
    training: dict[str, Any] = {"chosen_epoch": None, "history": []}
    if cohort.study.modality.inputs:
        assert fit_input
        model, learnt = _stack(config, config.component("output").path, fit_input)
    else:
        model, learnt = (
            _network(config, training),
            cohort.subjects(config.component("preprocessing"), "train", "val"),
        )
    target, tested = cohort.target, learnt.subset(cohort.scans("test"))
    held_out = model.fit(learnt, target).held_out(learnt, target)
    learn_held_out_sites(model, learnt, tested)
    validation = held_out.validation or held_out
    plan = cohort.study.plans[cohort.fold]
    scans = [scan for scan in validation.scans if plan[scan.key] == "val"] or validation.scans
    outputs = validation.outputs if len(scans) == len(validation.scans) else validation.of(scans)
    figures = metrics(target, target.values(scan.label for scan in scans), target.decode(outputs))
    return Fitted(model, held_out, learnt, tested, {"validation": figures, **training})


def _network(config: Config, training: dict[str, Any]) -> Member:
    """Around the config's `network`, which `train#trainer` will train. That fills in `training`."""
    cohort, preset = config.component("cohort"), config.component("preset")
    study, validation = cohort.study, cohort.scans("val")

    def train(from_start: bool = False) -> HeldOut:
        gc.collect()  # An earlier fit's engines and handlers refer to each other, and hold its scans.
        trainer, checkpoints = config.component("train::trainer"), config.component("train::checkpoints")
        validated = len(validation) / (len(cohort.scans("train")) * preset.recipe.repeats)
        faster = (
            None if study.modality.fastest == preset.name or preset.pretrained else study.modality.fastest
        )
        Forecast(checkpoints.step, validated, len(study.plans), cohort.permutations, faster).attach(trainer)
        handlers = [handler for name in HANDLERS for handler in config.component(name) or ()]
        checkpoints.train(trainer, handlers, from_start)
        training.update(chosen_epoch=checkpoints.best["epoch"], history=checkpoints.history)
        if checkpoints.key_metric:
            training["chosen_by"] = checkpoints.key_metric
        return HeldOut(validation, predict_unobserved(checkpoints.evaluator))

    member = trainable(
        config.component("network"), train=train, validation=validation, elsewhere=study.modality.elsewhere
    )
    return WithFeatures(member, study.features.columns) if study.features else member


def _stack(config: Config, folder: Path, fit_input: FitInput) -> tuple[Member, Subjects]:
    """With the inputs that have scans fitted already, and the subjects to fit the rest on."""
    cohort, configs = config.component("cohort"), input_configs(config, folder)
    outputs, members, scanned, tables = cohort.target.outputs, [], {}, {}
    for name, each in cohort.study.modality.inputs.items():
        if each.tables:
            tables[name] = each.tables
            members.append(Input(name, TableRidge(each.tables.columns), outputs))
        else:
            model, held_out = fit_input(name, configs[name])
            members.append(Input(name, model, outputs, held_out))
            scanned[name] = (
                configs[name].component("cohort").subjects(configs[name].component("preprocessing"))
            )
    learnt = input_subjects(cohort.scans("train", "val"), scanned, tables, cohort.study.covariates)
    return InputStack(members), learnt
