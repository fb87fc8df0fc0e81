"""Writing down a run before it trains: its configs, its record and its cohort."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from monai_neurotx import __version__
from monai_neurotx.data.checks.returning import traits_of
from monai_neurotx.data.study.cohort import Scan
from monai_neurotx.io.tables import write_table
from monai_neurotx.networks.blocks.dino import revision_of
from monai_neurotx.runs.record import Record
from monai_neurotx.runs.results import FOR_PAPERS, RESULTS
from monai_neurotx.runs.run import TABLE, Run
from monai_neurotx.utils.configs import protect
from monai_neurotx.utils.files import as_json, copy_file, read_json, write_json, write_text

FILES = ("configs", "models", "inputs", "docs", "splits.tsv", "cohort.tsv", "folds", *RESULTS, *FOR_PAPERS)
APPLYING = ("evaluate.json", "inference.json", "saliency.json", "adapt.json", "embed.json")
LIBRARIES = (
    "monai_neurotx",
    "monai",
    "torch",
    "pytorch-ignite",
    "numpy",
    "scikit-learn",
    "nilearn",
    "simpleitk",
)
Rows = list[dict[str, str]]


def new_run(folder: Path, **record: Any) -> Run:
    return Run(
        folder,
        Record(
            **as_json(record),
            versions={name: version(name) for name in LIBRARIES}
            | {"monai_neurotx": __version__}
            | _backbone_revision(record["settings"]),
        ),
    )


def _backbone_revision(settings: Mapping[str, Any]) -> dict[str, str]:
    """The commit of a backbone from the hub, under its name."""
    if (backbone := settings.get("backbone")) is None or backbone == "none":
        return {}
    if path := settings.get("pretrained"):  # a run, or its models/model.pt
        source = Run.find(path.parents[1] if path.is_file() else path)
        return (
            {backbone: source.record.versions[backbone]}
            if source and backbone in source.record.versions
            else {}
        )
    return {backbone: commit} if (commit := revision_of(backbone)) else {}


def cohort_rows(scans: Sequence[Scan], plan: Mapping[str, str]) -> Rows:
    return [
        {
            "participant_id": scan.participant,
            "label": str(scan.label),
            "split": plan[scan.key],
            "digests": " ".join(scan.digests),
            **{name: cell or "n/a" for name, cell in traits_of(scan).items()},
        }
        for scan in scans
    ]


def write_cohort(run: Run, scans: Sequence[Scan], plan: Mapping[str, str], inherited: Rows) -> None:
    """`inherited` are the scans that the run's starting weights learnt from."""
    names = {scan.key: scan.participant for scan in reversed(scans)}
    rows = [{"participant_id": name, "split": plan[key]} for key, name in reversed(names.items())]
    write_table(run.path / "splits.tsv", rows)
    write_table(run.path / "cohort.tsv", cohort_rows(scans, plan) + inherited)


def write_configs(
    run: Run, files: Mapping[str, Any], train: dict[str, Any], image: Mapping[str, Any]
) -> None:
    """Write the bundle that made the run, with the network, its input and its output spelt out.

    Args:
        files: the bundle's other configs by name, as JSON or as text.
        train: the config as it ran.
        image: what this cohort changes in the metadata of the input.
    """
    metadata, target = as_json(files["metadata.json"]), run.target
    formats = metadata["network_data_format"]
    formats["inputs"]["image"] |= image
    formats["outputs"]["pred"] |= {
        "num_channels": target.outputs,
        "channel_def": protect({str(k): name for k, name in enumerate(target.output_names)}),
    }
    metadata["neurotx"] = protect({"monai_neurotx": __version__, **run.record.to_json()})
    own = {"metadata.json": metadata, "train.json": train}
    network = {"network_def": train["network_def"]} if "network_def" in train else {}
    own |= {name: files[name] | network for name in APPLYING if name in files}
    # The metadata comes first, since it marks the folder as a run.
    for name, content in (own | dict(files) | own).items():
        (write_text if isinstance(content, str) else write_json)(run.path / "configs" / name, content)


def copy_bundle(source: Run, run: Run, train: dict[str, Any]) -> None:
    """Give `run` the configs and arrays of `source`, with its own record and `train.json`."""
    files = {path.name: read_json(path) for path in (source.path / "configs").glob("[!.]*.json")}
    write_configs(run, files, train, {})
    for pattern in ("configs/[!.]*.*", "models/[!.]*.npz", "LICENSE", TABLE):
        for path in source.path.glob(pattern):
            if path.name not in files:
                copy_file(path, run.path / path.relative_to(source.path))
