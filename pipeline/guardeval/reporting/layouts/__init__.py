"""Which figures go in which rows and columns of the printed tables."""
