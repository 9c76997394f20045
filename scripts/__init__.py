"""What `make` runs. Nothing is installed yet, so this uses the standard library alone."""
