"""These modules note what a run was made of: its commit, its machine, its keys and its files."""
