"""These metrics score classes."""
