"""Load, correct, relabel, reduce, judge, weigh and exclude: the steps of `run.read_run`."""
