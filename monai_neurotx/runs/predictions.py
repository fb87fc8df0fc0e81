"""`predictions.tsv` as a DataFrame."""

from pathlib import Path

import pandas as pd

from monai_neurotx.io.tables import unguard

_NUMBERS = ("label", "prediction", "low", "high", "gap", "corrected_gap", "gap_z")


def _probabilities(frame: pd.DataFrame) -> list[str]:
    return [column for column in frame if column.startswith("prob_")]


def read_predictions(path: Path) -> pd.DataFrame:
    # Not `read_table`, to which `prob_-1` and `prob_1` would be two spellings of one column.
    frame = pd.read_table(path, dtype=str, na_filter=False).map(unguard)
    numbers = _probabilities(frame) or [column for column in frame if column in _NUMBERS]
    for column in frame.columns.intersection(["label", "prediction", "withheld", *numbers]):
        frame[column] = frame[column].mask(frame[column] == "n/a")
    for column in frame.columns.intersection(["unusual", "seen"]):
        known = frame[column].map({"true": True, "false": False})
        frame[column] = known.astype("boolean" if known.isna().any() else bool)
    if "fold" in frame and frame["fold"].str.fullmatch(r"0|[1-9]\d*").all():
        frame["fold"] = frame["fold"].astype(int)
    return frame.astype(dict.fromkeys(numbers, float))
