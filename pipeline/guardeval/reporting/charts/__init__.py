"""The charts that the report and `plot` draw."""
