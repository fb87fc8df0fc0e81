import json
import pickle

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import monai_neurotx as ntx

# The others need a matrix of features, which no scan is.
CHECKS = (
    "estimator_cloneable estimator_repr estimator_tags_renamed valid_tag_types no_attributes_set_in_init "
    "parameters_default_constructible get_params_invariance set_params mixin_order estimators_unfitted "
    "do_not_raise_errors_in_init_or_set_params"
)


def scans_of(folder):
    table = pd.read_table(folder / "participants.tsv")
    return [folder / name for name in table.image], table


@pytest.fixture(scope="module")
def fitted(series_cohort):
    paths, table = scans_of(series_cohort)
    return ntx.ScanClassifier(epochs=1).fit(paths[:40], table.group[:40])


@pytest.mark.parametrize("kind", ["ScanClassifier", "ScanRegressor"])
def test_scikit_learns_checks_that_apply(kind):
    for name in CHECKS.split():
        getattr(estimator_checks, f"check_{name}")(kind, getattr(ntx, kind)(model="mhatc_plus"))


def test_paths_arrays_a_pickle_and_the_saved_run_agree(fitted, series_cohort, tmp_path):
    paths, table = scans_of(series_cohort)
    new = paths[:39:-1]  # against the order of their names
    assert fitted.predict(new).tolist() == table.group[:39:-1].tolist()
    wanted = fitted.predict_proba(new)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(fitted)).predict_proba([*map(np.load, new)]), wanted, atol=1e-5
    )
    np.testing.assert_allclose(fitted.predict_proba([new[0], new[1], new[0]]), wanted[[0, 1, 0]], atol=1e-5)
    run = ntx.open_run(fitted.save(tmp_path / "run"))
    found = run.predict(new)
    assert found.participant_id.tolist() == table.participant_id[:39:-1].tolist()
    np.testing.assert_allclose(found.prob_planted, wanted[:, 1], atol=1e-5)
    with pytest.raises(ntx.InputError, match="already holds"):
        fitted.save(run)


def test_a_saved_run_learnt_from_every_scan_and_is_evaluated_and_exported(fitted, series_cohort, tmp_path):
    run, table = fitted.save(tmp_path / "run"), scans_of(series_cohort)[1].rename(columns={"group": "target"})
    assert pd.read_table(run.path / "splits.tsv").split.value_counts().to_dict() == {"train": 36, "val": 4}
    given = {"dataset_dir": series_cohort, "output_dir": tmp_path / "scored"}
    with pytest.raises(ntx.InputError, match="learnt from 40"):
        ntx.evaluate("mhatc", bundle_root=run, participants=table, **given)
    exported = ntx.export("mhatc", bundle_root=run, output_dir=tmp_path / "exported")
    scored = ntx.evaluate("mhatc", bundle_root=exported, participants=table[40:], **given).metrics
    assert (scored["test"]["auc"], scored["baselines"]["tangent_ridge"]["auc"]) == (1, 1)
    assert "no score of its own" in (exported.path / "docs" / "README.md").read_text()


def test_a_pipeline_is_searched_and_cross_validated_on_arrays(series_cohort):
    paths, table = scans_of(series_cohort)
    series, labels = (
        np.array([np.load(path)[:80].T for path in paths[:24]]),
        np.where(table.group[:24] == "planted", 1, -1),
    )
    pipeline = make_pipeline(FunctionTransformer(lambda X: X.swapaxes(1, 2)), ntx.ScanClassifier(epochs=1))
    search = GridSearchCV(
        pipeline, {"scanclassifier__model": ["mhatc_plus"]}, scoring="roc_auc", cv=2, error_score="raise"
    )
    assert search.fit(series, labels).best_score_ > 0.9
    assert search.classes_.tolist() == [-1, 1]


def test_a_regressor_learns_from_volumes_as_arrays_with_groups(volume_cohort):
    paths, table = scans_of(volume_cohort)
    volumes, model = (
        [nib.load(path).get_fdata() for path in paths],
        ntx.ScanRegressor(model="minit_small", epochs=1),
    )
    scores = cross_val_score(
        model,
        volumes,
        table.severity,
        cv=[(range(30), range(30, 40))],
        params={"groups": np.arange(40) // 2},
        error_score="raise",
    )
    assert scores[0] > 0.7


def test_bad_input_is_named(series_cohort):
    (paths, table), model = scans_of(series_cohort), ntx.ScanClassifier(epochs=1)
    for changed, scans, labels, message in [
        ({"model": "mhatc_pluss"}, paths, table.group, "nearest is 'mhatc_plus'"),
        ({"settings": {"folds": 2}}, paths, table.group, "takes no folds"),
        ({"model": "minit_small"}, np.ones((4, 9, 9)), [0, 1, 0, 1], "suit the model"),
        ({}, [*paths[1:], "gone.1D"], table.group, "gone.1D does not exist"),
        ({}, paths, ["a", "b", "n/a", "a", "b"] * 10, "n/a read as missing"),
        ({}, paths, table.group[1:], "inconsistent numbers of samples"),
        ({}, paths, table.severity, "Unknown label type"),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(model).set_params(**changed).fit(scans, labels)
    with pytest.raises(NotFittedError):
        model.predict(paths)


def test_a_grid_from_numpy_reaches_the_network(series_cohort, tmp_path):
    paths, table = scans_of(series_cohort)
    settings = {"network_def#num_layers": np.arange(1, 3)[1], "batch_size": np.int64(16)}
    run = (
        ntx.ScanClassifier(model="mhatc", epochs=1, settings=settings).fit(paths, table.group).save(tmp_path)
    )
    stored = json.loads((run.path / "configs/train.json").read_text())
    assert (stored["network_def"]["num_layers"], stored["batch_size"]) == (2, 16)


def test_in_a_bootstrap_sample_a_scan_counts_as_often_as_it_was_drawn(series_cohort):
    paths, _ = scans_of(series_cohort)
    noise = np.random.default_rng(0).normal(size=len(paths))  # which only a scan's own weight can explain
    drawn = [*range(30), *[0] * 30]
    model = ntx.ScanRegressor(model="connectome_ridge")
    once = clone(model).fit(paths[:30], noise[:30]).predict(paths[:1] * 2)
    often = model.fit([paths[row] for row in drawn], noise[drawn]).predict(paths[:1] * 2)
    assert once[0] == once[1] and abs(often[0] - noise[0]) < abs(once[0] - noise[0])


def test_a_dataframe_gives_the_sites_for_harmonise(series_cohort, tmp_path):
    paths, table = scans_of(series_cohort)
    people = pd.DataFrame({"image": paths, "scanner": table.site})
    model = ntx.ScanClassifier(model="connectome_ridge", harmonise="scanner").fit(
        people[:40], table.group[:40]
    )
    assert model.score(people[40:], table.group[40:]) >= 0.9
    with pytest.raises(ntx.InputError, match="harmonised by scanner"):
        model.predict(paths[40:])
