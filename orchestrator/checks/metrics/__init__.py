"""Metrics are modes that score a whole dataset against its labels, under one set of gates."""
