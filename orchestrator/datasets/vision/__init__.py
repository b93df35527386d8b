"""These formats hold images."""
