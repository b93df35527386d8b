"""These modules hold the arithmetic that several modes share."""
