"""What every member must do. A new one is added to `MEMBERS`."""

import copy
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.linalg import logm
from sklearn.linear_model import Ridge as TheirRidge

from monai_neurotx.data.phenotypes.target import Target
from monai_neurotx.data.study.cohort import Batch, Scan
from monai_neurotx.members.base import HeldOut, decisions
from monai_neurotx.members.combinations import Average, SiteCorrected, Stack
from monai_neurotx.members.features import TableRidge, WithFeatures
from monai_neurotx.members.linear.fitting import PENALTIES
from monai_neurotx.members.restoring import member_of, trainable
from monai_neurotx.members.ridge import Ridge
from monai_neurotx.members.site import Site
from monai_neurotx.members.tangent import TangentRidge
from monai_neurotx.members.trivial_baselines import Constant, CovariateRidge, LevelMeans
from monai_neurotx.networks import create_network
from monai_neurotx.utils.arrays import load_arrays, save_arrays
from monai_neurotx.views.connectivity import Correlations, Covariances
from monai_neurotx.views.subjects import Subjects
from monai_neurotx.views.volumes import TissueMaps, Voxels

COUNT, TRAINING, VALIDATION = 60, 40, 8
TARGETS = {"classes": Target("y", ("a", "b"), "b"), "number": Target("y", mean=3.0, spread=2.0)}
TINY_DINO = {"backbone": None, "num_layers": 1, "hidden_size": 8, "mlp_dim": 8, "num_heads": 1}


def cohort(kind, target, signal=True):
    """Every input shows `truth`, which is the class or the standardised number."""
    random = np.random.default_rng(0)
    truth = np.arange(COUNT) % 2 * 2.0 - 1 + (0 if target.classes else random.normal(0, 0.2, COUNT))
    shown = truth if signal else random.permutation(truth)
    if kind == "series":
        images = random.normal(size=(COUNT, 6, 80))
        images[:, 0] += shown[:, None] * images[:, 1]
    else:
        images = 1 + 0.05 * random.normal(size=(COUNT, 1, 16, 16, 16))
        images[..., 4:12, 4:12, 4:12] += 0.2 * shown[:, None, None, None, None]
    table = np.column_stack([1000 * (shown + random.normal(0, 0.3, COUNT)), random.normal(size=COUNT)])
    table[::7, 1] = np.nan
    labels = ["ab"[int(value > 0)] if target.classes else str(3 + 2 * value) for value in truth]
    scans = [Scan(str(n), Path(), {"site": "xy"[int(shown[n] > 0)]}, labels[n]) for n in range(COUNT)]
    return Subjects.of(
        scans,
        lambda scan: torch.tensor(images[int(scan.key)]).float(),
        features=lambda own: torch.tensor(table[[int(scan.key) for scan in own]]),
        covariates=lambda own: [{"age": table[int(scan.key), 0]} for scan in own],
    )


def network(name, training, target, **options):
    """Its transformer keeps its first weights, so that only the member's own fitting is under test."""
    torch.manual_seed(0)
    member = trainable(create_network(name, num_classes=target.outputs, **options).eval())
    member.before_training(training, None)
    member.fit_statistics(training)
    validation = training.subset(training.scans[-VALIDATION:])
    member.train = lambda: HeldOut(validation.scans, member.decision_function(validation))
    member.validation = validation.scans
    return member


def corrected(training, target):
    """Of a ridge model that was fitted on other series."""
    other = cohort("series", target).subset(cohort("series", target).scans[TRAINING:])
    return SiteCorrected(Ridge(Correlations("r")).fit(other, target), Site(training.scans, target, [], None))


