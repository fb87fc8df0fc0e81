"""MONAI's parser of configs."""

from typing import Any

from monai.bundle import ComponentLocator, ConfigParser

_LOCATOR = ComponentLocator()


def parser_of(content: Any = None) -> ConfigParser:
    """All share one table of MONAI's classes, which each would otherwise spend a tenth of a second on."""
    parser = ConfigParser(content)
    parser.locator = _LOCATOR
    return parser
