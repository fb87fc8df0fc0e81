"""A search for settings, as the console, the report and the methods text read it."""

from collections.abc import Mapping
from typing import Any

from monai_neurotx.reporting.wording import Summary, setting


def searches_in(trained: Summary) -> dict[str, Summary]:
    """The searches in a `metrics.json`, by fold. A single run's is under the name ""."""
    found = trained.get("tuning") or {}
    return {"": found} if isinstance(found.get("trials"), int) else dict(found)


def tuned_by_fold(trained: Summary) -> list[str]:
    """The settings of which each fold has its own value."""
    searches = list(searches_in(trained).values())
    return list(searches[0]["best"]) if len(searches) > 1 else []


def shown_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name.removeprefix('network_def#')} {setting(value)}" for name, value in settings.items()
    )
