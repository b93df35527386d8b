"""These metrics score the boxes that a detector finds."""
