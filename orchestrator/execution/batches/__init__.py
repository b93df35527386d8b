"""These modules read a case's batches, and make them ready for each side."""
