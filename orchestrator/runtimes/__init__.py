"""The runtimes. Each imports its framework only when a worker uses it."""
