"""The types that scoring returns."""
