"""Several runs on the rows that they share: differences and rankings."""
