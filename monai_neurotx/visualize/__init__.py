"""Saliency, figures and HTML pages."""
