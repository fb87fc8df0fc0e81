"""Saliency maps of any network, for your own pipelines."""
