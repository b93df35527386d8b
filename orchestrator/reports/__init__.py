"""A module per format. Each reads the record of a run and nothing else."""
