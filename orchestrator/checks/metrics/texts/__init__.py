"""These metrics score texts and their tokens."""
