"""Ways in other than `python -m monai.bundle`."""
