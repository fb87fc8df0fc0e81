"""The job behind `crossval.json`: `train.json` once for each fold, then the pooled results."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from monai_neurotx.bundle.config import Config
from monai_neurotx.bundle.study import Study, prepare_study, split_seed
from monai_neurotx.engines.distributed import join, on_main, say, share_out
from monai_neurotx.engines.sharing import together
from monai_neurotx.runs.output import OutputFolder, check_foldable
from monai_neurotx.utils.configs import leaves
from monai_neurotx.utils.errors import InputError, some, unwrapped
from monai_neurotx.utils.files import safe_name
from monai_neurotx.utils.settings import SETTINGS
from monai_neurotx.workflows.steps.permutations import Permutations
from monai_neurotx.workflows.steps.pooling import write_pooled
from monai_neurotx.workflows.steps.preflight import check_training
from monai_neurotx.workflows.steps.repeats import check_repeats, repeat_folders
from monai_neurotx.workflows.steps.tuning.search import folds_of

_OWN_IDS = ("config", "settings", "output", "job", "imports", "initialize", "run", "finalize", "_desc_")


def run_crossval(config: Config, output: OutputFolder) -> Path:
    """Each fold resumes, so a restarted job keeps its finished folds and refuses changed settings.

    Args:
        config: the job's `Config`.
        output: the folder to write, which is returned.
    """
    settings, training = config.settings, _training(config)
    join(training.settings.device)
    check_repeats(settings)
    check_training(training)
    if settings.fold is not None or settings.permutation is not None:
        return _run_piece(config, training, output)
    with output.claim(lambda folder: check_foldable(folder, settings.resume)) as folder:
        folds = _Folds.open(config, training, folder)
        folds.train(list(folds.folders))
        folds.finish_repeats()
        if on_main(folds.permutations.missing):
            on_main(folds.pool)  # so that the score need not wait for them
            folds.permutations.run()
        on_main(folds.pool)
    return folder


def _run_piece(config: Config, training: Config, output: OutputFolder) -> Path:
    """One fold or one permutation, beside other jobs. Whichever ends last pools them."""
    fold, folder = config.settings.fold, output.shared()
    if fold is not None and config.settings.permutation is not None:
        raise InputError("A permutation trains all of its folds. Set fold or permutation, not both.")
    on_main(lambda: check_foldable(folder, config.settings.resume))
    folds = _Folds.open(config, training, folder)
    if fold is None:
        folds.permutations.run()
    elif fold in folds.folders:
        for repeat in (folds, *folds.repeats):
            repeat.train([fold])
    else:
        raise InputError(f"fold must be one of {some(list(folds.folders), 30)}, not {fold!r}.")
    waiting = on_main(lambda: [*{name: 0 for own in (folds, *folds.repeats) for name in own.unfinished()}])
    if waiting or (fold is None and on_main(folds.permutations.missing)):
        pieces = f"fold{'s' if len(waiting) > 1 else ''} {some(waiting)}" if waiting else "permutations"
        say(f"Still to do: {pieces}. The last job pools them.")
        return folder
    with output.claim_in_turn():
        folds.train(list(folds.folders))  # which refuses any that had other settings or data
        folds.finish_repeats()
        on_main(folds.pool)
    return folder


@dataclass(frozen=True)
class _Folds:
    """One split's folds. The first split has the others as its `repeats`, each with its own `split_seed`."""

    config: Config
    study: Study
    folder: Path
    folders: dict[str, Path]
    permutations: Permutations
    repeats: Sequence["_Folds"] = ()
    split_seed: int | None = None

    @staticmethod
    def open(config: Config, training: Config, folder: Path) -> "_Folds":
        study = together(lambda: prepare_study(training.settings))
        say("\n".join(study.describe()))
        repeats, places = [], repeat_folders(folder, config.settings.repeats)[1:]
        for seed, place in enumerate(places, split_seed(training.settings) + 1):
            again = training.again(split_seed=seed, permutations=0, permutation=None)
            repeats.append(
                replace(_Folds.of(config, again, study.split_anew(again.settings), place), split_seed=seed)
            )
        return replace(_Folds.of(config, training, study, folder), repeats=repeats)

    @staticmethod
    def of(config: Config, training: Config, study: Study, folder: Path) -> "_Folds":
        for fold in study.plans if training.settings.tune else ():
            folds_of(training, study, fold)  # so that no fold is refused after others have been searched
        folders = {fold: folder / "folds" / safe_name(fold) for fold in study.plans}
        if others := sorted(path.name for path in folder.glob("folds/[!.]*") if path not in folders.values()):
            raise InputError(f"{folder} holds other folds ({some(others)}): folds or hold_out has changed.")
        return _Folds(config, study, folder, folders, Permutations(training, study, list(folders), folder))

    def unfinished(self) -> list[str]:
        return [fold for fold, path in self.folders.items() if not (path / "metrics.json").is_file()]

    def train(self, folds: list[str]) -> None:
        """The finished ones are checked first, so that a changed setting is refused before any long work."""
        unfinished = on_main(self.unfinished)
        for fold in (fold for fold in folds if fold not in unfinished):
            self._train(fold)
        share_out([fold for fold in folds if fold in unfinished], self._train)

    def _train(self, fold: str) -> None:
        say(f"\nFold {fold} ({list(self.folders).index(fold) + 1} of {len(self.folders)})")
        own = {"fold": fold, "output_dir": self.folders[fold], "resume": True}
        own |= {} if self.split_seed is None else {"split_seed": self.split_seed}
        training = _training(self.config, **own, permutations=0, permutation=None)
        if "cohort" in training.parser:  # which a config of version 0.1 lacks
            with unwrapped():
                cohort = training.component("cohort")
                cohort.study, cohort.permutations = self.study, self.permutations.config.settings.permutations
        training.run()
        gc.collect()  # engines and their handlers refer to each other, and hold the cached scans

    def finish_repeats(self) -> None:
        for number, repeat in enumerate(self.repeats, 2):
            say(f"\nSplit {number} of {len(self.repeats) + 1}")
            repeat.train(list(repeat.folders))
            on_main(repeat.pool)

    def pool(self) -> None:
        write_pooled(
            self.folder, self.folders, self.study, self.permutations, [own.folder for own in self.repeats]
        )


