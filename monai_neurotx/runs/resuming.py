"""Holding a resumed run to what it recorded."""

from collections.abc import Mapping
from typing import Any

from monai_neurotx.runs.recording import Rows
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.configs import leaves, unprotect
from monai_neurotx.utils.errors import InputError, refuse, some
from monai_neurotx.utils.files import as_json

# These change where or how fast a run goes on, not what it is. The data is compared by content.
MAY_CHANGE = {
    *(
        "allow",
        "output_dir",
        "resume",
        "device",
        "workers",
        "cache_dir",
        "compile",
        "checkpointing",
        "accumulation",
    ),
    *(
        "dataset_dir",
        "participants",
        "atlas",
        "atlases",
        "splits",
        "features",
        "permutations",
        "permutation",
        "trial",
    ),
}
# A run of version 0.1 was trained as if these were unset.
_LATER = ("group_by", "covariates", "deconfound", "classes", "fit_on", "harmonise")
MAY_BE_EDITED = {"train#dataloader#num_workers", "train#dataset#cache_num"}  # to save memory
REMEDY = "Put it back to resume, or choose another output_dir."


def edits(config: Mapping[str, Any], shipped: Mapping[str, Any], parts: tuple[str, ...]) -> dict[str, Any]:
    """The values in these parts of a config that are not the shipped ones, by their ids.

    A config of version 0.1 has no `config` and is wired otherwise throughout, so only its plain values count.
    """
    found = dict(leaves({part: config[part] for part in parts if part in config}))
    usual = dict(leaves(shipped))
    changed = {name: value for name, value in found.items() if usual.get(name, ...) != value}
    return changed if "config" in config else _plain(changed)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if "@" not in str(value)
        and "#handlers#" not in name
        and not name.endswith(("#decollate", "#cache_num"))
    }


def check_unchanged(
    earlier: Run, train: dict[str, Any], rows: Rows, shipped: Mapping[str, Any], defaults: dict[str, Any]
) -> None:
    """Refuse by name whatever differs between `earlier` and the training with this config and cohort.

    `shipped` is today's `train.json`, and `defaults` are the default arguments of the network.
    """
    before, changes = earlier.train_config, _changed_settings(earlier, train)
    if not changes:
        # An earlier release left out the arguments that had their defaults.
        if as_json(defaults) | before["network_def"] != train["network_def"]:
            changes.append(f"The config's network_def has changed. {REMEDY}")
        if "config" in before and "config" in train and before["preset"] != train["preset"]:
            changes.append(f"The config's recipe has changed. {REMEDY}")
        for part in ("preprocessing", "train"):
            old, new = (edits(config, shipped, (part,)) for config in (before, train))
            if ("config" in before) != ("config" in train):
                old, new = _plain(old), _plain(new)
            else:
                old, new = (dict(leaves(config[part], part)) for config in (before, train))
            differs = any(old.get(name, ...) != new.get(name, ...) for name in {*old, *new} - MAY_BE_EDITED)
            changes += [f"The config's {part} has changed. {REMEDY}"] if differs else []
    refuse([*changes, *_changed_data(earlier, rows, bool(changes))], f"Cannot resume {earlier.path}")


def _changed_settings(earlier: Run, train: dict[str, Any]) -> list[str]:
    before = earlier.train_config
    changes = [
        f"{name} was {unprotect(before[name])!r} and is now {unprotect(train[name])!r}. {REMEDY}"
        for name in earlier.record.settings
        if name in train and name not in MAY_CHANGE and unprotect(before[name]) != unprotect(train[name])
    ]
    return changes + [
        f"{name} was unset. {REMEDY}" for name in _LATER if name not in before and train.get(name)
    ]


def check_settings(earlier: Run, train: dict[str, Any], rows: Rows) -> None:
    """`check_unchanged`, for a config that holds nothing but settings."""
    changes = _changed_settings(earlier, train)
    refuse([*changes, *_changed_data(earlier, rows, bool(changes))], f"Cannot resume {earlier.path}")


def check_tables(earlier: Run, digest: str | None) -> None:
    if earlier.record.tables_digest != digest:
        raise InputError(f"Cannot resume {earlier.path}: its covariates or features have changed. {REMEDY}")


def _changed_data(earlier: Run, rows: Rows, explained: bool) -> list[str]:
    # Preparing a file again need not repeat the last bit. Beside its settings, only an atlas changes it.
    prepared = {} if earlier.atlas else dict(row["digests"].split()[:2] for row in earlier.rows)

    def content(row: dict[str, str]) -> str:
        source, image, *_ = row["digests"].split()
        return prepared.get(source, image)

    old, new = (
        {(row["participant_id"], row["label"], content(row)): row["split"] for row in table}
        for table in ([row for row in earlier.rows if row["split"] != "pretraining"], rows)
    )
    if different := sorted({key[0] for key in old.keys() ^ new.keys()}):
        return [f"The data has changed: the scans or labels of {some(different)}. {REMEDY}"]
    return [f"The splits have changed. {REMEDY}"] if old != new and not explained else []
