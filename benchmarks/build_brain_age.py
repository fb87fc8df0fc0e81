"""Rebuild the ready-made model `brain_age`, and print its errors with each cohort left out in turn.

    python benchmarks/build_brain_age.py DATA [--cache_dir CACHE]

DATA has the folders ixi, ixi_guys, ds002748 and ds000228. Each holds raw or prepared heads, and a
participants.tsv with sex, age and image. The model's card and licence are kept, so bring the card up to date.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import monai_neurotx as ntx
from monai_neurotx.api.request import open_config
from monai_neurotx.bundle.config import Config
from monai_neurotx.io.tables import write_table
from monai_neurotx.members.prediction_intervals import errors_of
from monai_neurotx.members.restoring import member_of
from monai_neurotx.runs.locating import READY_MADE
from monai_neurotx.runs.run import ERRORS, WEIGHTS, Run
from monai_neurotx.runs.vetting import READ
from monai_neurotx.utils.files import copy_file
from monai_neurotx.workflows.steps.local import study_local

COHORTS = ("ixi", "ixi_guys", "ds002748", "ds000228")  # whose licences allow it
ADULT = 18


def read_cohort(data: Path, name: str) -> pd.DataFrame:
    table = pd.read_table(data / name / "participants.tsv")
    images = [(data / name / image).absolute() for image in table.image]
    return table[["participant_id", "sex", "age"]].assign(site=name, image=images)


def leave_each_cohort_out(config: Config, run: Run) -> pd.DataFrame:
    """Each scan's age, and its prediction by a model that met nobody of its cohort."""
    subjects = config.component("cohort").subjects(config.component("preprocessing"), "train", "val")
    member = member_of(run.network())
    tables = []
    for name in COHORTS:
        member.fit_head(subjects.subset([scan for scan in subjects.scans if scan.site != name]), run.target)
        tested = subjects.subset([scan for scan in subjects.scans if scan.site == name])
        predictions = run.target.decode(member.decision_function(tested))[:, 0]
        ages = run.target.values(scan.label for scan in tested.scans)
        tables.append(pd.DataFrame({"cohort": name, "age": ages, "prediction": predictions}))
    return pd.concat(tables)


def errors_in(table: pd.DataFrame) -> dict[str, np.ndarray]:
    errors = errors_of(table.age.to_numpy(), table.prediction.to_numpy())
    return errors | {"cohorts": np.array(table.cohort.nunique())}


def show(left_out: pd.DataFrame) -> None:
    """A cohort's intervals come from the errors in the other three."""
    children = left_out[left_out.age < ADULT]
    gaps = children.prediction - children.age
    print(
        f"{len(gaps)} children, from adults alone: error {gaps.abs().mean():.2f}, offset {gaps.mean():+.2f}"
    )
    left_out = left_out[left_out.age >= ADULT]
    for name, rows in left_out.groupby("cohort", sort=False):
        gaps = rows.prediction - rows.age
        half_width = errors_in(left_out[left_out.cohort != name])["half_width"]
        print(
            f"{name}, {len(rows)} adults: error {gaps.abs().mean():.2f}, offset {gaps.mean():+.2f}, "
            f"r {rows.age.corr(rows.prediction):.2f}; intervals of {2 * half_width:.1f} hold "
            f"{(gaps.abs() <= half_width).mean():.0%}"
        )
    print(f"The shipped intervals are {2 * errors_in(left_out)['half_width']:.1f} years wide.")


def pack(run: Run, exported: Path, folder: Path) -> None:
    """The export, made small, with the digests by which it knows its public scans again."""
    shutil.rmtree(folder / "models")
    for name in (*READ, WEIGHTS, "metrics.json"):
        copy_file(exported / name, folder / name)
    for path in exported.glob("models/*.npz"):
        arrays = dict(np.load(path))
        if path.name == "reference.npz":  # the mean brain behind saliency compresses once it is rounded
            arrays["mean"] = np.round(arrays["mean"] * 256) / 256
        np.savez_compressed(folder / "models" / path.name, **arrays)
    rows = [
        {"participant_id": f"public-scan-{number}", "label": "n/a", "split": "train", "digests": digests}
        for number, digests in enumerate(sorted(row["digests"] for row in run.rows))
    ]
    write_table(folder / "cohort.tsv", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache_dir", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        table = pd.concat([read_cohort(args.data, name) for name in COHORTS])
        table.to_csv(scratch / "participants.tsv", sep="\t", index=False)
        settings = {"target": "age", "task": "regression", "model": "anatomy_ridge"}
        settings |= {"dataset_dir": scratch, "output_dir": scratch / "run", "cache_dir": args.cache_dir}
        config = open_config("minit", "train", settings, tested=False)
        run = Run.open(config.run())
        left_out = leave_each_cohort_out(config, run)
        show(left_out)
        # All the children come from one cohort, so the intervals and the local norms are the adults'.
        run.store({ERRORS: errors_in(left_out[left_out.age >= ADULT])})
        study = config.component("cohort").study
        study.cohort.scans = [scan for scan in study.cohort.scans if float(scan.label) >= ADULT]
        study_local(study, {"": run}, run.path)
        exported = ntx.export("minit", bundle_root=run.path, output_dir=scratch / "exported")
        pack(run, exported.path, READY_MADE / "brain_age")


if __name__ == "__main__":
    main()
