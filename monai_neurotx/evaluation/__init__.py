"""Metrics, intervals and baselines. Internal."""
