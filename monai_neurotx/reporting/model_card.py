"""A run's `docs/README.md`."""

from typing import Any

from monai_neurotx.reporting.headline import adaptation_lines, headline
from monai_neurotx.reporting.pages import write_page
from monai_neurotx.runs.run import Run

UNTESTED = "No scans were kept for testing, so it has no score of its own. The evaluate job gives one."


def result_lines(summary: dict[str, Any]) -> list[str]:
    """An adapted run has no score."""
    return (
        headline(summary) if "test" in summary else adaptation_lines(summary.get("adaptation")) or [UNTESTED]
    )


def write_model_card(run: Run, summary: dict[str, Any], inputs: str) -> None:
    """`inputs` says in words what the network takes."""
    path = run.path / "docs" / "README.md"
    write_page(path, "model_card.md", run=run, summary=summary, results=result_lines(summary), inputs=inputs)


def write_adapted_card(run: Run, summary: dict[str, Any]) -> None:
    write_page(
        run.path / "docs" / "README.md", "adapted_card.md", summary=summary, results=result_lines(summary)
    )
