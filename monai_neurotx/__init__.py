"""Transformers for brain MRI and fMRI, as a MONAI extension. For research, not diagnosis."""

__version__ = "0.1.0"
