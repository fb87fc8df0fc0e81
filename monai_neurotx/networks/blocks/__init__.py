"""Layers that the networks share. Internal."""