# name: (the kind of scan, a function of the training subjects and the target that builds it)
MEMBERS = {
    "voxel ridge": ("volumes", lambda *_: Ridge(Voxels("voxel"))),
    "tissue ridge": ("volumes", lambda *_: Ridge(TissueMaps("tissue"))),
    "pearson ridge": ("series", lambda *_: Ridge(Correlations("pearson"))),
    "tangent ridge": ("series", lambda *_: TangentRidge(Covariances("tangent"))),
    "table ridge": ("series", lambda *_: TableRidge(["a", "b"])),
    "covariates": ("series", lambda *_: CovariateRidge()),
    "site means": ("series", lambda _, target: LevelMeans("site", target)),
    "constant": ("series", lambda _, target: Constant(target)),
    "mhatc": ("series", lambda *own: network("mhatc", *own, num_regions=6, num_layers=1)),
    "mhatc_plus": ("series", lambda *own: network("mhatc_plus", *own, num_regions=6)),
    "minit_small": ("volumes", lambda *own: network("minit_small", *own, img_size=16)),
    "minit_dino": ("volumes", lambda *own: network("minit_dino", *own, img_size=16, **TINY_DINO)),
    "minit_robust": (
        "volumes",
        lambda *own: network("minit_robust", *own, img_size=16, copies=1, **TINY_DINO),
    ),
    "connectome_ridge": ("series", lambda *own: network("connectome_ridge", *own, num_regions=6)),
    "intensity_ridge": ("volumes", lambda *own: network("intensity_ridge", *own, img_size=16)),
    "stack": ("series", lambda *_: Stack([Ridge(Correlations("pearson")), TableRidge(["a", "b"])])),
    "with features": (
        "series",
        lambda *own: WithFeatures(network("mhatc_plus", *own, num_regions=6), ["a", "b"]),
    ),
    "average": ("series", lambda *_: Average([Ridge(Correlations("pearson")) for _ in range(3)])),
    "site corrected": ("series", corrected),
}
LEARNS_NOTHING = ("constant", "mhatc")
NEEDS_A_TABLE = ("covariates", "site means", "constant")  # so it is no module


class Case:
    def __init__(self, name, task, signal=True):
        kind, self.build = MEMBERS[name]
        self.name, self.target = name, TARGETS[task]
        everyone = cohort(kind, self.target, signal)
        self.training, self.new = (
            everyone.subset(part) for part in (everyone.scans[:TRAINING], everyone.scans[TRAINING:])
        )
        self.member = self.build(self.training, self.target).fit(self.training, self.target)
        self.outputs = self.member.decision_function(self.new)

    def agreement(self, scans, outputs):
        """The correlation of outputs with the labels."""
        decoded = self.target.decode(outputs)[:, -1]
        return (
            np.corrcoef(decoded, self.target.values(s.label for s in scans))[0, 1] if np.ptp(decoded) else 0
        )


@pytest.fixture(scope="module", params=[(n, t) for n in MEMBERS for t in TARGETS], ids="-".join)
def case(request):
    return Case(*request.param)


def test_it_learns_what_its_input_shows_on_the_targets_scale(case):
    assert case.outputs.shape == (COUNT - TRAINING, case.target.outputs)
    decoded, truth = case.target.decode(case.outputs), case.target.values(s.label for s in case.new.scans)
    assert np.isfinite(decoded).all()
    if case.name not in LEARNS_NOTHING:
        assert (
            (decoded.argmax(1) == truth).mean() > 0.85
            if case.target.classes
            else np.abs(decoded[:, 0] - truth).mean() < 1
        )


def test_a_subjects_outputs_depend_on_no_label_and_on_nobody_else(case):
    unlabelled = [replace(scan, label=None) for scan in case.new.scans]
    np.testing.assert_allclose(
        case.member.decision_function(case.new.subset(unlabelled[::-1])), case.outputs[::-1], atol=1e-5
    )
    np.testing.assert_allclose(
        case.member.decision_function(case.new.subset(unlabelled[:1])), case.outputs[:1], atol=1e-5
    )


def test_its_state_restores_it_through_a_file(case, tmp_path):
    save_arrays(case.member.state(), tmp_path / "state.npz")
    fresh = case.build(case.training, case.target).load_state(load_arrays(tmp_path / "state.npz"))
    for module in fresh.networks():
        module.use_linear = True  # which `network` has switched off for a training
    np.testing.assert_allclose(fresh.decision_function(case.new), case.outputs, atol=1e-5)


def test_its_module_gives_the_same_for_a_batch_and_has_gradients(case):
    if case.name in NEEDS_A_TABLE:
        pytest.skip("it reads the participants table")
    images, module = case.new["image"].clone().requires_grad_(), case.member.module()
    outputs = module(images, case.new["features"]) if "columns" in case.member.state() else module(images)
    np.testing.assert_allclose(outputs.detach(), case.outputs, atol=1e-3)
    assert not case.member.reads_images or torch.autograd.grad(outputs[:, 0].sum(), images)[0].any()


