"""What the results say of `harmonise`."""

from monai_neurotx.reporting.wording import Summary, column_name
from monai_neurotx.utils.errors import some


def harmonisation_lines(summary: Summary) -> list[str]:
    found = summary.get("harmonisation")
    if not found:
        return []
    column, new = column_name(summary, found["column"]), found["new_sites"]
    lines = [
        f"From the {name}, {column} is predicted with a balanced accuracy of {told['before']:.2f} "
        f"before ComBat and {told['after']:.2f} after it, where chance has {told['chance']:.2f}."
        for name, told in found["site_prediction"].items()
    ]
    if new:
        lines.append(
            f"Training had nobody of {some(new)}, so ComBat estimated "
            f"{'these sites from their' if len(new) > 1 else 'this site from its'} own scans, without labels."
        )
    return lines or [f"The ridge models' features were harmonised by {column} with ComBat."]
