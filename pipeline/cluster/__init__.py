"""Batch jobs on Slurm."""
