"""The cards of a trained, an adapted and an exported run: what each predicts, and how to use it."""

from collections.abc import Sequence
from typing import Any

from monai_neurotx.reporting.headline import adaptation_lines, headline
from monai_neurotx.reporting.pages import write_page
from monai_neurotx.runs.model import feature_states
from monai_neurotx.runs.run import Run
from monai_neurotx.runs.vetting import needs_code

UNTESTED = "No scans were kept for testing, so it has no score of its own. The evaluate job gives one."


def _results(summary: dict[str, Any]) -> list[str]:
    """An adapted run has no score."""
    return (
        headline(summary) if "test" in summary else adaptation_lines(summary.get("adaptation")) or [UNTESTED]
    )


def write_model_card(run: Run, summary: dict[str, Any], inputs: str) -> None:
    """`inputs` says in words what the network takes."""
    path = run.path / "docs" / "README.md"
    write_page(path, "model_card.md", run=run, summary=summary, results=_results(summary), inputs=inputs)


def write_adapted_card(run: Run, summary: dict[str, Any]) -> None:
    write_page(run.path / "docs" / "README.md", "adapted_card.md", summary=summary, results=_results(summary))


def write_exported_card(run: Run, summary: dict[str, Any], scans: Sequence[str]) -> None:
    """Write it where MONAI looks for it, and where the hub does. `scans` say which scans it takes."""
    for path in ("docs/README.md", "README.md"):
        write_page(
            run.path / path,
            "exported_card.md",
            for_hub=path == "README.md",
            run=run,
            summary=summary,
            results=_results(summary | {"adaptation": run.record.adaptation}),
            scans=scans,
            features=feature_states(run),
            needs_code=needs_code(run),
        )
