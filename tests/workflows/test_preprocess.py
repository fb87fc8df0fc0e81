import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from monai_neurotx.transforms import ExtractTimeSeries, ExtractTimeSeriesd, LoadTimeSeries
from monai_neurotx.utils.errors import InputError


def table(path):
    return pd.read_csv(path, sep="\t")


def painted(labels, signals):
    """A 4D array in which each region carries its row of `signals`."""
    return np.vstack([np.zeros(signals.shape[1]), signals]).astype(np.float32)[labels]


@pytest.fixture
def atlas(tmp_path):
    """Three slabs, labelled 5, 9 and 20, of which the middle one is one voxel thin."""
    slabs = np.broadcast_to(np.array([1, 1, 1, 2, 3, 3, 3, 3])[:, None, None], (8, 4, 4))
    nib.Nifti1Image(np.array([0, 5, 9, 20], np.int16)[slabs], np.eye(4)).to_filename(tmp_path / "atlas.nii")
    return tmp_path / "atlas.nii", slabs


def test_a_region_that_vanishes_on_a_coarser_grid_keeps_its_place(atlas, tmp_path):
    path, slabs = atlas
    signals = np.random.default_rng(0).normal(size=(3, 12))
    nib.Nifti1Image(painted(slabs[::2], signals), np.diag([2, 1, 1, 1])).to_filename(tmp_path / "bold.nii")
    series = ExtractTimeSeriesd("x", path)({"x": tmp_path / "bold.nii"})["x"]
    np.testing.assert_allclose(series, signals * [[1], [0], [1]], atol=1e-6)
    with pytest.raises(InputError, match=r"atlas.nii has shape \(8, 4, 4\)"):
        ExtractTimeSeries(path)(path)


def test_fmripreps_confounds_are_regressed_out_despite_a_first_row_of_n_a(atlas, tmp_path):
    path, slabs = atlas
    random = np.random.default_rng(0)
    signals, csf, white = random.normal(size=(3, 200)), random.normal(size=200), random.normal(size=200)
    bold = tmp_path / "sub-1_task-rest_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz"
    nib.Nifti1Image(painted(slabs, signals + 5 * csf), np.eye(4)).to_filename(bold)
    confounds = pd.DataFrame(
        {"csf": csf, "white_matter": white, "cosine00": np.cos(np.linspace(0, np.pi, 200))}
    )
    for name in ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"):
        motion = pd.Series(random.normal(size=200))
        confounds[[name + end for end in ("", "_power2", "_derivative1", "_derivative1_power2")]] = (
            np.column_stack([motion, motion**2, motion.diff(), motion.diff() ** 2])
        )
    confounds.to_csv(
        tmp_path / "sub-1_task-rest_desc-confounds_timeseries.tsv", sep="\t", na_rep="n/a", index=False
    )
    cleaned, untouched = (ExtractTimeSeries(path, **options)(bold)[0] for options in ({}, {"confounds": ()}))
    assert abs(np.corrcoef(cleaned, csf)[0, 1]) < 1e-4
    assert np.corrcoef(cleaned, signals[0])[0, 1] > 0.85
    assert np.corrcoef(untouched, csf)[0, 1] > 0.95


def test_bold_images_give_their_signals_back_on_any_grid_and_train(run_bundle, real_data, tmp_path):
    atlas, raw = nib.load(real_data / "abide" / "CC200.nii.gz"), tmp_path / "raw"
    raw.mkdir()
    finer = nib.Nifti1Image(
        np.asarray(atlas.dataobj).repeat(2, 2),
        atlas.affine @ nib.affines.from_matvec(np.diag([1, 1, 0.5]), [0, 0, -0.25]),
    )
    grids = [finer.as_reoriented(nib.orientations.axcodes2ornt("PSL"))] + [atlas] * 5
    signals = np.random.default_rng(0).normal(size=(6, 200, 10))
    for number, grid in enumerate(grids):
        image = nib.Nifti1Image(painted(np.asarray(grid.dataobj), signals[number]), grid.affine)
        image.to_filename(raw / f"sub-{number}_bold.nii")
    (raw / "participants.tsv").write_text(
        "participant_id\tgroup\n" + "".join(f"{n}\t{n % 2}\n" for n in range(6))
    )
    out = run_bundle(
        "mhatc",
        "preprocess",
        dataset_dir=raw,
        atlas=atlas.get_filename(),
        workers=1,
        output_dir=tmp_path / "out",
    )
    found = [LoadTimeSeries()(out / image) for image in table(out / "participants.tsv").image]
    np.testing.assert_allclose(found, signals, atol=1e-4)

    run = run_bundle(
        "mhatc",
        "train",
        dataset_dir=out,
        target="group",
        model="mhatc",
        epochs=1,
        output_dir=tmp_path / "run",
    )
    tested = table(run / "predictions.tsv").iloc[0]
    run_bundle(
        run, "inference", dataset_dir=raw / f"sub-{tested.participant_id}_bold.nii", output_dir=tmp_path
    )
    assert table(tmp_path / "predictions.tsv").prob_1[0] == pytest.approx(tested.prob_1, abs=1e-5)


def test_a_raw_head_is_prepared_beside_a_broken_one_and_predicted_alike_raw_or_prepared(
    run_bundle, real_data, volume_run, tmp_path
):
    raw, out = tmp_path / "raw", tmp_path / "out"
    raw.mkdir()
    head = shutil.copy(real_data / "ixi" / "t1" / "IXI012-HH-1211_T1.nii.gz", raw / "good.nii.gz")
    (raw / "cut.nii.gz").write_bytes(head.read_bytes()[:5000])
    (raw / "participants.tsv").write_text(
        "participant_id\tage\timage\n../<b>\t38\tgood.nii.gz\nb\t40\tcut.nii.gz\n"
    )
    with pytest.raises(InputError, match=r"cut\.nii\.gz is damaged"):
        run_bundle("minit", "preprocess", dataset_dir=raw, img_size=32, workers=1, output_dir=out)
    assert table(out / "qc.tsv").status.tolist() == ["failed", "ok"]
    (row,) = table(out / "participants.tsv").to_dict("records")
    assert (row["participant_id"], row["age"], (out / row["image"]).parent) == ("../<b>", 38, out / "images")
    assert nib.load(out / row["mask"]).shape == nib.load(head).shape
    assert json.loads((out / "neurotx_dataset.json").read_text())["format_version"] == 1
    from_raw, from_prepared = (
        table(
            run_bundle(volume_run, "inference", dataset_dir=source, output_dir=tmp_path / name)
            / "predictions.tsv"
        )
        for name, source in (("a", head), ("b", out))
    )
    assert from_raw.prob_planted.tolist() == from_prepared.prob_planted.tolist()


def test_the_command_ends_on_bad_input_with_a_message_alone(start_bundle, tmp_path):
    process = start_bundle("minit", "preprocess", dataset_dir=tmp_path / "nowhere")
    output = process.communicate()[0]
    assert process.returncode == 1
    assert "Traceback" not in output
    assert (
        output.splitlines()[-1]
        == f"Error: {tmp_path / 'nowhere'} does not exist. Set dataset_dir to the folder of scans."
    )
