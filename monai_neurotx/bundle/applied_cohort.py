"""What the jobs that apply a finished run share: the run, and a cohort prepared as its own was.

The components build even before a run or scans are named, as MONAI's checks of a bundle expect. The job
then says what is missing.
"""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from ignite import distributed as idist
from monai.engines import default_prepare_batch
from torch import nn

from monai_neurotx.bundle.applied_scans import Opened, open_scans
from monai_neurotx.bundle.features import as_trained, read_run_features, table_readers
from monai_neurotx.bundle.inputs import input_subjects
from monai_neurotx.bundle.runtime import in_onnx, with_subjects
from monai_neurotx.bundle.wiring import bundle_files
from monai_neurotx.data.items import KEPT_BYTES, loader_of, scoring_items
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.data.study.visits import having
from monai_neurotx.engines.distributed import join, say, shard
from monai_neurotx.engines.sharing import together
from monai_neurotx.members.base import Member
from monai_neurotx.members.features import TableRidge
from monai_neurotx.members.inputs import state_of
from monai_neurotx.modalities import Failures, Modality, kind_of, modality_of
from monai_neurotx.networks import create_network, list_networks
from monai_neurotx.networks.incomplete import Incomplete, bare, guarded
from monai_neurotx.runs.ensemble import as_run
from monai_neurotx.runs.model import restore_model
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.configs import unprotect, with_hashes
from monai_neurotx.utils.errors import refuse, some
from monai_neurotx.utils.parsing import parser_of
from monai_neurotx.utils.settings import Settings
from monai_neurotx.views.subjects import Subjects


