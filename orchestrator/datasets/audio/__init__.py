"""This format holds sound."""
