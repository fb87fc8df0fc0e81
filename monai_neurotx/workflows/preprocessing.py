"""The job behind `preprocess.json`: a dataset that is ready to train on, and its QC."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from monai_neurotx.data.cohort import Scan, read_cohort
from monai_neurotx.data.discovery import stem
from monai_neurotx.data.modalities import Failures, Series, prepare_cohort
from monai_neurotx.data.prepared import ATLAS, MANIFEST, PreparedDataset
from monai_neurotx.data.tables import column_key, write_table
from monai_neurotx.engines.distributed import on_main
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.utils.errors import InputError, refuse
from monai_neurotx.utils.files import atomic, copy_file, safe_name
from monai_neurotx.visualize.qc import STATUSES, write_qc_page
from monai_neurotx.workflows.job import Job


class Preprocessing(Job):
    name = "preprocess"
    writes = ("participants.tsv", "qc.tsv", "qc.html", "images", "masks", "series")

    def check_output(self, folder: Path) -> None:
        sources = (
            self.config["dataset_dir"],
            self.config["participants"] and self.config["participants"].parent,
        )
        if folder.resolve() in [path.resolve() for path in sources if path]:
            raise InputError(f"output_dir {folder} is the folder of the raw data. Choose another.")
        # Running again, to go on or to add scans, is how this job is used.
        if not (folder / MANIFEST).is_file():
            super().check_output(folder)

    def run(self) -> None:
        root = self.config["dataset_dir"]
        if root is None:
            raise InputError("Set dataset_dir to the folder of raw scans.")
        if PreparedDataset.around(root, self.bundle):
            raise InputError(f"{root} is prepared already. Train on it, or set dataset_dir to the raw scans.")
        self.modality = self.modality_for(root)
        self.cohort = on_main(lambda: read_cohort(root, self.config["participants"], self.modality.find))
        if isinstance(self.modality, Series):
            self.modality.check(self.cohort)
        refuse(self.cohort.problems, f"Cannot use the cohort in {root}")
        folder = self.output_dir
        on_main(lambda: self._write(folder))

    def _write(self, folder: Path) -> None:
        cohort, settings = self.cohort, self.modality.settings() or {}
        earlier = PreparedDataset.around(folder, self.bundle) if (folder / MANIFEST).is_file() else None
        if earlier and earlier.preprocessing != settings and not self.config["overwrite"]:
            raise InputError(
                f"{folder} was prepared with {earlier.preprocessing}. Choose another "
                "output_dir, or set overwrite to true."
            )
        failures = prepare_cohort(cohort, self.modality, self.config.cache_dir, self.config["workers"])
        dataset = PreparedDataset(folder, self.bundle, settings, earlier.scans if earlier else {})
        dataset.write()  # first as well as last, so that an interrupted copy is known as this job's
        good = [scan for scan in cohort.scans if scan.source not in failures]
        sessions = Counter(scan.key.casefold() for scan in good)
        rows = []
        for scan in good:
            name = safe_name(scan.participant)
            if sessions[scan.key.casefold()] > 1:
                name += f"_{safe_name(stem(scan.source))}_{scan.digests[0][:6]}"
            files = self._export(scan, folder, name)
            dataset.scans[files["image"]] = {"digest": scan.digests[0], "qc": scan.qc} | (
                {"mask": files["mask"]} if "mask" in files else {}
            )
            others = {k: v for k, v in scan.row.items() if column_key(k) not in ("participant_id", *files)}
            rows.append({"participant_id": scan.participant, **others, **files})
        if rows:
            write_table(folder / "participants.tsv", rows)
        if isinstance(self.modality, Series) and self.modality.pipeline.atlas:
            with atomic(folder / ATLAS) as partial:
                load_atlas(self.modality.pipeline.atlas)[0].to_filename(partial)
        dataset.write()
        report = sorted(
            (_qc_row(scan, failures) for scan in cohort.scans), key=lambda row: STATUSES.index(row["status"])
        )
        write_table(folder / "qc.tsv", [{k: v for k, v in row.items() if k != "preview"} for row in report])
        write_qc_page(report, folder / "qc.html")
        doubtful = sum(row["status"] == "doubtful" for row in report)
        print(
            "\n".join(
                [
                    *cohort.exclusions(),
                    f"Prepared {len(rows)} scans, {doubtful} of them doubtful. See {folder / 'qc.html'}",
                ]
            )
        )
        refuse(list(failures.values()), "These scans failed")

    def _export(self, scan: Scan, folder: Path, name: str) -> dict[str, str]:
        assert scan.image is not None
        if scan.mask:
            files = {"image": f"images/{name}_T1w.nii.gz", "mask": f"masks/{name}_mask.nii.gz"}
            copy_file(scan.image, folder / files["image"])
            copy_file(scan.mask, folder / files["mask"])
            return files
        series, image = np.load(scan.image), f"series/{name}_timeseries.tsv"
        header = "\t".join(f"region_{number}" for number in range(1, series.shape[1] + 1))
        with atomic(folder / image) as partial:
            np.savetxt(partial, series, fmt="%.9g", delimiter="\t", header=header, comments="")
        return {"image": image}


def _qc_row(scan: Scan, failures: Failures) -> dict[str, Any]:
    reason = failures.get(scan.source) or "; ".join(scan.qc.get("flags", []))
    preview = scan.image and scan.image.with_name("preview.png")
    return {
        "participant_id": scan.participant,
        "source": str(scan.source),
        "status": "failed" if scan.source in failures else "doubtful" if reason else "ok",
        "reason": reason,
        "preview": preview if preview and preview.exists() else None,
        **{name: value for name, value in scan.qc.items() if isinstance(value, int | float)},
    }
