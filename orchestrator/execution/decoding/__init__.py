"""Language models: the one loop that drives a decoder on any runtime, and what it gives the checks."""
