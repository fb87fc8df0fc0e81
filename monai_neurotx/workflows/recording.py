"""What a run records of its training, and how a resumed run is held to that."""

import json
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_neurotx.data.modalities import Series, region_names
from monai_neurotx.data.prepared import ATLAS
from monai_neurotx.data.tables import write_table
from monai_neurotx.evaluation.headline import headline
from monai_neurotx.transforms.series_extraction import load_atlas
from monai_neurotx.utils.errors import InputError, refuse, some
from monai_neurotx.utils.files import atomic, copy_file, read_json, write_text
from monai_neurotx.utils.settings import bundle_folder, protect
from monai_neurotx.workflows.results import RESULTS
from monai_neurotx.workflows.run import Run

if TYPE_CHECKING:
    from monai_neurotx.workflows.training import Training

FILES = ("configs", "models", "docs", "splits.tsv", "cohort.tsv", "folds", *RESULTS)
LIBRARIES = ("monai_neurotx", "monai", "torch", "pytorch-ignite", "numpy", "scikit-learn", "nilearn", "itk")
# These change where or how fast a run goes on, not what it is. The data is compared by content.
MAY_CHANGE = {
    *("output_dir", "resume", "device", "workers", "cache_dir", "compile", "checkpointing", "accumulation"),
    *("dataset_dir", "participants", "atlas", "splits"),
}


def _as_json(content: Any) -> Any:
    return json.loads(json.dumps(content, default=str))


def _cohort_rows(job: "Training") -> list[dict[str, str]]:
    plan = job.study.plans[job.fold]
    return [
        {
            "participant_id": s.participant,
            "label": str(s.label),
            "split": plan[s.key],
            "digests": " ".join(s.digests),
        }
        for s in job.study.cohort.scans
    ]


def _train_config(job: "Training", settings: dict[str, Any]) -> dict[str, Any]:
    """The config as it ran, with a network that builds without the data."""
    config = job.config.raw()
    network = job.network_def
    if network is None and isinstance(config["network_def"], dict):
        network = {
            key: job.config.parser.get_parsed_content(f"network_def#{key}") for key in config["network_def"]
        }
    if network is None:
        raise InputError("network_def must be a component with a _target_, so that the run can rebuild it.")
    return _as_json(
        {**config, **protect(settings), "network_def": network, "output_dir": None, "resume": False}
    )


def begin(job: "Training", folder: Path) -> Run:
    """Write all that is known of the run before it trains. With a checkpoint there, refuse any change."""
    study = job.study
    recipe = {name: value for name, value in asdict(job.recipe).items() if name in job.settings}
    settings = _as_json({**job.settings, **recipe, "model": job.model})
    record = {
        "bundle": job.bundle,
        "model": job.model,
        "target": asdict(job.target),
        "shape": job.shape,
        "region_names": region_names(study.cohort.scans),
        "preprocessing": study.modality.settings(),
        "dataset_dir": study.cohort.root.resolve(),
        "synthetic": study.synthetic,
        "settings": settings,
        "versions": {name: version(name) for name in LIBRARIES},
    }
    run, train, rows = Run(folder, _as_json(record)), _train_config(job, settings), _cohort_rows(job)
    earlier = Run.find(folder)
    if earlier and (earlier.finished or (folder / "models" / "last.pt").exists()):
        refuse(_changes(earlier, train, rows), f"Cannot resume {folder}")
        return earlier
    run.write_configs(train)
    splits = {
        scan.key: (scan.participant, study.plans[job.fold][scan.key]) for scan in reversed(study.cohort.scans)
    }
    write_table(
        folder / "splits.tsv", [{"participant_id": p, "split": s} for p, s in reversed(splits.values())]
    )
    write_table(folder / "cohort.tsv", rows + (job.pretrained.inherited_rows() if job.pretrained else []))
    copy_file(bundle_folder(job.bundle) / "LICENSE", folder / "LICENSE")
    if isinstance(study.modality, Series) and study.modality.pipeline.atlas:
        with atomic(folder / "configs" / ATLAS) as partial:
            load_atlas(study.modality.pipeline.atlas)[0].to_filename(partial)
    return run


def _changes(earlier: Run, train: dict[str, Any], rows: list[dict[str, str]]) -> list[str]:
    before = read_json(earlier.path / "configs" / "train.json")
    remedy = "Put it back to resume, or choose another output_dir."
    changes = [
        f"{name} was {before[name]!r} and is now {train[name]!r}. {remedy}"
        for name in earlier.record["settings"]
        if name in train and name not in MAY_CHANGE and before[name] != train[name]
    ]
    if not changes:
        parts = ("network_def", "preprocessing", "train")
        changes = [
            f"The config's {name} has changed. {remedy}" for name in parts if before[name] != train[name]
        ]
    old, new = (
        {(row["participant_id"], row["label"], row["digests"].split()[1]): row["split"] for row in table}
        for table in ([row for row in earlier.rows if row["split"] != "pretraining"], rows)
    )
    if different := sorted({key[0] for key in old.keys() ^ new.keys()}):
        changes.append(f"The data has changed: the scans or labels of {some(different)}. {remedy}")
    elif old != new and not changes:
        changes.append(f"The splits have changed. {remedy}")
    return changes


def _plain(text: str) -> str:
    """`text` with nothing that Markdown or HTML would act on."""
    return re.sub(r"([\\`*\[\]<>&|$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def write_model_card(run: Run, summary: dict[str, Any]) -> None:
    record, target = run.record, run.target
    splits = [row["split"] for row in run.rows]
    outputs = (
        f"logits for {', '.join(target.classes)}"
        if target.classes
        else f"({target.column} - {target.mean:g}) / {target.spread:g}"
    )
    facts = [
        f"Scans: {splits.count('train')} for training, {splits.count('val')} for "
        f"validation, {splits.count('test')} for testing.",
        f"Weights: epoch {summary['chosen_epoch']} of {len(summary['history'])}, chosen on validation.",
        f"Input: {run.modality.describe(record['shape'])}. Preprocessing: "
        f"{record['preprocessing'] or 'none'}.",
        f"Output: {outputs}.",
        f"Versions: {', '.join(f'{name} {number}' for name, number in record['versions'].items())}.",
    ]
    lines = [
        f"# {_plain(record['model'])} for {_plain(target.column)}",
        "For research, not diagnosis. The score holds for scans like these; other sites "
        "and scanners may score lower.",
        *map(_plain, headline(summary)),
        "\n".join(f"- {_plain(fact)}" for fact in facts),
        "`report.html` has the details, and `configs/train.json` repeats the training. To "
        "predict, run in this folder:",
        "    python -m monai.bundle run --config_file configs/inference.json --dataset_dir SCANS",
    ]
    write_text(run.path / "docs" / "README.md", "\n\n".join(lines) + "\n")
