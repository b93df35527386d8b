"""A dataset streams batches. Each format has a module with its keys and its reader."""
