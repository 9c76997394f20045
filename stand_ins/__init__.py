"""Tiny models and made-up benchmark files, which the tests and the benchmarks share."""
