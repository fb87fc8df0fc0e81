"""Every command and Python example in the README and the manual runs, on small synthetic cohorts.

The pages are followed in the manual's order and in one folder, so an example may use what an earlier one
wrote. The examples run as they are printed, except that `shrunk` makes each job small.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.datasets import load_mni152_template

import monai_neurotx as ntx
from monai_neurotx.api import jobs, request
from monai_neurotx.apps import command
from monai_neurotx.data.demo import write_synthetic_series, write_synthetic_volumes
from monai_neurotx.networks.presets import PRESETS
from monai_neurotx.transforms.template import template_grid

ROOT = Path(__file__).parents[1]
NAV = re.findall(r"(\w+\.md)$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.M)
PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs" / name for name in NAV if name != "architecture.md"),  # which test_manual.py runs
    *sorted(ROOT.glob("bundles/*/docs/README.md")),
]
# An example that holds one of these texts is not run.
NOT_RUN = {
    "make demo": "installs",
    "make test": "runs these tests",
    "source .venv": "needs that installation",
    "pip install": "installs",
    "fetch_abide_pcp": "downloads ABIDE",
    "hf upload": "uploads",
    "#SBATCH": "needs Slurm",
    "torchrun": "starts processes, as test_distributed.py does",
    "neurotx label": "serves until it is stopped, as in test_label_server.py",
    "URL": "needs that server",
}
SIZE, REGIONS = 16, 12


def examples():
    """Each page with its language and text. An example that an earlier page has shown is left out."""
    shown = set()
    for page in PAGES:
        for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
            assert language in ("bash", "python", "json", "text"), f"A block in {page} needs its language."
            if language not in ("bash", "python"):
                continue
            is_script = language == "python" or block.startswith("#!")
            for text in [block] if is_script else block.replace("\\\n", "").splitlines():
                words = tuple(split(text))
                if words and words not in shown:
                    shown.add(words)
                    yield page, language, text


def split(line):
    return shlex.split(re.sub(r"\s#\s.*", "", line))  # a # inside a word is part of an id


def shrunk(bundle, job, given):
    """The settings that make this job small."""
    if job == "preprocess" and bundle == "minit":
        return {"dataset_dir": "head.nii.gz", "img_size": SIZE, "workers": 1}
    if job == "pretrain":
        return {"epochs": 1, "network_def#num_layers": 1, "network_def#sampled_blocks": 2}
    if job not in ("train", "crossval"):
        return {}
    small = {"folds": 2} if job == "crossval" else {}
    if bundle == "minit" and "model" not in given:
        return small | {"network_def#copies": 0, "network_def#with_maps": False}
    if bundle == "multimodal":
        return small | {"model": "t1=intensity_ridge"}
    return small | ({"epochs": 1} if PRESETS[given["model"]].recipe.epochs else {})


def people(folder):
    """The table of a synthetic cohort, with the columns that the manual's examples have."""
    table = pd.read_table(folder / "participants.tsv")
    random = np.random.default_rng([len(table), *folder.name.encode()])  # or they would be the same people
    return table.assign(
        group=table.group.replace("planted", "patient"),
        DX_GROUP=np.where(table.group == "planted", 1, 2),
        age=random.uniform(20, 70, len(table)).round(1),
        sex=random.permutation(np.resize(["F", "M"], len(table))),
    )


def save(table, path):
    table.to_csv(path, sep="\t", index=False)


def write_series(folder, count, seed, ending):
    """As text files that are named after their participants. Returns the table."""
    source = Path(f"source_{folder}")
    write_synthetic_series(source, count, REGIONS, seed=seed)
    Path(folder).mkdir()
    table = people(source)
    for row in table.itertuples():
        np.savetxt(f"{folder}/{row.participant_id}_{ending}", np.load(source / row.image), delimiter="\t")
    return table.drop(columns="image")


def write_volumes():
    """They are prepared already, so that few examples pay for a raw head."""
    write_synthetic_volumes(Path("my_scans"), count=24, size=SIZE)
    save(people(Path("my_scans")).drop(columns="site"), "my_scans/participants.tsv")
    load_mni152_template(resolution=2).to_filename("head.nii.gz")


