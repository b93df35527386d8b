"""A probe records a side's tensors, and replays its nodes."""
