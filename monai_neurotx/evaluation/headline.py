"""The few sentences that sum up `metrics.json`, for the terminal, the report and the model card."""

from typing import Any

NAMES = {"auc": "AUC", "accuracy": "accuracy", "mae": "mean absolute error"}
FEW_PARTICIPANTS = 30


def key_metric(summary: dict[str, Any]) -> str:
    """AUC, or accuracy where the scans are all of one class, or the mean absolute error."""
    return next(name for name in NAMES if summary["test"].get(name) is not None)


def best_baseline(summary: dict[str, Any]) -> str:
    metric = key_metric(summary)
    return (min if metric == "mae" else max)(
        summary["baselines"], key=lambda name: summary["baselines"][name][metric]
    )


def _span(interval: list[float], sign: str = "") -> str:
    return f"95% interval {interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}"


def headline(summary: dict[str, Any]) -> list[str]:
    metric, rival = key_metric(summary), best_baseline(summary)
    test, difference = summary["test"], summary["differences"][rival][metric]
    low, high = difference["interval"]
    if low <= 0 <= high:
        verdict = "is not distinguishable from zero"
    else:
        verdict = (
            "is distinguishable from zero: the model is "
            f"{'better' if (low > 0) != (metric == 'mae') else 'worse'}"
        )
    accuracy = f" and accuracy {test['accuracy']:.3f}" if metric == "auc" else ""
    lines = [
        f"{summary['model']} predicts {summary['target']} with {NAMES[metric]} {test[metric]:.3f} "
        f"({_span(summary['intervals'][metric])}){accuracy} on {test['n']} {summary['scored']}.",
        f"The best baseline, {rival}, has {summary['baselines'][rival][metric]:.3f}. The paired difference, "
        f"{difference['value']:+.3f} ({_span(difference['interval'], '+')}), {verdict}.",
    ]
    if parts := summary["parts"]:
        lines.append(
            f"Without the transformer the model has {parts['linear_path'][metric]:.3f}, "
            f"and the transformer alone has {parts['transformer'][metric]:.3f}."
        )
    if test["n"] < FEW_PARTICIPANTS:
        lines.append(
            "With so few scans, the score and its interval are rough. Cross-validation scores everyone."
        )
    if summary["shuffled_labels"]:
        lines.insert(0, "The labels were shuffled, so the score should be at chance.")
    if summary["synthetic"]:
        lines.insert(0, "Synthetic data: this result says nothing about real brains.")
    return lines