def write_fmri():
    abide = write_series("abide", 32, 0, "rois_cc200.1D")
    names = {"participant_id": "FILE_ID", "site": "SITE_ID", "age": "AGE_AT_SCAN", "sex": "SEX"}
    abide = abide[[*names, "DX_GROUP"]].rename(columns=names).assign(SUB_ID=abide.index + 50001)
    abide["func_mean_fd"] = np.random.default_rng(1).uniform(0.05, 0.3, len(abide)).round(3)
    abide.to_csv("abide/Phenotypic_V1_0b_preprocessed1.csv", index=False)

    clinic = write_series("clinic", 20, 1, "timeseries.tsv")
    for name, rows in {"participants": clinic, "ten": clinic[:10], "others": clinic[10:]}.items():
        save(rows, f"clinic/{name}.tsv")

    random = np.random.default_rng(0)
    grid = template_grid(REGIONS)
    slabs = np.indices((REGIONS,) * 3, dtype=np.int16)[0] + 1
    nib.Nifti1Image(slabs, grid).to_filename("atlas.nii.gz")
    func = Path("fmriprep/sub-01/func")
    func.mkdir(parents=True)
    bold = nib.Nifti1Image(random.normal(100, 1, (*slabs.shape, 60)).astype(np.float32), grid)
    bold.to_filename(func / "sub-01_task-rest_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz")


def write_study():
    table = write_series("study", 20, 2, "timeseries.tsv").drop(columns="site")
    save(table, "study/participants.tsv")
    write_synthetic_volumes(Path("study/anat"), count=20, size=SIZE, seed=2)
    volumes = np.random.default_rng(0).normal(4000, 300, (len(table), 3))
    pd.DataFrame(volumes, table.participant_id, ["hippocampus", "amygdala", "thalamus"]).to_csv(
        "aseg.tsv", sep="\t"
    )


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The folders that the examples name, with every job made small."""

    def open_config(bundle, job, given):
        return request.open_config(bundle, job, given | shrunk(bundle, job, given))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jobs, "open_config", open_config)
    command.run(["bundles", "bundles"])  # which a clone has
    write_volumes()
    write_fmri()
    write_study()
    # A run of this name stands in for the ready-made model, which needs full-size scans.
    others = Path("other_scans")
    write_synthetic_volumes(others, count=12, size=SIZE, seed=1)
    ages = {"dataset_dir": others, "participants": people(others), "target": "age", "task": "regression"}
    ntx.train("minit", **ages, model="intensity_ridge", output_dir="brain_age")


def run_monai(words, monkeypatch):
    if words[0] == "run":
        given = {name.removeprefix("--"): value for name, value in zip(words[2::2], words[3::2], strict=True)}
        config = Path(given["config_file"])
        for name, value in shrunk(config.parts[-3], config.stem, given).items():
            words += [f"--{name}", str(value)]
    monkeypatch.setattr(sys, "argv", ["monai.bundle", *words])
    runpy.run_module("monai.bundle", run_name="__main__")


def test_every_example_runs(workplace, monkeypatch):
    variables = {page: {} for page in PAGES}
    for page, language, text in examples():
        if any(marker in text for marker in NOT_RUN):
            continue
        try:
            if language == "python":
                exec(text, variables[page])
                continue
            match split(text):
                case ["neurotx", *words]:
                    command.run(words)
                case ["python", "-m", "monai.bundle", *words]:
                    run_monai(words, monkeypatch)
                case _:
                    raise ValueError("This test cannot run such a command. List it in NOT_RUN.")
            for name in re.findall(r"--(?:output_dir|filepath) (\S+)", text):
                assert Path(name).exists()
        except Exception as error:
            error.add_note(f"In {page.relative_to(ROOT)}:\n{text}")
            raise


def test_every_exception_is_needed():
    texts = [text for _, _, text in examples()]
    assert [marker for marker in NOT_RUN if not any(marker in text for text in texts)] == []
