"""The job behind `crossval.json`: `train.json` once for each fold, then the pooled results."""

import gc
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_neurotx.engines.distributed import on_main, say
from monai_neurotx.evaluation.scores import Scores, pool
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.utils.files import read_json, safe_name
from monai_neurotx.utils.settings import bundle_folder, protect
from monai_neurotx.workflows import recording, reporting, results
from monai_neurotx.workflows.job import Job
from monai_neurotx.workflows.run import Run
from monai_neurotx.workflows.study import check_study, prepare_study


class CrossValidation(Job):
    """Each fold resumes, so a restarted job keeps its finished folds and refuses changed settings."""

    name = "crossval"

    def __init__(self, bundle: str) -> None:
        super().__init__(bundle)
        beside = self.config.folder / "train.json"
        path = self.config["train_config"] or (
            beside if beside.exists() else bundle_folder(bundle) / "configs/train.json"
        )
        if not path.is_file():
            raise InputError(f"train_config {path} does not exist.")
        self.train_config = path
        if self.config["hold_out"]:
            self.config.settings["folds"] = None
        self.study = on_main(lambda: prepare_study(self, check_study(self)))
        say("\n".join(self.study.describe()))

    def check_output(self, folder: Path) -> None:
        super().check_output(folder)
        if (folder / "folds").is_dir() and not self.config["resume"]:
            raise InputError(
                f"{folder} already holds folds. Set resume to true, or choose another output_dir."
            )
        if not (folder / "folds").is_dir() and (
            taken := [n for n in recording.FILES if (folder / n).exists()]
        ):
            raise InputError(f"{folder} already holds {some(taken)}. Choose another output_dir.")

    def run(self, network_def: dict[str, Any]) -> None:
        """Train the folds. `network_def` holds arguments for the network of `train.json`."""
        output_dir = self.output_dir
        folders = {fold: output_dir / "folds" / safe_name(fold) for fold in self.study.plans}
        if others := sorted(
            path.name for path in output_dir.glob("folds/[!.]*") if path not in folders.values()
        ):
            raise InputError(
                f"{output_dir} holds other folds ({some(others)}): folds or hold_out has changed."
            )
        for number, (fold, folder) in enumerate(folders.items(), 1):
            say(f"\nFold {fold} ({number} of {len(folders)})")
            self._train({"fold": fold, "output_dir": folder, "resume": True}, network_def)
            gc.collect()  # engines and their handlers refer to each other, and hold the cached scans
        on_main(lambda: self._pool(folders))

    def _train(self, own: dict[str, Any], network_def: dict[str, Any]) -> None:
        parser = ConfigParser()
        parser.read_config(self.train_config)
        settings = {
            name: value for name, value in (self.config.settings | own).items() if name != "train_config"
        }
        parser.update(
            {
                name: protect(str(value) if isinstance(value, Path) else value)
                for name, value in settings.items()
            }
        )
        parser.update({f"network_def#{name}": value for name, value in network_def.items()})
        parser.get_parsed_content("training")

    def _pool(self, folders: dict[str, Path]) -> None:
        scores = pool({fold: Scores.load(folder / "scores.json") for fold, folder in folders.items()})
        record = Run.open(next(iter(folders.values()))).record
        how = (
            f"each {self.config['hold_out']} left out in turn"
            if self.config["hold_out"]
            else f"{len(folders)} folds"
        )
        summary = results.summarise(scores, record, f"scans, pooled over {how}", self.study.cohort.excluded)
        each = {fold: read_json(folder / "metrics.json") for fold, folder in folders.items()}
        summary["folds"] = {
            fold: {key: saved[key] for key in ("chosen_epoch", "history")} for fold, saved in each.items()
        }
        say("\nAll folds")
        reporting.report_crossval(self.output_dir, list(folders.values()), scores, summary)
        results.write_results(self.output_dir, scores, summary)
