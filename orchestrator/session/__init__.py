"""A command's work from end to end: read the suite, have the cases run, keep the record."""
