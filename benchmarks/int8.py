"""How far int8 moves the AUC of trained runs: each fold of a cross-validation, scored again.

python benchmarks/int8.py CROSSVAL [CROSSVAL ...]
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

from monai.bundle import run

from monai_neurotx.evaluation.metrics import metrics
from monai_neurotx.evaluation.scores import Scores, pool


def in_int8(fold: Path) -> Scores:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run(config_file=str(fold / "configs" / "evaluate.json"), runtime="onnx_int8", output_dir=folder)
        return Scores.load(Path(folder, "scores.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("crossvals", type=Path, nargs="+")
    print(
        "| cross-validation | AUC, float32 | AUC, int8 | largest change of a probability |\n|---|---|---|---|"
    )
    for crossval in parser.parse_args().crossvals:
        folds = sorted((crossval / "folds").iterdir())
        full = pool({fold.name: Scores.load(fold / "scores.json") for fold in folds})
        int8 = pool({fold.name: in_int8(fold) for fold in folds})
        before, after = (metrics(each.target, each.truth, each.model)["auc"] for each in (full, int8))
        print(f"| {crossval.name} | {before:.4f} | {after:.4f} | {abs(full.model - int8.model).max():.3f} |")


if __name__ == "__main__":
    main()