def _training(config: Config, **own: Any) -> Config:
    """`train.json` as its file has it, under the settings and parts that `config` gives."""
    settings, given = config.settings, config.given()
    if settings.train_config and not settings.train_config.is_file():
        raise InputError(f"train_config {settings.train_config} does not exist.")
    path = settings.train_config or (config.folder or Path()) / "train.json"
    if settings.output_dir and path.resolve().is_relative_to(settings.output_dir.resolve() / "folds"):
        raise InputError(f"train_config {path} lies among the folds that are written. Copy it elsewhere.")
    training = Config.open(
        path, config.bundle, "train", None if settings.train_config else config.bundle_file("train.json")
    )
    content, raw = training.parser.get(), config.raw()
    for name, edit in raw.items():
        if name not in (*SETTINGS, *_OWN_IDS) and not _is_outline(edit):
            content[name] = _laid_over(content.get(name), edit)
    content["imports"] = list(dict.fromkeys([*content.get("imports", []), *raw.get("imports", [])]))
    chosen = {name: value for name, value in settings.own().items() if given[name] is not None}
    chosen |= {"folds": None if settings.hold_out else settings.folds or 5, "hold_out": settings.hold_out}
    chosen = {name: value for name, value in chosen.items() if name not in ("train_config", "repeats")}
    pieces = dict.fromkeys(name for name in ("splits", "fold", "trial") if name in training.shipped)
    return training.set(chosen | pieces | own)


def _is_outline(edit: Any) -> bool:
    return all(value == {} for _, value in leaves(edit))


def _is_partial(edit: Any) -> bool:
    if isinstance(edit, list):
        return any(isinstance(part, dict) and "_target_" not in part for part in edit)
    return isinstance(edit, dict) and "_target_" not in edit


def _laid_over(base: Any, edit: Any) -> Any:
    """A plain value, or an edit with its own `_target_`, replaces `base`. Any other changes its parts."""
    if _is_outline(edit):
        return base
    if isinstance(base, list) and isinstance(edit, dict) and all(map(str.isdecimal, edit)):
        edit = [edit.get(str(index), {}) for index in range(max(map(int, edit)) + 1)]
    if not _is_partial(edit) or not isinstance(base, type(edit)):
        return edit
    if isinstance(edit, list):
        pairs: Any = zip_longest(base, edit, fillvalue={})
        return [part for part in (_laid_over(*pair) for pair in pairs) if part != {}]
    return base | {
        key: _laid_over(base.get(key), part) for key, part in edit.items() if not _is_outline(part)
    }
