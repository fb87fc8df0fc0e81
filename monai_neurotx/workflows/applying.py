"""The jobs that apply a finished run to scans: `evaluate.json` and `inference.json`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ignite import distributed as idist
from monai.engines import SupervisedEvaluator
from torch import nn

from monai_neurotx.data.cohort import Cohort, read_cohort
from monai_neurotx.data.demo import demo_cohort
from monai_neurotx.data.modalities import Failures, Modality, Series, Volumes, copies, prepare_cohort
from monai_neurotx.data.tables import write_table
from monai_neurotx.data.target import label_scans
from monai_neurotx.engines.distributed import on_main, say
from monai_neurotx.engines.scoring import predict
from monai_neurotx.evaluation.baselines import load_arrays
from monai_neurotx.evaluation.scores import Scores, describe
from monai_neurotx.networks.export import OnnxNetwork, export_onnx, quantize
from monai_neurotx.utils.errors import InputError, refuse, some
from monai_neurotx.workflows import reporting, results
from monai_neurotx.workflows.job import Job, loader_of, sharded_items
from monai_neurotx.workflows.run import Run


class Applying(Job):
    """Opens the run in `bundle_root`, and prepares a cohort as that run's was prepared."""

    needs_labels = False

    def __init__(self, bundle: str) -> None:
        super().__init__(bundle)
        root, beside = self.config["bundle_root"], self.config.folder.parent
        # A run's own configs need no bundle_root.
        self.run = Run.open(beside if root == Path.cwd() and Run.find(beside) else root, bundle)
        self.modality = self._modality()
        self.cohort, self.failures = on_main(self._open)
        self.scans = self.cohort.scans
        for line in self.cohort.exclusions():
            say(line)

    def _modality(self) -> Modality:
        modality = self.run.modality
        if isinstance(modality, Series):
            given = {
                name: self.config[name] for name in ("atlas", "transpose") if self.config[name] is not None
            }
            return Series(replace(modality.pipeline, **given))
        return Volumes(None) if self.config["preprocess"] == "none" else modality

    def _own_dataset(self) -> tuple[Path, Path | None]:
        settings = self.run.record["settings"]
        if settings["dataset_dir"] is None:
            return demo_cohort(self.bundle, self.config.cache_dir), None
        root, table = Path(self.run.record["dataset_dir"]), settings["participants"]
        if not root.exists():
            raise InputError(
                f"The run's dataset is no longer in {root}. Set dataset_dir to it, and split to test."
            )
        return root, self.config["participants"] or (Path(table) if table else None)

    def _open(self) -> tuple[Cohort, Failures]:
        config, run = self.config, self.run
        root, table, split = config["dataset_dir"], config["participants"], config.get("split")
        if root is None and "split" not in config.settings:
            raise InputError("Set dataset_dir to a folder of scans, or to one scan.")
        if root is None:
            (root, table), split = self._own_dataset(), split or "test"
        cohort = read_cohort(root, table, self.modality.find, unlisted=not self.needs_labels)
        if config["dataset_dir"] is None:
            # By id first, so that scans which are not wanted need no preprocessing.
            known = zip(cohort.scans, run.splits_of(cohort.scans, root), strict=True)
            cohort.scans = [scan for scan, own in known if own and split in (own, "all")]
            if run.record["settings"]["shuffle_labels"] and cohort.table:
                labels = {row["participant_id"]: row["label"] for row in run.rows}
                for scan in cohort.scans:
                    scan.row = {**scan.row, run.target.column: labels.get(scan.participant, "")}
        label_scans(cohort, run.target, required=self.needs_labels)
        if self.needs_labels:
            self.modality.check(cohort)
        refuse(cohort.problems, f"Cannot use the cohort in {root}")
        failures = prepare_cohort(
            cohort,
            self.modality,
            config.cache_dir,
            config["workers"],
            run.record["shape"],
            run.record["region_names"],
        )
        if self.needs_labels or len(failures) == len(cohort.scans):
            refuse([*failures.values(), *copies(cohort)], "Cannot use these scans")
        known = zip(cohort.scans, run.splits_of(cohort.scans, root), strict=True)
        kept = [
            (scan, own) for scan, own in known if scan.source not in failures and split in (None, "all", own)
        ]
        if not kept:
            raise InputError(f"None of the scans in {root} is in the {split} split of {run.path}.")
        cohort.scans = [scan for scan, _ in kept]
        self._check_seen(sorted({scan.participant for scan, own in kept if own not in (None, "test")}))
        if doubtful := [
            f"{s.participant} ({', '.join(s.qc['flags'])})" for s in cohort.scans if s.qc.get("flags")
        ]:
            print(f"QC doubts {len(doubtful)} scans: {some(doubtful)}.")
        return cohort, failures

    def _check_seen(self, seen: list[str]) -> None:
        """Called in the first process with the participants that the run learnt from."""

    @property
    def batch_size(self) -> int:
        """This process's share of the total."""
        return max(1, (self.config.get("batch_size") or 1) // idist.get_world_size())

    def items(self) -> list[dict[str, Any]]:
        return sharded_items(self.scans)

    def start(self, network: nn.Module, preprocessing: Any) -> nn.Module:
        """The network with the run's weights, on the device or in ONNX Runtime."""
        self.load = loader_of(preprocessing)
        network, runtime = self.run.load_into(network), self.config.get("runtime")
        self.torch_network = network  # saliency needs gradients, which ONNX Runtime does not give
        if runtime in (None, "torch"):
            return network.to(self.device)
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "float32.onnx")
                export_onnx(network, self.load(self.scans[0])[None], path)
                if runtime == "onnx_int8":
                    quantize(path, path := Path(folder, "int8.onnx"))
                return OnnxNetwork(path, self.batch_size)
        except ImportError as error:
            raise InputError(f"runtime {runtime} cannot be used. {error}") from error

    def report_failures(self) -> None:
        """End with an error, once the results for the other scans are written."""
        refuse(
            list(self.failures.values()),
            f"The other scans' results are in {self.output_dir}, but these failed",
        )


