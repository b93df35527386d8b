"""Runs over many commits: the folder that keeps them, and what changed when."""