def test_held_out_outputs_show_a_signal_and_not_the_labels(case):
    held = case.member.held_out(case.training, case.target)
    assert {scan.key for scan in held.scans} <= {scan.key for scan in case.training.scans}
    if case.name not in (*LEARNS_NOTHING, "site corrected"):
        assert case.agreement(held.scans, held.outputs) > 0.7
        noise = Case(case.name, "classes" if case.target.classes else "number", signal=False)
        held = noise.member.held_out(noise.training, noise.target)
        assert noise.agreement(held.scans, held.outputs) < 0.45  # fitted outputs of most would reach 0.9


@pytest.mark.parametrize("name", ["mhatc_plus", "minit_small", "minit_dino"])
def test_a_linear_path_is_scikit_learns_ridge_on_its_features_and_the_parts_add_up(name):
    case = Case(name, "number")
    module = case.member.network
    with torch.no_grad():
        known, new = (module.linear_features(part["image"]).double() for part in (case.training, case.new))
        scale = module.feature_scale(known.std(0, correction=0))
    known, new = (known * scale).numpy(), (new * scale).numpy()
    truth = [case.target.encode(scan.label) for scan in case.training.scans]
    theirs = [TheirRidge(each * known.var(0).sum()).fit(known, truth).predict(new) for each in PENALTIES]
    parts = decisions(case.member.parts(), case.new)
    linear, share = parts["linear_path"][:, 0], module.share.item()
    if name == "minit_dino":  # its two ridge models are stretched along one line
        theirs = [np.polyval(np.polyfit(each, linear, 1), each) for each in theirs]
    assert min(np.abs(each - linear).max() for each in theirs) < 2e-3
    np.testing.assert_allclose(
        (1 - share) * parts["linear_path"] + share * parts["transformer"], case.outputs, atol=1e-3
    )


def test_the_tangent_features_of_mhatc_plus_are_nearly_the_matrix_logarithm():
    case = Case("mhatc_plus", "classes")
    module, series = case.member.network, case.new["image"][:1]
    unit = series[0].double().numpy() / np.linalg.norm(series[0], axis=1, keepdims=True)
    whitening = module.whitening.double().numpy()
    wanted = logm(whitening @ (unit @ unit.T + np.eye(6)) / 2 @ whitening)[np.triu_indices(6, 1)]
    np.testing.assert_allclose(module.linear_features(series)[0, :15], wanted, rtol=0.03, atol=1e-3)


def test_a_fitted_network_is_restored_from_its_module_even_through_pickle():
    case = Case("minit_dino", "classes")
    restored = member_of(pickle.loads(pickle.dumps(copy.deepcopy(case.member.network))))
    np.testing.assert_allclose(restored.decision_function(case.new), case.outputs, atol=1e-6)


@pytest.mark.parametrize("name", ["minit_small", "minit_dino", "minit_robust", "table ridge"])
def test_under_harmonise_a_sites_offset_is_removed_and_the_state_holds_that(name, tmp_path):
    (kind, build), target = MEMBERS[name], TARGETS["number"]
    plain = cohort(kind, target)
    scans = [replace(scan, batch=Batch("xy"[int(scan.key) // 2 % 2], {})) for scan in plain.scans]

    def shifted(own, name):
        """Site y shows the signal's own pattern, as if its labels were 2 higher."""
        values = plain.subset(own)[name].clone()
        at_y = torch.tensor([scan.batch.site == "y" for scan in own])
        values[(at_y, 0) if name == "features" else (at_y, ..., *[slice(4, 12)] * 3)] += (
            1000 if name == "features" else 0.2
        )
        return values

    read = "features" if name == "table ridge" else "image"
    everyone = Subjects(scans, {**plain.readers, read: lambda own: shifted(own, read)})
    training, new = everyone.subset(scans[:TRAINING]), everyone.subset(scans[TRAINING:])
    member = build(training, target).fit(training, target)
    outputs = member.parts().get("linear_path", member).decision_function(new)[:, 0]
    errors = outputs - [target.encode(scan.label) for scan in new.scans]
    at_y = np.array([scan.batch.site == "y" for scan in new.scans])
    assert abs(errors[at_y].mean() - errors[~at_y].mean()) < 0.5  # of 1, since ComBat shrinks its estimate
    save_arrays(member.state(), tmp_path / "state.npz")
    fresh = build(training, target).load_state(load_arrays(tmp_path / "state.npz"))
    for module in fresh.networks():
        module.use_linear = True
    np.testing.assert_allclose(fresh.decision_function(new), member.decision_function(new), atol=1e-4)
