"""The benchmarks of the paper, downloaded or from local copies."""
