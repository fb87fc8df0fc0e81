"""The job behind `export.json`."""

from pathlib import Path

from monai_neurotx.engines.distributed import join, on_main, say
from monai_neurotx.modalities import kind_of
from monai_neurotx.reporting.model_card import write_exported_card
from monai_neurotx.runs.ensemble import as_run
from monai_neurotx.runs.export import export_run
from monai_neurotx.runs.inputs import input_folder, input_runs
from monai_neurotx.runs.output import OutputFolder, refuse_taken
from monai_neurotx.runs.run import Run
from monai_neurotx.runs.vetting import needs_code
from monai_neurotx.utils.settings import Settings


def _check(folder: Path) -> None:
    """Whatever lay in the folder would be handed over too. Only an interrupted export may be written over."""
    run = Run.find(folder)
    if run and run.record.exported and not run.finished:
        return
    refuse_taken(folder, sorted(path.name for path in folder.glob("[!.]*")))


def _export(source: Run, folder: Path) -> None:
    run, summary = export_run(source, folder)
    for name, part in input_runs(source).items():
        _export(part, input_folder(folder, name))
    write_exported_card(run, summary, kind_of(run.bundle).supply(run))
    run.finish(summary)


def run_export(settings: Settings, output: OutputFolder) -> Path:
    """Copy the run that `settings` name into `output` for sharing, and return that folder."""
    join("cpu")
    source = Run.open(as_run(settings.run_folder), settings.bundle)
    with output.claim(_check) as folder:
        on_main(lambda: _export(source, folder))
    say(f"The exported run{source.caveat} is in {folder}")
    reason = needs_code(source)
    if reason:
        say(f"It can be shared as a folder, but not by a name on the hub, since {reason}.")
    else:
        say("Read its README.md, and share it with: hf upload OWNER/NAME FOLDER --private")
    say("It carries no licence: what you may grant depends on the terms of your training data.")
    return folder
