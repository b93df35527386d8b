"""These modules find where a series of values changes its level, with noise or without."""
