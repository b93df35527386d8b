"""These modules keep runs over many commits in a folder, and find what changed when."""
