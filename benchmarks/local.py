"""How well local z-scores find removed tissue, how often they mark the healthy, and whether a rescan agrees.

    python benchmarks/local.py PREPARED ABIDE

`PREPARED` holds what `neurotx preprocess minit` makes of ixi, ixi_guys, ds002748, ds000228 and oasis, in
folders of those names. `ABIDE` is the unpacked cohort, whose labels are shuffled. The other studies are
synthetic.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.model_selection import KFold

import monai_neurotx as ntx
from monai_neurotx.evaluation.local_tests import association_tests
from monai_neurotx.evaluation.norms import Norms
from monai_neurotx.modalities.volumes.places import Places
from monai_neurotx.transforms.template import template_grid
from monai_neurotx.workflows.steps.local import applied_local, study_local

COHORTS = ("ixi", "ixi_guys", "ds002748", "ds000228", "oasis")
RADIUS_MM = 22
PLANTED = 140  # of a cohort, at most
# Eroding moves every border between tissue and fluid inwards by one voxel, which is 2.4 to 3 mm.
THINNINGS = {
    "eroded (26 neighbours)": lambda image: ndimage.grey_erosion(image, size=3),
    "eroded (6 neighbours)": lambda image: ndimage.grey_erosion(
        image, footprint=ndimage.generate_binary_structure(3, 1)
    ),
    "30% darker": lambda image: 0.7 * image,
    "20% darker": lambda image: 0.8 * image,
}


def measure(folder: Path, places: Places) -> pd.DataFrame:
    """The adults, with their `tissue`, and with that of each thinning in a `ball` at a random brain voxel."""
    table = pd.read_table(folder / "participants.tsv").query("age >= 18").reset_index(drop=True)
    points = nib.affines.apply_affine(template_grid(), np.moveaxis(np.indices(places.labels.shape), 0, -1))
    random = np.random.default_rng(0)
    rows = []
    for name in table.image:
        image = nib.load(folder / name).get_fdata(dtype=np.float32)
        volumes = {"tissue": image}
        ball = np.linalg.norm(points - random.choice(points[places.labels > 0]), axis=-1) < RADIUS_MM
        if len(rows) < PLANTED:
            volumes |= {kind: np.where(ball, thin(image), image) for kind, thin in THINNINGS.items()}
        row = {kind: places.tissue(volume) for kind, volume in volumes.items()}
        rows.append(row | {"ball": np.isin(np.arange(len(places.names)) + 1, places.labels[ball])})
    return table.join(pd.DataFrame(rows)).assign(site=folder.name)


def inputs(people: pd.DataFrame, kind: str = "tissue") -> tuple[np.ndarray, ...]:
    return np.stack(people[kind]), people.age.to_numpy(float), people.sex.to_numpy(str)


def fit(people: pd.DataFrame) -> Norms:
    return Norms.fit(*inputs(people), people.site.to_numpy(str))


def outcomes(norms: Norms, people: pd.DataFrame, alone: bool = False) -> pd.DataFrame:
    """For each person: any mark when healthy, and whether each thinning is found and marked."""

    def scored(some: pd.DataFrame, kind: str) -> tuple[np.ndarray, np.ndarray]:
        z = norms.z_scores(*inputs(some, kind))
        return z, norms.marks(z, z[:0] if alone else z)

    people = people[norms.covers(people.age)]
    found = pd.DataFrame({"healthy marked": scored(people, "tissue")[1].any(1)}, people.index)
    people = people.dropna(subset=list(THINNINGS))
    rows = np.arange(len(people))
    for kind in THINNINGS:
        z, marks = scored(people, kind)
        fell = (z - scored(people, "tissue")[0]).argmin(1)
        found.loc[people.index, f"{kind}: overlaps"] = np.stack(people.ball)[rows, fell] * 1.0
        found.loc[people.index, f"{kind}: marked"] = (marks[rows, fell] < 0) * 1.0
    return found


def held_out(people: pd.DataFrame) -> pd.DataFrame:
    """Five folds at one scanner, as `crossval` scores them."""
    found = []
    for train, test in KFold(5, shuffle=True, random_state=0).split(people):
        reference = people.iloc[train]
        found.append(outcomes(fit(reference).adapted(*inputs(reference)), people.iloc[test]))
    return pd.concat(found)


def rescans(norms: Norms, oasis: pd.DataFrame) -> str:
    z = norms.z_scores(*inputs(oasis))
    z -= np.nanmean(z, 0)
    same = oasis.person.to_numpy()[:, None] == oasis.person.to_numpy()
    r = np.corrcoef(z)
    between = r[np.triu(~same)]
    return (
        f"rescans {r[np.triu(same, 1)].round(3)}; between people {np.nanmean(between):.2f} on average, "
        f"at most {np.nanmax(between):.2f}"
    )


def simulated_study(random: np.random.Generator, families: bool, sites: bool, effect: float) -> np.ndarray:
    """The p-values of 190 connections of 20 regions in 100 families or people. The first has the `effect`."""
    family = np.repeat(np.arange(100), random.choice([1, 2, 4], 100) if families else 1)
    site = random.integers(3 if sites else 1, size=100)
    label = random.random(100) < np.array([0.5, 0.1, 0.9])[site]  # at random within a site, by family
    site_mixing, family_mixing = (random.normal(0, 0.06, (count, 20, 20)) for count in (3, 100))
    values = []
    for index in family:
        mixing = np.eye(20) + site_mixing[site[index]] + family_mixing[index]
        mixing[1, 0] += effect * label[index]
        series = mixing @ random.normal(size=(20, (60, 300, 200)[site[index]]))
        values.append(np.corrcoef(series)[np.tril_indices(20, -1)])
    tested = label[family, None].astype(float)
    found = association_tests(np.array(values), tested, tested[:, :0], site[family].astype(str), family)
    return found["p_value"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("abide", type=Path)
    args = parser.parse_args()
    places = Places.create(64)
    report({name: measure(args.prepared / name, places) for name in COHORTS})
    studies(args.abide)
    age = {"target": "age", "task": "regression", "dataset_dir": args.prepared / "ixi"}
    for model in ("intensity_ridge", "anatomy_ridge"):
        time_share(ntx.crossval, "minit", model=model, **age)
    time_share(ntx.inference, "minit", bundle_root="brain_age", dataset_dir=args.prepared / "oasis")
    for model in ("connectome_ridge", "mhatc_plus"):
        time_share(ntx.crossval, "mhatc", model=model, dataset_dir=args.abide)


def time_share(job: Any, bundle: str, **settings: Any) -> None:
    """The CPU seconds of a job in this process, and those that go into its local tables and pictures."""
    spent = []

    def timed(function: Any) -> Any:
        def call(*args: Any) -> Any:
            start = time.process_time()
            result = function(*args)
            spent.append(time.process_time() - start)
            return result

        return call

    with (
        tempfile.TemporaryDirectory() as folder,
        patch("monai_neurotx.workflows.steps.pooling.study_local", timed(study_local)),
        patch("monai_neurotx.workflows.inference.applied_local", timed(applied_local)),
        patch.object(Places, "draw", timed(Places.draw)),
    ):
        start = time.process_time()
        job(bundle, output_dir=Path(folder, "out"), workers=1, **settings)
    whole = time.process_time() - start
    print(f"{job.__name__} {settings}: {sum(spent):.1f} of {whole:.1f} CPU seconds are local")


def shuffled_abide(folder: Path, random: np.random.Generator) -> float:
    """The share of false alarms with 30 regions of 300 people, whose labels follow only their site."""
    table = pd.read_csv(next(folder.rglob("Phenotypic*.csv"))).set_index("FILE_ID")
    files = sorted(folder.rglob("*_rois_cc200.1D"))[::3][:300]
    site = table.SITE_ID[[path.name.removesuffix("_rois_cc200.1D") for path in files]].to_numpy(str)
    with np.errstate(invalid="ignore"):
        values = np.array(
            [np.corrcoef(np.loadtxt(path).T[:180:6])[np.tril_indices(30, -1)] for path in files]
        )
    sites = np.unique(site, return_inverse=True)[1]
    alarms = []
    for _ in range(200):
        label = (random.random(len(site)) < random.uniform(0.05, 0.95, sites.max() + 1)[sites])[:, None] * 1.0
        found = association_tests(values, label, label[:, :0], site, np.arange(len(site)))
        alarms.append(found["p_value"].min() < 0.05)
    return float(np.mean(alarms))


def studies(abide: Path) -> None:
    random = np.random.default_rng(0)
    print(f"ABIDE with random labels: false alarms {shuffled_abide(abide, random):.1%}")
    for families, sites in ((False, False), (True, False), (False, True), (True, True)):
        null = [simulated_study(random, families, sites, 0).min() < 0.05 for _ in range(200)]
        planted = [simulated_study(random, families, sites, 0.2)[0] < 0.05 for _ in range(20)]
        print(
            f"{families=}, {sites=}: false alarms {np.mean(null):.1%}, planted found {np.mean(planted):.0%}"
        )


def report(cohorts: dict[str, pd.DataFrame]) -> None:
    table = {f"{name}, five folds": held_out(cohorts[name]) for name in ("ixi", "ixi_guys")}
    for name, people in cohorts.items():
        references = {"the others": [other for other in cohorts if other not in (name, "oasis")]}
        references |= {} if name == "ixi" else {"ixi": ["ixi"]}
        for title, chosen in references.items():
            norms = fit(pd.concat([cohorts[other] for other in chosen]))
            table[f"{name} from {title}, together"] = outcomes(norms, people)
            table[f"{name} from {title}, each alone"] = outcomes(norms, people, alone=True)
            if len(people) > 30:
                controls = people.sample(20, random_state=0)
                adapted = norms.adapted(*inputs(controls))
                table[f"{name} from {title}, adapted on 20"] = outcomes(adapted, people.drop(controls.index))
            if name == "oasis":
                print(f"oasis from {title}: {rescans(norms, people)}")
    shares = pd.DataFrame({title: {"scans": len(found), **found.mean()} for title, found in table.items()}).T
    print(shares.round(2).to_csv(sep="\t"))


if __name__ == "__main__":
    main()
