"""The job behind `saliency.json`: a map for each scan, then the groups' means and figures."""

from pathlib import Path
from typing import Any

import numpy as np
from monai.networks import eval_mode
from torch import nn
from tqdm.auto import tqdm

from monai_neurotx.data.cohort import Cohort, Scan
from monai_neurotx.data.modalities import Failures
from monai_neurotx.data.tables import write_table
from monai_neurotx.engines.distributed import gather, is_main, on_main, say, shard
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import safe_name
from monai_neurotx.workflows.applying import Applying
from monai_neurotx.workflows.saliency_outputs import Group, SeriesOutputs, VolumeOutputs

INDEX = "saliency.tsv"
OUTPUTS: dict[str, type[VolumeOutputs] | type[SeriesOutputs]] = {
    "minit": VolumeOutputs,
    "mhatc": SeriesOutputs,
}


def file_stems(scans: list[Scan]) -> list[str]:
    """Each scan's participant as a file name. Further sessions are numbered from 2."""
    stems, taken = [], set()
    for scan in scans:
        stem, number = safe_name(scan.participant), 1
        while stem.casefold() in taken:  # some file systems ignore case
            number += 1
            stem = f"{safe_name(scan.participant)}_scan-{number}"
        stems.append(stem)
        taken.add(stem.casefold())
    return stems


class Saliency(Applying):
    """Scans are grouped by their label, or by their prediction where they have none."""

    name = "saliency"

    def check_output(self, folder: Path) -> None:
        # The files' names depend on the cohort, so any that look like this job's count as taken.
        found = [path.name for pattern in OUTPUTS[self.bundle].patterns for path in folder.glob(pattern)]
        self.writes = (INDEX, *sorted(found))
        super().check_output(folder)

    def _open(self) -> tuple[Cohort, Failures]:
        OUTPUTS[self.bundle].check(self.run, self.config)  # before any preprocessing
        return super()._open()

    def explain(self, network: nn.Module) -> None:
        folder = self.output_dir
        outputs = OUTPUTS[self.bundle](self, network)
        rows, failures = [], []
        groups: dict[int, Group] = {}
        mine = shard(list(enumerate(zip(self.scans, file_stems(self.scans), strict=True))))
        for index, (scan, stem) in tqdm(mine, desc="Explaining", unit="scan", delay=1, disable=not is_main()):
            group, row = self._place(network, scan)
            try:
                files, found = outputs.explain(scan, stem, group)
            except InputError as error:
                failures.append((scan.source, str(error)))
                continue
            rows.append((index, row | files))
            groups[group] = groups[group] + found if group in groups else found
        self.failures |= dict(gather(failures))
        table = [row for _, row in sorted(gather(rows))]
        merged: dict[int, Group] = {}
        for group, found in gather(list(groups.items())):
            merged[group] = merged[group] + found if group in merged else found

        def finish() -> None:
            outputs.summarise({self._group_names[group]: merged[group] for group in sorted(merged)})
            write_table(folder / INDEX, table)

        if table:
            on_main(finish)
            synthetic = ", by a model of synthetic data," if self.run.record["synthetic"] else ""
            say(f"Saliency for {len(table)} scans{synthetic} is in {folder}")
        self.report_failures()

    @property
    def _group_names(self) -> tuple[str, ...]:
        return self.run.target.classes or ("below_mean", "above_mean")

    def _place(self, network: nn.Module, scan: Scan) -> tuple[int, dict[str, Any]]:
        """A scan's group, and its row in the index."""
        target = self.run.target
        with eval_mode(network):
            scores = target.decode(network(self.load(scan)[None].to(self.device)).cpu().numpy())[0]
        predicted = scores.argmax() if target.classes else scores[0]
        value = predicted if scan.label is None else target.values([scan.label])[0]
        group = int(value if target.classes else np.greater(value, target.mean))
        return group, {
            "participant_id": scan.participant,
            "image": str(scan.source),
            "label": scan.label,
            "prediction": target.classes[predicted] if target.classes else f"{predicted:.8g}",
            "group": self._group_names[group],
        }
