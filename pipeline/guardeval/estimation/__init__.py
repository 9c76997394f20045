"""--precision: choosing which rows each model answers. Scoring makes the estimates from them."""
