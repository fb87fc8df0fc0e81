"""local.tsv and local_tests.tsv, on synthetic brains that lose tissue with age and have a planted loss."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import monai_neurotx as ntx
from monai_neurotx.data.demo import (
    PLANTED_CENTRE,
    PLANTED_REGIONS,
    planted_ball,
    write_synthetic_inputs,
    write_synthetic_volumes,
)
from monai_neurotx.transforms.template import template_grid

SIZE = 32
QUICK = {"target": "age", "task": "regression", "model": "intensity_ridge"}
AGEING, OFFSET = (30, 20, 20), (30, -70, 0)


def write_cohort(folder, count, patients, seed, offset=0.0):
    """The last scans are the `patients`. Age darkens one ball, and another scanner's `offset` a second."""
    write_synthetic_volumes(
        folder, count, SIZE, seed=seed, severities=2.0 * (np.arange(count) >= count - patients)
    )
    table = pd.read_table(folder / "participants.tsv").drop(columns="site")
    table["participant_id"] = f"s{seed}-" + table.index.astype(str)
    table["group"] = np.where(table.severity > 0, "AD", "Healthy control")
    table["age"] = np.random.default_rng(seed).permutation(np.linspace(25, 75, count)).round(1)
    for row in table.itertuples():
        image = nib.load(folder / row.image)
        shade = 1 - row.age / 250 * planted_ball(SIZE, AGEING) - offset * planted_ball(SIZE, OFFSET)
        nib.save(nib.Nifti1Image(np.float32(image.get_fdata() * shade), image.affine), folder / row.image)
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return table


def nearest(table, point):
    """The rows of the place whose centre is nearest."""
    distance = np.linalg.norm(table[["x", "y", "z"]].to_numpy() - point, axis=1)
    return table[distance == distance.min()].set_index("participant_id")


def local(results):
    return pd.read_table(results.path / "local.tsv")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    write_cohort(folder / "study", 40, 6, 1)
    write_cohort(folder / "elsewhere", 16, 2, 2, offset=0.6)
    return folder


@pytest.fixture(scope="module")
def study(folder):
    return ntx.crossval("minit", dataset_dir=folder / "study", folds=2, output_dir=folder / "run", **QUICK)


def apply(run, folder, output, table=None):
    given = {} if table is None else {"participants": table}
    return ntx.inference(
        "minit", bundle_root=run, dataset_dir=folder / "elsewhere", output_dir=output, **given
    )


def test_a_cross_validation_marks_the_patients_where_they_lack_tissue(study):
    table = local(study)
    assert list(table)[:9] == "participant_id session_id place x y z tissue z_score marked".split()  # noqa: SIM905
    planted = nearest(table, PLANTED_CENTRE)
    patients = [f"s1-{number}" for number in range(34, 40)]
    assert len(planted) == 40 and planted.place.iloc[0].startswith("left middle")
    assert planted.marked[patients].all() and planted.z_score[patients].max() < -5
    assert table.groupby("participant_id").marked.any().drop(patients).mean() <= 0.15
    ageing = nearest(table, AGEING)
    assert ageing.tissue.corr(ageing.age) < -0.8 and abs(ageing.z_score.corr(ageing.age)) < 0.4
    page = (study.path / "report.html").read_text()
    assert "group = Healthy control" in page and planted.place.iloc[0] in page


def test_a_z_score_is_that_of_a_regression_on_the_controls_of_the_other_fold(study):
    place = nearest(local(study), AGEING)
    tested = study.predictions.set_index("participant_id").fold == study.predictions.fold[0]
    reference = place[~tested[place.index] & (place.index.str[3:].astype(int) < 34)]
    scored = place[tested[place.index]].dropna(subset="z_score")
    line = np.polynomial.Polynomial.fit(reference.age, reference.tissue, 1)
    spread = (reference.tissue - line(reference.age)).std(ddof=2)
    wanted = (scored.tissue - line(scored.age)) / spread
    assert np.corrcoef(wanted, scored.z_score)[0, 1] > 0.995
    assert 0.8 < scored.z_score.std() / wanted.std() < 1  # since the line is uncertain too


