"""A session is a command from end to end: it reads the suite, has the cases run, and keeps the record."""