class AppliedCohort:
    """The `cohort` of a config that applies a run. Its scans are prepared at first use.

    Args:
        settings: the job's, whose `bundle_root` is the run.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._loaders: dict[Any, Any] = {}

    @property
    def has_run(self) -> bool:
        return Run.find(as_run(self.settings.run_folder)) is not None

    @property
    def has_scans(self) -> bool:
        """Without `dataset_dir`, a job that has `split` takes the run's own."""
        return self.has_run and bool(self.settings.dataset_dir or "split" in self.settings.names)

    @cached_property
    def run(self) -> Run:
        return Run.open(as_run(self.settings.run_folder), self.settings.bundle)

    @cached_property
    def _prepared(self) -> tuple[Opened, Modality, dict[str, FeatureTables]]:
        """A modality may learn from reading the cohort, which only the first process does."""
        join(self.settings.device)
        modality = modality_of(self.run).for_new_scans(self.settings)

        def prepare() -> tuple[Opened, Modality, dict[str, FeatureTables]]:
            opened = open_scans(self.settings, self.run, modality)
            return opened, modality, _tables(self.settings, self.run, modality, opened.cohort)

        return together(prepare)

    @property
    def opened(self) -> Opened:
        return self._prepared[0]

    @property
    def modality(self) -> Modality:
        return self._prepared[1]

    @property
    def tables(self) -> dict[str, FeatureTables]:
        return self._prepared[2]

    @property
    def scans(self) -> list[Scan]:
        return self.opened.cohort.scans

    @property
    def batch_size(self) -> int:
        """This process's share of the total."""
        return max(1, (self.settings.batch_size or 1) // idist.get_world_size())

    def items(self) -> list[dict[str, Any]]:
        """For a dataset. A multimodal model reads its inputs itself, so its `image` is a blank."""
        items = scoring_items(self.scans, self.run.target) if self.has_scans else []
        return shard([item | {"image": torch.zeros(1)} if self.run.record.inputs else item for item in items])

    def announce(self) -> None:
        cohort, record = self.opened.cohort, self.run.record
        lines = [*self.modality.overview(cohort), *cohort.describe(), *map(str, cohort.findings)]
        if record.folds and self.opened.seen and self.settings.job != "evaluate":
            seen = some(self.opened.seen)
            if record.adaptation:
                lines.append(f"The run learnt from the labels of {seen}, in training or in adapting.")
            else:
                lines.append(f"Most folds learnt from {seen}. Their fair scores are the folds' own.")
        doubtful = [f"{s.participant} ({', '.join(s.qc['flags'])})" for s in self.scans if s.qc.get("flags")]
        if doubtful:
            lines.append(f"QC doubts {len(doubtful)} scans: {some(doubtful)}.")
        for line in lines:
            say(line)

    def _images(self, key: Any, preprocessing: Any) -> Subjects:
        if key not in self._loaders:
            self._loaders[key] = loader_of(preprocessing, KEPT_BYTES)
        return Subjects.of(self.scans, self._loaders[key], self.settings.cache)

    def subjects(self, preprocessing: Any, covariates: Covariates | None = None) -> Subjects:
        """Each input of a multimodal run has its own run's preprocessing."""
        if not self.run.record.inputs:
            images = self._images(preprocessing, preprocessing)
            return replace(
                images, readers=dict(images.readers) | table_readers(covariates, self.tables.get(""))
            )
        runs = {name: each.run for name, each in self.modality.inputs.items() if each.run}
        scanned = {name: self._images(name, run.component("preprocessing")) for name, run in runs.items()}
        return input_subjects(self.scans, scanned, self.tables, covariates)

    def trained(self, network_def: Any) -> Any:
        """The network with the run's weights, on the device. A multimodal run has none."""
        network = bare(network_def)
        if network is None or not self.has_run:
            return network
        return self.run.load_into(network).to(join(self.settings.device))

    def model(self, network_def: Any) -> Member:
        return restore_model(self.run, self.trained(network_def), join(self.settings.device))

    def prepare_batch(self, preprocessing: Any) -> Any:
        """For the evaluator, so that the model also gets any tables, sites and further inputs."""
        if not self.has_scans:
            return default_prepare_batch
        return partial(with_subjects, default_prepare_batch, self.subjects(preprocessing))

    def say_done(self, what: str, where: str) -> None:
        say(f"{what}{', by a model of synthetic data,' if self.run.record.synthetic else ''} {where}")


def _tables(settings: Settings, run: Run, modality: Modality, cohort: Cohort) -> dict[str, FeatureTables]:
    """By input, as the run knows them. An ordinary run's `features` have no name."""
    tables = {}
    for name, each in modality.inputs.items():
        scans = having(cohort.scans, name)
        if each.tables and scans:
            ridge = TableRidge().load_state(state_of(name, run.states[0]))
            tables[name] = as_trained(each.tables, ridge, cohort, scans)
    # The run's own cohort finds its features where training did.
    trained = () if settings.dataset_dir else run.record.settings["features"] or ()
    paths = settings.features or tuple(map(Path, trained))
    if paths and run.record.features and settings.job != "embed":
        tables[""] = read_run_features(run, paths, cohort, scored=settings.job == "evaluate")
    return tables


def report_failures(failures: Failures, folder: Path) -> None:
    """End with an error, once the results for the other scans are written."""
    refuse(list(failures.values()), f"The other scans' results are in {folder}, but these failed")


def network_of(bundle: str, bundle_root: str | Path) -> nn.Module:
    """The untrained network of the run in `bundle_root`; without a run, the bundle's first preset."""
    root = bundle_root if isinstance(bundle_root, Path) else Path(with_hashes(str(unprotect(bundle_root))))
    run = Run.find(as_run(root.expanduser()))
    if run is None:
        presets = list_networks(bundle)
        return create_network(presets[0]) if presets else Incomplete("each of its inputs")
    definition = guarded({} if run.record.inputs else run.train_config["network_def"], run.record.lacks)
    return parser_of(run.train_config | {"network_def": definition}).get_parsed_content("network_def")


def preprocessing_of(settings: Settings) -> Any:
    """The `preprocessing` of the run in the `bundle_root` of `settings`; without a run, the bundle's."""
    run = Run.find(as_run(settings.run_folder))
    config = run.train_config if run else bundle_files(kind_of(settings.bundle))["train.json"]
    return parser_of({"preprocessing": {"_target_": "Compose"}} | config).get_parsed_content("preprocessing")


def with_weights(network: nn.Module, preprocessing: Any, cohort: AppliedCohort) -> nn.Module:
    """The whole model of `cohort`'s run around `network`, in the job's `runtime`.

    For ONNX, `preprocessing` gives an example. A job that does not predict gets the trained network alone.
    """
    settings = cohort.settings
    if "runtime" not in settings.names:
        return cohort.trained(network)
    if not cohort.has_run:
        return network
    model = cohort.model(network)
    if settings.runtime != "torch":
        model = in_onnx(
            model, cohort.run, cohort.subjects(preprocessing), settings.runtime, cohort.batch_size
        )
    return model.module(settings.cache)