def test_the_place_that_ages_is_the_one_that_goes_with_age(study):
    tests = pd.read_table(study.path / "local_tests.tsv").set_index("place")
    ageing = nearest(local(study), AGEING)
    found = tests.loc[ageing.place.iloc[0]]
    assert found.p_value == 0.001 and (tests.p_value < 0.05).mean() < 0.1
    assert found.effect == pytest.approx(np.polyfit(ageing.age, ageing.tissue, 1)[0], rel=0.01)


def test_another_scanners_offset_marks_nobody_and_adapt_removes_it(study, folder, tmp_path):
    before = local(apply(study.path, folder, tmp_path / "before"))
    assert nearest(before, OFFSET).z_score.mean() < -4 and not nearest(before, OFFSET).marked.any()
    settings = {"bundle_root": study.path, "dataset_dir": folder / "elsewhere"}
    adapted = ntx.adapt("minit", output_dir=tmp_path / "adapted", **settings)
    after = local(apply(adapted.path, folder, tmp_path / "after"))
    assert abs(nearest(after, OFFSET).z_score.mean()) < 0.5
    for table in (before, after):
        assert list(nearest(table, PLANTED_CENTRE).query("marked").index) == ["s2-14", "s2-15"]
    assert "marks allow for it" in (tmp_path / "before" / "report.html").read_text()
    assert "Each place is corrected" in (tmp_path / "after" / "report.html").read_text()


def test_an_export_scores_alike_and_holds_no_row_for_anyone(study, folder, tmp_path):
    exported = ntx.export("minit", bundle_root=study.path, output_dir=tmp_path / "export")
    assert not list(exported.path.rglob("local*"))
    with np.load(exported.path / "models" / "norms.npz") as norms:
        assert norms["people"] == 34 and not any(34 in values.shape for values in norms.values())
    tables = [local(apply(run.path, folder, tmp_path / str(n))) for n, run in enumerate((study, exported))]
    pd.testing.assert_frame_equal(*tables)


def test_an_unknown_age_is_the_brain_age_and_a_childs_is_not_scored(study, folder, tmp_path):
    people = pd.read_table(folder / "elsewhere" / "participants.tsv")[:3].assign(age=[None, 8, 50])
    results = apply(study.path, folder, tmp_path, people)
    table = nearest(local(results), AGEING)
    assert list(table.age_source) == ["brain_age", "table", "table"]
    assert table.age.iloc[0] == pytest.approx(results.predictions.prediction[0], abs=0.01)
    assert list(table.z_score.isna()) == list(table.marked.isna()) == [False, True, False]


def test_someone_in_the_reference_gets_no_z_score(study, folder, tmp_path):
    results = ntx.inference(
        "minit", bundle_root=study.path, dataset_dir=folder / "study", output_dir=tmp_path
    )
    assert list(nearest(local(results), AGEING).z_score.notna()) == [False] * 34 + [True] * 6


def test_a_run_without_a_reference_goes_on_without_the_table(study, folder, tmp_path):
    shutil.copytree(study.path, tmp_path / "run")
    (tmp_path / "run" / "models" / "norms.npz").unlink()
    results = apply(tmp_path / "run", folder, tmp_path / "out")
    assert len(results.predictions) == 16 and not (results.path / "local.tsv").exists()


