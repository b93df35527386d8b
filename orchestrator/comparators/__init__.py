"""The comparison modes, and what every check does before a mode sees the numbers."""