class Inference(Applying):
    name = "inference"
    writes = ("predictions.tsv",)

    def predict(self, evaluator: SupervisedEvaluator) -> None:
        target, path = self.run.target, self.output_dir / "predictions.tsv"
        scores = Scores(target, [describe(scan) for scan in self.scans], target.decode(predict(evaluator)))
        on_main(lambda: write_table(path, scores.predictions()))
        synthetic = ", by a model of synthetic data," if self.run.record["synthetic"] else ""
        say(f"The predictions{synthetic} are in {path}")
        self.report_failures()


class Evaluation(Applying):
    name = "evaluate"
    writes = results.RESULTS
    needs_labels = True

    def _check_seen(self, seen: list[str]) -> None:
        self.seen = seen
        if seen and not self.config["allow_seen"]:
            raise InputError(
                f"The run learnt from {len(seen)} of these participants: {some(seen)}. "
                "Their score would flatter "
                "it. Set split to test to leave them out, or allow_seen to true."
            )

    def evaluate(self, evaluator: SupervisedEvaluator) -> None:
        arrays, folder = load_arrays(self.run.path / "models" / "baselines.npz"), self.output_dir
        scores = results.score(evaluator, self.scans, self.run.target, arrays, self.load)

        def finish() -> None:
            scored = (
                f"scans, though it learnt from {len(self.seen)} of these participants"
                if self.seen
                else "unseen scans"
            )
            summary = results.summarise(scores, self.run.record, scored, self.cohort.excluded)
            summary["synthetic"] |= any(scan.qc.get("synthetic", False) for scan in self.scans)
            saliency = reporting.group_saliency(self.run, self.torch_network, self.scans, self.load)
            reporting.report_evaluation(folder, self.run, scores, summary, saliency, self.config.settings)
            results.write_results(folder, scores, summary)

        on_main(finish)
