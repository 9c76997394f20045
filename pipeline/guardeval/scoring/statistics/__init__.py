"""Counts, averages, curves and confidence intervals."""
