"""These modules show a history: as a page, as CSV and on the terminal."""
