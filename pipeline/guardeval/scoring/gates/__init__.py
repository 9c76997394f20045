"""Pass or fail: `--require` and `--fail-below`."""
