"""Benchmarks that users bring: a file, or a dataset on the Hugging Face Hub."""
