"""These metrics score real numbers."""
