"""Choosing rows, and reading their other columns, for the scoring steps."""
