"""Modules that have moved since a release, which still import under their earlier paths."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGES = {
    ("transforms", "io"): "series_text series_layout",
    ("data", "io"): "tables",
    ("data", "data.phenotypes"): "cells columns covariates features selection side_tables target",
    ("data", "data.layouts"): "discovery choosing matching names participants",
    ("data", "data.study"): "cohort groups splits shuffling sketches",
    ("visualize", "reporting"): "charts comparison figures pictures qc report",
    ("evaluation", "reporting"): "headline findings",
    ("runs", "reporting"): "methods model_card demographics",
    ("workflows", "bundle"): "config wiring preset backbone cohorts recording",
    ("workflows", "workflows.steps"): "fitting scoring pooling permutations publishing explaining",
}
MOVED = {
    f"{old}.{name}": f"{new}.{name}" for (old, new), names in _PACKAGES.items() for name in names.split()
} | {
    "transforms.volume_io": "io.volumes",
    "transforms.series_io": "io.series",
    "runs.reporting": "reporting.report_content",
    "runs.seen": "runs.seen_participants",
    "workflows.study": "bundle.training_cohort",
    "workflows.applying": "bundle.applied_cohort",
    "workflows.recalling": "bundle.seen_participants",
    "workflows.noticing": "workflows.steps.shift_detection",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, cls) if package == "monai_neurotx" and module in MOVED else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(
            f"monai_neurotx.{MOVED[module.__name__.partition('.')[2]]}"
        )


sys.meta_path.append(MovedModules)
