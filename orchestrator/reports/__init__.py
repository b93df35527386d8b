"""Each module writes one format, from the record of a run and nothing else."""
