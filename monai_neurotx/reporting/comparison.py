"""The `report.html` of a comparison: one page, with no script and no outside resource."""

from pathlib import Path
from typing import Any

from monai_neurotx.evaluation.comparison import key_metric
from monai_neurotx.reporting.charts import Charts
from monai_neurotx.reporting.pages import write_page
from monai_neurotx.reporting.wording import METRICS


def cautions(comparison: dict[str, Any]) -> list[str]:
    lines = ["Synthetic data: this result says nothing about real brains."] if comparison["synthetic"] else []
    lines += (
        ["The labels were shuffled, so all should be at chance."] if comparison["shuffled_labels"] else []
    )
    for name, source in zip(comparison["folders"], comparison["sources"], strict=True):
        if source["seen_participants"]:
            lines.append(f"{name} was scored on participants that it learnt from, so no difference counts.")
        elif source["seen_participants"] is None:
            lines.append(f"{name} is from an export, which cannot tell whether it learnt from these scans.")
    if comparison["too_small"]:
        lines.append("The group is too small for any difference to count as distinguishable.")
    return lines


def sentences(comparison: dict[str, Any]) -> list[str]:
    """What leads the page and is printed: a sentence for each later folder."""
    metric, (first, *later) = key_metric(comparison), comparison["folders"]
    lines, (base, *figures) = cautions(comparison), comparison["metrics"]
    for name, scores, differences in zip(later, figures, comparison["differences"], strict=True):
        found = differences[metric]
        low, high = found["interval"]
        verdict = "not distinguishable from" if found["verdict"] == "unclear" else f"{found['verdict']} than"
        lines.append(
            f"{name} is {verdict} {first} on {comparison['n']} scans: {METRICS[metric]} {scores[metric]:.3f} "
            f"against {base[metric]:.3f}, a paired difference of {found['difference']:+.3f} "
            f"(95% interval {low:+.3f} to {high:+.3f})."
        )
    return lines


def write_comparison(path: Path, comparison: dict[str, Any]) -> None:
    metric, (first, *later) = key_metric(comparison), comparison["folders"]
    rows = [
        (name, found[metric]["difference"], found[metric]["interval"])
        for name, found in zip(later, comparison["differences"], strict=True)
    ]
    charts = Charts(path.with_name("figures"), comparison)
    charts.forest("differences", f"{METRICS[metric]} less that of {first}", rows, 0, len(rows))
    write_page(
        path,
        "comparison.html",
        **comparison,
        headline=sentences(comparison),
        caution=bool(cautions(comparison)),
        metric=metric,
        picture=charts.folder / "differences.svg",
    )
