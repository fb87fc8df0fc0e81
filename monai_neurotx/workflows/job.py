"""What every job shares: its config, its device, its folder, and the items that MONAI's datasets take."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from monai_neurotx.data.cohort import Scan
from monai_neurotx.data.modalities import Modality, Series, Volumes
from monai_neurotx.data.prepared import PreparedDataset
from monai_neurotx.data.series_pipeline import SeriesPipeline
from monai_neurotx.data.t1_pipeline import T1Pipeline
from monai_neurotx.engines.distributed import join, on_main, shard
from monai_neurotx.utils.errors import InputError, some
from monai_neurotx.workflows.config import Config
from monai_neurotx.workflows.run import Run


class Job:
    """Built by a config as its `job`. It checks the settings and data before any long work."""

    name: str
    writes: tuple[str, ...] = ()

    def __init__(self, bundle: str) -> None:
        self.bundle = bundle
        self.config = Config(bundle, self.name)
        self.device = join(self.config.get("device"))
        self.on_gpu = self.device.type == "cuda"
        if self.config["output_dir"]:
            on_main(lambda: self.check_output(self.config["output_dir"]))

    def check_output(self, folder: Path) -> None:
        if any(path.is_file() for path in (folder, *folder.parents)):
            raise InputError(f"output_dir {folder} is a file, or lies below one. Choose a folder.")
        if self.writes and (Run.find(folder) or (folder / "folds").is_dir()):
            raise InputError(f"{folder} holds a run, which is never written over. Choose another output_dir.")
        if (taken := [name for name in self.writes if (folder / name).exists()]) and not self.config[
            "overwrite"
        ]:
            raise InputError(
                f"{folder} already holds {some(taken)}. Choose another output_dir, or set overwrite to true."
            )

    @cached_property
    def output_dir(self) -> Path:
        return on_main(self._make_output_dir)

    def _make_output_dir(self) -> Path:
        stem = self.bundle if self.name == "train" else f"{self.bundle}_{self.name}"
        numbered = (Path("runs", f"{stem}_{number}").absolute() for number in itertools.count(1))
        while True:
            folder = self.config["output_dir"] or next(numbered)
            try:
                folder.mkdir(parents=True, exist_ok=bool(self.config["output_dir"]))
            except FileExistsError:
                continue
            except OSError as error:
                raise InputError(
                    f"Cannot create {folder}: {error.strerror}. Choose another output_dir."
                ) from error
            return folder

    def modality_for(self, dataset_dir: Path) -> Modality:
        """The preprocessing that the settings ask for, or that a prepared dataset has had."""
        config = self.config
        modality: Modality
        if self.bundle == "mhatc":
            modality = Series(
                SeriesPipeline(config["atlas"], tuple(config["confounds"]), config["transpose"])
            )
        elif config.get("preprocess") == "none":
            return Volumes(None)
        else:
            modality = Volumes(T1Pipeline(config["img_size"], config["denoise"], config["bias_correction"]))
        prepared = PreparedDataset.around(dataset_dir, self.bundle)
        return modality.adopt(prepared) if prepared else modality


def sharded_items(scans: Sequence[Scan]) -> list[dict[str, Any]]:
    """This process's share of the scans to score. `index` puts the outputs back in order."""
    return shard([{"image": str(scan.image), "index": index} for index, scan in enumerate(scans)])


def loader_of(preprocessing: Callable[[dict[str, Any]], Any]) -> Callable[[Scan], Tensor]:
    """Reads one scan as the network receives it."""
    return lambda scan: torch.as_tensor(preprocessing({"image": str(scan.image)})["image"])
