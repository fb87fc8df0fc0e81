"""What the results say of repeated scans."""

from monai_neurotx.reporting.wording import Summary, span


def reliability_lines(summary: Summary) -> list[str]:
    found = summary.get("reliability")
    if not found:
        return []
    line = (
        f"Across the repeated scans of {found['participants']} participants, the test-retest reliability of "
        f"the {'log odds' if summary['classes'] else 'prediction'} is ICC(1,1) {found['icc']:.3f} "
        f"({span(found['interval'])}). True change between sessions lowers it."
    )
    if found.get("smallest_detectable_change") is not None:
        change = f"{found['smallest_detectable_change']:.3g} {summary.get('unit') or ''}".strip()
        line += f" The smallest detectable change is {change}."
    return [line]
