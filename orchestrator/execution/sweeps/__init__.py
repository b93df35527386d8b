"""A sweep runs one case on many trials, and shrinks the failure that it finds."""
