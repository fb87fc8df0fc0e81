"""Checks that act. Each mends, refuses, withholds or notes."""
