"""The card of an exported run: what it predicts, what to supply, and how to use it."""

from collections.abc import Sequence
from typing import Any

from monai_neurotx.reporting.model_card import result_lines
from monai_neurotx.reporting.pages import write_page
from monai_neurotx.runs.model import feature_states
from monai_neurotx.runs.run import Run
from monai_neurotx.runs.vetting import needs_code


def write_exported_card(run: Run, summary: dict[str, Any], scans: Sequence[str]) -> None:
    """Write it where MONAI looks for it, and where the hub does. `scans` say which scans it takes."""
    for path in ("docs/README.md", "README.md"):
        write_page(
            run.path / path,
            "exported_card.md",
            for_hub=path == "README.md",
            run=run,
            summary=summary,
            results=result_lines(summary | {"adaptation": run.record.adaptation}),
            scans=scans,
            features=feature_states(run),
            needs_code=needs_code(run),
        )
