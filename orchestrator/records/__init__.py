"""These are the types of what is stored, and of what a worker reports."""
