import shlex

import pytest

import monai_neurotx as ntx
from monai_neurotx.apps import command


def test_few_test_participants_are_named_before_training_with_a_command_that_runs(
    series_cohort, tmp_path, capsys
):
    settings = {"target": "group", "model": "mhatc", "epochs": 1, "select": "participant_id != sub-003"}
    run = ntx.train("mhatc", dataset_dir=series_cohort, **settings, output_dir=tmp_path / "one")
    before, _, after = capsys.readouterr().out.partition("\n  neurotx ")
    assert f"only {len(run.predictions)} of the 49 participants" in before and "predicts" not in before
    assert "use --model mhatc_plus" in before
    suggested = shlex.split(after.splitlines()[0])
    assert not {"--epochs", "--transpose"} & set(suggested)
    command.run([*suggested, "--epochs", "1", "--folds", "2", "--output_dir", str(tmp_path / "all")])
    folds, printed = ntx.open_run(tmp_path / "all"), capsys.readouterr().out
    assert (len(folds.predictions), folds.metrics["model"]) == (49, "mhatc_plus")
    assert "A single split" not in printed and "use --model" not in printed


@pytest.mark.parametrize(("model", "is_unsuited"), [("minit", True), ("cnn3d", True), ("minit_small", False)])
def test_a_check_names_the_preset_that_suits(volume_cohort, model, is_unsuited, capsys):
    ntx.check("minit", dataset_dir=volume_cohort, target="group", model=model)
    printed = capsys.readouterr().out
    assert ("use --model minit_" in printed) == is_unsuited and "neurotx crossval minit" in printed


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("predict", "mean `neurotx inference`"),
        ("Predcit", "mean `neurotx inference`"),
        ("cross_validate", "mean `neurotx crossval`"),
        ("test", "mean `neurotx evaluate`"),
        ("trian", "mean `neurotx train`"),
        ("help", "mean `neurotx --help`"),
        ("minit", "as in `neurotx train minit`"),
        ("zebra", "The commands are .*train"),
    ],
)
def test_a_mistyped_command_gets_the_one_that_was_meant(typed, said):
    with pytest.raises(ntx.InputError, match=said):
        command.run([typed])
