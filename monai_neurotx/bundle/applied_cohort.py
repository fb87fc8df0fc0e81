"""What the jobs that apply a finished run share: the run, and a cohort prepared as its own was.

The components build even before a run or scans are named, as MONAI's checks of a bundle expect. The job
then says what is missing.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from ignite import distributed as idist
from monai.bundle import ConfigParser
from torch import nn

from monai_neurotx.bundle.applied_scans import Opened, open_scans
from monai_neurotx.bundle.features import read_run_features, table_readers
from monai_neurotx.bundle.wiring import bundle_files
from monai_neurotx.data.items import Load, loader_of, scoring_items
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.phenotypes.features import FeatureTables
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.engines.distributed import join, say, shard
from monai_neurotx.engines.sharing import together
from monai_neurotx.modalities import Failures, Modality, kind_of, modality_of
from monai_neurotx.networks import create_network, list_networks
from monai_neurotx.networks.export import OnnxNetwork, export_onnx, quantize
from monai_neurotx.runs.ensemble import as_run
from monai_neurotx.runs.model import restore_model
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.configs import unprotect, with_hashes
from monai_neurotx.utils.errors import InputError, refuse, some
from monai_neurotx.utils.settings import Settings
from monai_neurotx.views.subjects import Subjects


class AppliedCohort:
    """The `cohort` of a config that applies a run. Its scans are prepared at first use.

    Args:
        settings: the job's, whose `bundle_root` is the run.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.needs_labels = settings.job == "evaluate"
        self.has_default = "split" in settings.names  # without dataset_dir, the run's own test scans

    @property
    def root(self) -> Path:
        return as_run(self.settings.bundle_root or Path.cwd())

    @cached_property
    def run(self) -> Run:
        return Run.open(self.root, self.settings.bundle)

    @cached_property
    def modality(self) -> Modality:
        return modality_of(self.run).for_new_scans(self.settings)

    @cached_property
    def opened(self) -> Opened:
        join(self.settings.device)
        # A modality may learn from reading the cohort, which only the first process does.
        opened, self.modality = together(
            lambda: (open_scans(self.settings, self.run, self.modality), self.modality)
        )
        return opened

    @property
    def scans(self) -> list[Scan]:
        return self.opened.cohort.scans

    @property
    def batch_size(self) -> int:
        """This process's share of the total."""
        return max(1, (self.settings.batch_size or 1) // idist.get_world_size())

    def items(self) -> list[dict[str, Any]]:
        if not (Run.find(self.root) and (self.settings.dataset_dir or self.has_default)):
            return []
        return shard(scoring_items(self.scans, self.run.target))

    def announce(self) -> None:
        doubtful = [f"{s.participant} ({', '.join(s.qc['flags'])})" for s in self.scans if s.qc.get("flags")]
        for line in (*self.opened.cohort.describe(), *self.opened.cohort.warnings):
            say(line)
        if self.run.record.folds and self.opened.seen and not self.needs_labels:
            seen = some(self.opened.seen)
            if self.run.record.adaptation:
                say(f"The run learnt from the labels of {seen}, in training or in adapting.")
            else:
                say(f"Most folds learnt from {seen}. Their fair scores are the folds' own.")
        if doubtful:
            say(f"QC doubts {len(doubtful)} scans: {some(doubtful)}.")

    @cached_property
    def features(self) -> FeatureTables | None:
        """The run's features for these scans. Its own cohort finds them where training did."""
        trained = () if self.settings.dataset_dir else self.run.record.settings.get("features") or ()
        if (
            not (paths := self.settings.features or tuple(map(Path, trained)))
            or "features" not in self.settings.names
        ):
            return None
        cohort = self.opened.cohort
        said = len(cohort.findings)
        tables = read_run_features(self.run, paths, cohort, scored=self.settings.job == "evaluate")
        for finding in cohort.findings[said:]:
            say(str(finding))
        return tables

    @property
    def warnings(self) -> list[str]:
        return self.opened.cohort.warnings

    def subjects(
        self, load: Load, cache: Path | None = None, covariates: Covariates | None = None
    ) -> Subjects:
        return Subjects.of(self.scans, load, cache, **table_readers(covariates, self.features))

    def say_done(self, what: str, where: str) -> None:
        say(f"{what}{', by a model of synthetic data,' if self.run.record.synthetic else ''} {where}")


def report_failures(failures: Failures, folder: Path) -> None:
    """End with an error, once the results for the other scans are written."""
    refuse(list(failures.values()), f"The other scans' results are in {folder}, but these failed")


def network_of(bundle: str, bundle_root: str | Path) -> nn.Module:
    """The untrained network of the run in `bundle_root`; without a run, the bundle's first preset."""
    root = bundle_root if isinstance(bundle_root, Path) else Path(with_hashes(str(unprotect(bundle_root))))
    run = Run.find(as_run(root.expanduser()))
    return run.component("network_def") if run else create_network(list_networks(bundle)[0])


def preprocessing_of(settings: Settings) -> Any:
    """The `preprocessing` of the run in the `bundle_root` of `settings`; without a run, the bundle's."""
    run = Run.find(as_run(settings.bundle_root or Path.cwd()))
    config = run.train_config if run else bundle_files(kind_of(settings.bundle))["train.json"]
    return ConfigParser(config).get_parsed_content("preprocessing")


def with_weights(network: nn.Module, preprocessing: Any, cohort: AppliedCohort) -> nn.Module:
    """`network` with the weights of `cohort`'s run, on the device. Or else the whole model in ONNX Runtime,
    for which `preprocessing` gives an example input.
    """
    settings = cohort.settings
    if Run.find(cohort.root):
        cohort.run.load_into(network)
    if settings.runtime == "torch":
        return network.to(join(settings.device))
    if cohort.run.record.harmonised:
        raise InputError(
            "A harmonised run needs each scan's site, which ONNX does not take. Leave runtime unset."
        )
    try:
        with tempfile.TemporaryDirectory() as folder:
            path, example = (
                Path(folder, "float32.onnx"),
                cohort.subjects(loader_of(preprocessing)).subset(cohort.scans[:1]),
            )
            module, features = (
                restore_model(cohort.run, network).module(),
                example["features"] if cohort.features else None,
            )
            export_onnx(module, example["image"], path, cohort.modality.free_axes, features)
            if settings.runtime == "onnx_int8":
                quantize(path, path := Path(folder, "int8.onnx"))
            return OnnxNetwork(path, cohort.batch_size)
    except ImportError as error:
        raise InputError(f"runtime {settings.runtime} cannot be used. {error}") from error
