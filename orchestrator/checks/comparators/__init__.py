"""Comparators are the modes that set an output's values against expected ones."""