def test_an_atlas_gives_its_regions_and_the_run_needs_it_no_more(folder, tmp_path):
    labels = 7 * planted_ball(SIZE) + 3 * planted_ball(SIZE, AGEING)
    nib.save(nib.Nifti1Image(labels.astype("i2"), template_grid(SIZE)), tmp_path / "balls.nii.gz")
    (tmp_path / "names.tsv").write_text("index\tname\n3\t<ageing>\n7\tplanted\n")
    settings = QUICK | {"atlas": tmp_path / "balls.nii.gz", "atlas_labels": tmp_path / "names.tsv"}
    settings |= {"dataset_dir": folder / "study", "target": "group", "task": "classification"}
    with pytest.raises(ntx.InputError, match="registered"):
        ntx.train("minit", preprocess="none", output_dir=tmp_path / "refused", **settings)
    run = ntx.train("minit", output_dir=tmp_path / "run", covariates="age", positive_class="AD", **settings)
    tests = pd.read_table(run.path / "local_tests.tsv").set_index("place")
    assert tests.p_value["planted"] < 0.01 < tests.p_value["<ageing>"] and tests.effect["planted"] < 0
    (tmp_path / "balls.nii.gz").unlink()
    people = pd.read_table(folder / "elsewhere" / "participants.tsv")
    table = local(apply(run.path, folder, tmp_path / "out", people.drop(columns="age")))
    planted = table[table.place == "planted"]
    assert planted[["x", "y", "z"]].iloc[0].tolist() == pytest.approx(PLANTED_CENTRE, abs=2)
    assert np.corrcoef(planted.age[:14], people.age[:14])[0, 1] > 0.8  # the brain age of the places


def test_what_a_cohort_of_patients_shares_is_not_taken_for_their_scanner(folder, tmp_path):
    settings = {"dataset_dir": folder / "study", "target": "group", "model": "intensity_ridge"}
    run = ntx.train("minit", output_dir=tmp_path / "run", **settings)
    write_cohort(tmp_path / "elsewhere", 12, 12, 3)
    assert nearest(local(apply(run.path, tmp_path, tmp_path / "out")), PLANTED_CENTRE).marked.mean() > 0.8


def test_only_planted_connections_survive(series_run):
    tests = pd.read_table(series_run / "local_tests.tsv")
    regions = tests.place.str.extract(r"index (\d+) with index (\d+)").astype(int)
    planted = regions.isin(PLANTED_REGIONS).all(axis=1)
    assert len(tests) == 66 and (tests.p_value[planted] < 0.05).all() and (tests.effect[planted] > 0).all()
    assert not (tests.p_value[~regions.isin(PLANTED_REGIONS).any(axis=1)] < 0.05).any()
    assert not (series_run / "local.tsv").exists()


def test_each_input_has_its_tests_and_repeated_scans_their_icc(tmp_path):
    write_synthetic_inputs(tmp_path / "study", count=48, size=16, regions=12)
    table = pd.read_table(tmp_path / "study" / "participants.tsv").drop(columns="site")
    table["age"] = 20 + table.index % 40
    table["participant_id"] = "p" + (table.index % 40).astype(str)
    table["session_id"] = 1 + table.index // 40
    settings = {"dataset_dir": tmp_path / "study", "participants": table, "inputs": "t1=t1; rest=rest"}
    run = ntx.train(
        "multimodal", target="group", model="t1=intensity_ridge", output_dir=tmp_path / "run", **settings
    )
    tests = pd.read_table(run.path / "local_tests.tsv")
    assert set(tests.input) == {"t1", "rest"} and set(local(run).input) == {"t1"}
    assert "all 40 participants" in (run.path / "report.html").read_text()
    series = [np.load(tmp_path / "study" / path) for path in table.rest]
    first = np.array([np.corrcoef(each[:, 0], each[:, 1])[0, 1] for each in series])
    pairs = np.column_stack([first[:8], first[40:]])
    between, within = 2 * pairs.mean(1).var(ddof=1), pairs.var(1, ddof=1).mean()
    icc = tests.set_index("place").icc["index 0 with index 1"]
    assert icc == pytest.approx((between - within) / (between + within), abs=1e-3)


def test_ages_in_months_are_compared_with_the_reference_in_years(study, folder, tmp_path):
    table = pd.read_table(folder / "elsewhere" / "participants.tsv")
    table = table.assign(age_months=12 * table.age, image=f"{folder}/elsewhere/" + table.image)
    table.drop(columns="age").to_csv(tmp_path / "months.csv", index=False)
    years = local(apply(study.path, folder, tmp_path / "years"))
    months = local(apply(study.path, folder, tmp_path / "months", tmp_path / "months.csv"))
    pd.testing.assert_frame_equal(months, years, atol=0.002)
