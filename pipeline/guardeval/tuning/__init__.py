"""`tune` chooses the guard and threshold to deploy, and `check` judges later runs against that."""
