"""`sample`: which rows of unlabelled traffic to label."""
